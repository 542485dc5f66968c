//! A replicated log of opaque entries, on Raft. It knows nothing of what they mean.

mod file;
mod format;
mod store;
#[cfg(test)]
mod tests;

use std::path::Path;

use bytes::Bytes;
use raft::RawNode;
use raft::eraftpb::Entry;

pub use self::file::Urgency;
use self::store::Store;
use super::error::LogError;

/// Data that a quorum has on disk: one proposal, or the snapshot of all up to `index`.
pub struct Committed {
    pub index: u64,
    pub data: Bytes,
}

pub struct Quorum {
    node: RawNode<Store>,
}

impl Quorum {
    /// Opens the log and stands for election. Returns all that is committed, starting with the snapshot.
    pub fn open(directory: &Path, node_id: i32) -> Result<(Self, Vec<Committed>), LogError> {
        let store = Store::open(directory, node_id)?;
        if store.node_id != node_id {
            return Err(LogError::NodeId { path: directory.to_owned(), stored: store.node_id, configured: node_id });
        }
        let applied = store.snapshot_index();
        let mut committed = vec![Committed { index: applied, data: store.snapshot.data.clone() }];
        let config = raft::Config { id: store.raft_id, applied, pre_vote: true, ..Default::default() };
        let mut quorum = Self { node: RawNode::new(&config, store, &slog::Logger::root(slog::Discard, slog::o!()))? };
        // A lone voter has nobody to wait for, and so needs no clock.
        quorum.node.mut_store().reserve(0, Urgency::Essential)?;
        quorum.node.campaign()?;
        committed.extend(quorum.advance()?);
        committed.retain(|committed| !committed.data.is_empty());
        Ok((quorum, committed))
    }

    pub fn path(&self) -> &Path {
        self.node.store().file.path()
    }

    /// Space is found first, because Raft cannot take a proposal back.
    pub fn propose(&mut self, data: Vec<u8>, urgency: Urgency) -> Result<(), LogError> {
        self.node.mut_store().reserve(data.len(), urgency)?;
        Ok(self.node.propose(Vec::new(), data)?)
    }

    /// Syncs what Raft asks for, and returns the entries that became committed. The caller applies them at once.
    pub fn advance(&mut self) -> Result<Vec<Committed>, LogError> {
        let mut entries = Vec::new();
        while self.node.has_ready() {
            let mut ready = self.node.ready();
            // A new commit index alone is not worth a sync: the next election finds it again.
            if ready.must_sync() {
                let hard_state = self.node.raft.hard_state();
                self.node.mut_store().append(&hard_state, ready.entries())?;
            }
            entries.extend(ready.take_committed_entries());
            entries.extend(self.node.advance(ready).take_committed_entries());
            self.node.advance_apply();
        }
        // A new leader's first entry is empty.
        entries.retain(|entry| !entry.data.is_empty());
        Ok(entries.into_iter().map(|Entry { index, data, .. }| Committed { index, data }).collect())
    }

    pub fn wants_snapshot(&self) -> bool {
        self.node.store().file.wants_compaction()
    }

    /// Replaces the entries returned so far by `state`.
    pub fn snapshot(&mut self, state: Vec<u8>) -> Result<(), LogError> {
        let (hard_state, applied) = (self.node.raft.hard_state(), self.node.raft.raft_log.applied);
        self.node.mut_store().compact(&hard_state, applied, state)
    }
}
