//! Who votes: replacing a voter that lost its disk, adding one, and handing the lead to another.

use protobuf::Message as _;
use raft::eraftpb::{ConfChange, ConfChangeType, Entry, EntryType};

use super::{Quorum, RaftId};
use crate::cluster::error::LogError;

impl Quorum {
    pub fn voters(&self) -> Vec<RaftId> {
        sorted(&self.members.voters)
    }

    pub fn learners(&self) -> Vec<RaftId> {
        sorted(&self.members.learners)
    }

    /// On the leader, how far the member's log is known to match.
    pub fn matched(&self, member: RaftId) -> u64 {
        self.node.raft.prs().get(member.0).map_or(0, |progress| progress.matched)
    }

    /// Takes one step towards a quorum in which each of `present` votes in the name of its node.
    pub fn admit(&mut self, present: &[RaftId]) -> Result<(), LogError> {
        if !self.takes_proposals() || self.node.raft.has_pending_conf() {
            return Ok(());
        }
        let others = present.iter().filter(|member| member.node() != self.raft_id().node());
        let Some((kind, RaftId(node_id))) = others.filter_map(|&member| self.next_step(member)).next() else {
            return Ok(());
        };
        let change = ConfChange { change_type: kind, node_id, ..Default::default() };
        Ok(self.node.propose_conf_change(Vec::new(), change)?)
    }

    fn next_step(&self, member: RaftId) -> Option<(ConfChangeType, RaftId)> {
        let (voters, learners) = (self.voters(), self.learners());
        let predecessor =
            |among: &[RaftId]| among.iter().copied().find(|id| id.node() == member.node() && *id != member);
        if let Some(stale) = predecessor(&learners) {
            Some((ConfChangeType::RemoveNode, stale))
        } else if voters.contains(&member) {
            None
        } else if !learners.contains(&member) {
            Some((ConfChangeType::AddLearnerNode, member))
        } else if self.matched(member) < self.node.raft.raft_log.committed {
            None
        } else {
            // The lost voter goes first: with both, a majority would need one more node that is alive.
            Some(
                predecessor(&voters).map_or((ConfChangeType::AddNode, member), |old| (ConfChangeType::RemoveNode, old)),
            )
        }
    }

    pub(super) fn apply_change_of_members(&mut self, entry: &Entry) -> Result<(), LogError> {
        if entry.get_entry_type() != EntryType::EntryConfChange {
            return Ok(());
        }
        let unreadable = |_| LogError::Unreadable { path: self.path().into(), place: format!("entry {}", entry.index) };
        let change = ConfChange::parse_from_bytes(&entry.data).map_err(unreadable)?;
        self.members = self.node.apply_conf_change(&change)?;
        if self.is_leader() {
            let node = RaftId(change.node_id).node();
            match change.change_type {
                ConfChangeType::AddLearnerNode => tracing::info!("controller {node} is new, and is sent the metadata"),
                ConfChangeType::RemoveNode => {
                    tracing::info!("the former disk of controller {node} has left the quorum")
                }
                ConfChangeType::AddNode => tracing::info!("controller {node} has caught up, and now votes"),
            }
        }
        Ok(())
    }

    /// Asks the best informed of the voters that `is_alive` to take the lead. False if there is none.
    pub fn hand_over(&mut self, is_alive: impl Fn(RaftId) -> bool) -> bool {
        let others = self.voters().into_iter().filter(|&voter| voter != self.raft_id() && is_alive(voter));
        let Some(heir) = others.max_by_key(|&voter| self.matched(voter)) else { return false };
        if self.takes_proposals() {
            self.node.transfer_leader(heir.0);
        }
        true
    }
}

fn sorted(ids: &[u64]) -> Vec<RaftId> {
    let mut ids: Vec<_> = ids.iter().copied().map(RaftId).collect();
    ids.sort_by_key(|id| id.node());
    ids
}
