//! What groups take of memory, and whether there is room for more. The sizes include maps' nodes and timers.

use std::collections::BTreeMap;

use super::commit::Commit;
use super::coordinator::Groups;
use super::offsets::Committed;
use super::state::{Group, Membership};
use crate::coordinator::{Claim, Name};
use crate::security::audit::{self, Escaped};

const GROUP_BYTES: usize = 1500;
const MEMBER_BYTES: usize = 2500;
/// A name in a list, besides its text.
const NAME_BYTES: usize = 80;
/// Of a topic among a group's offsets. Even one offset takes a whole node.
const TOPIC_BYTES: usize = 1100;
const OFFSET_BYTES: usize = 170;

/// Without its assignment. Each of `protocols` is a name and its metadata.
pub fn of_classic_member<'a>(
    client_id: &str,
    instance_id: Option<&str>,
    protocols: impl Iterator<Item = (&'a str, &'a [u8])>,
) -> usize {
    let protocols = protocols.map(|(name, metadata)| of_name(name) + metadata.len());
    MEMBER_BYTES + client_id.len() + instance_id.map_or(0, str::len) + protocols.sum::<usize>()
}

/// Without its partitions. `names` are all of its own, and those of the topics that it subscribes to.
pub fn of_consumer_member<'a>(names: impl Iterator<Item = &'a str>) -> usize {
    MEMBER_BYTES + names.map(of_name).sum::<usize>()
}

pub fn of_name(name: &str) -> usize {
    NAME_BYTES + name.len()
}

pub fn of_topic(name: &str) -> usize {
    TOPIC_BYTES + name.len()
}

pub fn of_offset(committed: &Committed) -> usize {
    OFFSET_BYTES + committed.metadata.len()
}

/// Each has a list of writers too.
pub fn of_pending_offset(committed: &Committed) -> usize {
    2 * OFFSET_BYTES + of_offset(committed)
}

pub fn of_groups(groups: &BTreeMap<Name, Group>) -> usize {
    let of_members = |group: &Group| match &group.membership {
        Membership::Classic(group) => group.weight(),
        Membership::Consumer(group) => group.weight(),
    };
    groups.iter().map(|(id, group)| GROUP_BYTES + id.len() + of_members(group) + group.offsets.weight()).sum()
}

/// There is no room, for the reason given.
pub struct Full(pub String);

impl Groups {
    /// Asks for `bytes` more for a group, and for the group itself if it is new.
    pub(super) fn make_room(&mut self, id: &str, claim: Claim, bytes: usize) -> Result<(), Full> {
        let bytes = if bytes == 0 || self.groups.contains_key(id) { bytes } else { bytes + GROUP_BYTES + id.len() };
        if self.env.room.admit(claim, bytes, self.env.now.steady, || of_groups(&self.groups)) {
            return Ok(());
        }
        let why = format!(
            "its partition of __consumer_offsets has used its share of group.state.max.bytes, {} bytes; delete unused \
             groups, or raise that setting",
            self.env.room.limit()
        );
        audit::no_room(id, format_args!("group {} cannot grow: {why}", Escaped(id)));
        Err(Full(why))
    }

    /// An offset that replaces one of its size needs no room.
    pub(super) fn make_room_for(&mut self, commit: &Commit, is_pending: bool) -> Result<(), Full> {
        let offsets = self.groups.get(commit.group_id).map(|group| &group.offsets);
        let (mut claim, mut bytes) = (Claim::Resident, 0);
        for run in commit.offsets.chunk_by(|one, next| one.0 == next.0) {
            let topic = run[0].0;
            let known = offsets.and_then(|offsets| offsets.of_topic(topic));
            bytes += if known.is_none() || is_pending { of_topic(topic) } else { 0 };
            for (_, partition, committed) in run {
                let replaced = known.and_then(|known| known.get(partition));
                if replaced.is_none() {
                    claim = Claim::Newcomer;
                }
                bytes += match is_pending {
                    true => of_pending_offset(committed),
                    false => of_offset(committed).saturating_sub(replaced.map_or(0, of_offset)),
                };
            }
        }
        self.make_room(commit.group_id, claim, bytes)
    }
}
