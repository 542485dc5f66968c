//! Raft's durable state, as the frames written so far describe it.

use raft::eraftpb::{Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use super::frame::{Frame, LogChange, Protobuf};
use super::identity::{Founding, RaftId};

#[derive(Default)]
pub struct Store {
    pub raft_id: RaftId,
    pub founding: Option<Founding>,
    pub snapshot: Snapshot,
    hard_state: HardState,
    /// Those after the snapshot.
    entries: Vec<Entry>,
}

impl Store {
    /// `None` if the frame's entries do not follow from the log.
    pub fn apply(&mut self, frame: Frame) -> Option<()> {
        let log = match frame {
            Frame::Append(log) => log,
            Frame::Snapshot { raft_id, founding, snapshot, log } => {
                (self.raft_id, self.founding, self.snapshot) = (raft_id, founding, snapshot.0);
                self.entries.clear();
                log
            }
        };
        self.hard_state = log.hard_state.0;
        for Protobuf(entry) in log.entries {
            let position = self.position(entry.index).filter(|&position| position <= self.entries.len())?;
            self.entries.truncate(position);
            self.entries.push(entry);
        }
        Some(())
    }

    /// The frame that makes the log start anew from `snapshot`.
    pub fn restart_from(&self, snapshot: Snapshot, log: LogChange) -> Frame {
        Frame::Snapshot { raft_id: self.raft_id, founding: self.founding.clone(), snapshot: Protobuf(snapshot), log }
    }

    pub fn snapshot_index(&self) -> u64 {
        self.snapshot.get_metadata().index
    }

    /// `None` if the snapshot has replaced some of them.
    pub fn entries_after(&self, index: u64) -> Option<&[Entry]> {
        self.entries.get(self.position(index + 1)?..)
    }

    /// Where an entry is in `entries`, unless the snapshot covers it.
    fn position(&self, index: u64) -> Option<usize> {
        index.checked_sub(self.snapshot_index() + 1).map(|position| position as usize)
    }
}

impl Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.snapshot.get_metadata().get_conf_state().clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let (low, high) = self.position(low).zip(self.position(high)).ok_or(StorageError::Compacted)?;
        let mut entries = self.entries.get(low..high).ok_or(StorageError::Unavailable)?.to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.snapshot_index() {
            return Ok(self.snapshot.get_metadata().term);
        }
        let position = self.position(index).ok_or(StorageError::Compacted)?;
        Ok(self.entries.get(position).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.snapshot_index() + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.snapshot_index() + self.entries.len() as u64)
    }

    fn snapshot(&self, request_index: u64, to: u64) -> raft::Result<Snapshot> {
        // A member refuses a snapshot that does not list it.
        let members = self.snapshot.get_metadata().get_conf_state();
        if self.snapshot_index() < request_index || !(members.voters.contains(&to) || members.learners.contains(&to)) {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        Ok(self.snapshot.clone())
    }
}
