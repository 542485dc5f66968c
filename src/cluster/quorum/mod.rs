//! A replicated log of opaque entries, on Raft. It knows nothing of what they mean.

mod file;
mod format;
mod frame;
mod identity;
mod inspect;
mod persistence;
mod storage;
mod store;
#[cfg(test)]
mod tests;
mod voters;

use std::path::Path;

use bytes::Bytes;
use raft::eraftpb::{ConfState, Entry, EntryType, Message, MessageType, Snapshot};
use raft::{RawNode, StateRole};

pub use self::file::{DIRECTORY, Directory, LogFile};
pub use self::frame::{Protobuf, blank_frame};
pub use self::identity::{Founding, RaftId};
pub use self::inspect::check_metadata_log;
#[cfg(test)]
pub use self::storage::StoredFrame;
pub use self::storage::{LogStorage, StoredLog, Urgency};
use self::store::Store;
use super::error::{Fatal, LogError};

/// How many ticks make the election timeout.
pub const ELECTION_TICKS: u32 = 10;
/// It starts a tick late, since a voter ignores candidates until its own election timeout has passed.
const CANDIDACY_TICKS: std::ops::Range<usize> = 11..16;
const HEARTBEAT_TICKS: usize = 2;
const MAX_MESSAGE_BYTES: u64 = 1 << 20;
/// The term and the index of the first snapshot.
const FOUNDED: u64 = 1;

/// What a quorum has on disk: one entry, or the snapshot of all up to `index`.
pub struct Committed {
    pub index: u64,
    pub term: u64,
    pub is_snapshot: bool,
    /// Empty in Raft's own entries.
    pub data: Bytes,
    /// What the proposer attached. No snapshot keeps it.
    pub note: Bytes,
}

impl From<&Entry> for Committed {
    fn from(entry: &Entry) -> Self {
        let data = if entry.get_entry_type() == EntryType::EntryNormal { entry.data.clone() } else { Bytes::new() };
        Self { index: entry.index, term: entry.term, is_snapshot: false, data, note: entry.context.clone() }
    }
}

impl From<&Snapshot> for Committed {
    fn from(snapshot: &Snapshot) -> Self {
        let (index, term) = (snapshot.get_metadata().index, snapshot.get_metadata().term);
        Self { index, term, is_snapshot: true, data: snapshot.data.clone(), note: Bytes::new() }
    }
}

pub struct Quorum {
    node: RawNode<Store>,
    storage: Box<dyn LogStorage>,
    /// As of the last entry applied.
    members: ConfState,
    /// Whether the stored snapshot is still to be returned by `advance`.
    snapshot_is_news: bool,
    /// The room reserved for proposals that are not written yet.
    reserved: usize,
    candidacy_ticks: usize,
}

impl Quorum {
    pub fn raft_id(&self) -> RaftId {
        self.node.store().raft_id
    }

    pub fn founding(&self) -> Option<&Founding> {
        self.node.store().founding.as_ref()
    }

    /// Whether it has seen an election. Until then it has promised nothing, and may take another founding.
    pub fn is_established(&self) -> bool {
        self.term() > FOUNDED
    }

    pub fn path(&self) -> &Path {
        self.storage.path()
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn leader(&self) -> Option<RaftId> {
        Some(RaftId(self.node.raft.leader_id)).filter(|leader| leader.0 != raft::INVALID_ID)
    }

    pub fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    pub fn takes_proposals(&self) -> bool {
        self.is_leader() && self.node.raft.lead_transferee.is_none()
    }

    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    pub fn tick(&mut self, random: &mut fastrand::Rng) {
        if self.node.raft.election_elapsed == 0 {
            self.candidacy_ticks = self.draw_candidacy(random);
        }
        // Raft's own draw is not seeded.
        self.node.raft.set_randomized_election_timeout(self.candidacy_ticks);
        self.node.tick();
    }

    /// The followers of a leader take turns, since a split vote would double the time without one. Later rounds, and
    /// the first of all, are left to chance.
    fn draw_candidacy(&self, random: &mut fastrand::Rng) -> usize {
        let turn = self.leader().and_then(|leader| {
            self.voters().into_iter().filter(|&voter| voter != leader).position(|voter| voter == self.raft_id())
        });
        let turn = turn.and_then(|turn| CANDIDACY_TICKS.step_by(2).nth(turn));
        turn.unwrap_or_else(|| CANDIDACY_TICKS.start + random.u8(..CANDIDACY_TICKS.len() as u8) as usize)
    }

    /// For a lone voter, which has nobody to wait for.
    pub fn campaign(&mut self) -> Result<(), LogError> {
        Ok(self.node.campaign()?)
    }

    pub fn step(&mut self, message: Message) -> Result<(), Fatal> {
        let kind = message.get_msg_type();
        // What is meant for this node's former disk must not be answered in its name.
        if message.to != self.raft_id().0 || matches!(kind, MessageType::MsgPropose | MessageType::MsgReadIndex) {
            return Ok(());
        }
        if kind == MessageType::MsgHeartbeat && message.term >= self.term() && message.commit > self.last_index() {
            return Err(Fatal::LogRolledBack(self.path().into()));
        }
        // It fails only for a sender that is no member.
        let _ = self.node.step(message);
        Ok(())
    }

    /// Returns the entry's index. Space is found first, because Raft cannot take a proposal back.
    pub fn propose(&mut self, data: Vec<u8>, note: Vec<u8>, urgency: Urgency) -> Result<u64, LogError> {
        let reserved = self.reserved + data.len() + note.len() + frame::OVERHEAD;
        self.storage.reserve(reserved, urgency)?;
        self.node.propose(note, data)?;
        self.reserved = reserved;
        Ok(self.last_index())
    }

    /// What somebody who has everything up to `index` needs next: the snapshot, or a message's worth of entries.
    pub fn committed_after(&self, index: u64) -> Vec<Committed> {
        let store = self.node.store();
        let Some(entries) = store.entries_after(index) else {
            return Vec::from_iter((index < store.snapshot_index()).then(|| Committed::from(&store.snapshot)));
        };
        let mut bytes = 0;
        let fits = |entry: &&Entry| {
            let has_room = bytes < MAX_MESSAGE_BYTES;
            bytes += entry.data.len() as u64;
            has_room && entry.index <= self.node.raft.raft_log.applied
        };
        entries.iter().take_while(fits).map(Committed::from).collect()
    }
}

fn start_raft(store: Store) -> Result<RawNode<Store>, LogError> {
    let config = raft::Config {
        id: store.raft_id.0,
        applied: store.snapshot_index(),
        election_tick: ELECTION_TICKS as usize,
        min_election_tick: CANDIDACY_TICKS.start,
        max_election_tick: CANDIDACY_TICKS.end,
        heartbeat_tick: HEARTBEAT_TICKS,
        max_size_per_msg: MAX_MESSAGE_BYTES,
        max_inflight_msgs: 64,
        pre_vote: true,
        check_quorum: true,
        ..Default::default()
    };
    Ok(RawNode::new(&config, store, &slog::Logger::root(slog::Discard, slog::o!()))?)
}
