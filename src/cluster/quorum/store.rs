//! Raft's durable state: held in memory, and written to the log file as frames.

use std::path::Path;

use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};
use serde::{Deserialize, Serialize};

use super::file::{Directory, LogFile, Urgency};
use crate::cluster::error::LogError;

/// More than a frame adds to the data of its one entry.
const FRAME_OVERHEAD: usize = 128;

/// Postcard numbers variants by position: add new ones at the end, and change none.
#[derive(Serialize, Deserialize)]
enum Frame {
    Snapshot { node_id: i32, raft_id: u64, snapshot: Protobuf<Snapshot>, log: LogChange },
    Append(LogChange),
}

/// Entries replace any that have the same or a higher index.
#[derive(Default, Serialize, Deserialize)]
struct LogChange {
    hard_state: Protobuf<HardState>,
    entries: Vec<Protobuf<Entry>>,
}

/// One of Raft's own messages, in its own encoding.
#[derive(Default)]
struct Protobuf<M>(M);

impl<M: protobuf::Message> Serialize for Protobuf<M> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.write_to_bytes().map_err(serde::ser::Error::custom)?)
    }
}

impl<'de, M: protobuf::Message> Deserialize<'de> for Protobuf<M> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        M::parse_from_bytes(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Frame {
    fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a frame holds nothing that postcard cannot encode")
    }
}

impl LogChange {
    fn new(hard_state: &HardState, entries: &[Entry]) -> Self {
        Self { hard_state: Protobuf(hard_state.clone()), entries: entries.iter().cloned().map(Protobuf).collect() }
    }
}

pub struct Store {
    pub file: LogFile,
    /// The `node.id` that made this log.
    pub node_id: i32,
    /// Kept apart from `node_id`, since a voter that lost its disk must come back as somebody else.
    pub raft_id: u64,
    pub snapshot: Snapshot,
    hard_state: HardState,
    /// Those after the snapshot.
    entries: Vec<Entry>,
}

impl Store {
    /// Opens the store, or makes one for a quorum whose only voter is `node_id`.
    pub fn open(directory: &Path, node_id: i32) -> Result<Self, LogError> {
        // Raft reserves 0, which is a valid node.id.
        let raft_id = u64::from(node_id.cast_unsigned()) + 1;
        let mut snapshot = Snapshot::default();
        snapshot.mut_metadata().set_conf_state(ConfState::from(([raft_id], [])));
        let first = Frame::Snapshot { node_id, raft_id, snapshot: Protobuf(snapshot), log: LogChange::default() };

        let (file, frames) = LogFile::open(Directory::lock(directory)?, first.encode())?;
        let (snapshot, hard_state) = Default::default();
        let mut store = Self { file, node_id, raft_id, snapshot, hard_state, entries: Vec::new() };
        for frame in frames {
            if postcard::from_bytes(&frame.payload).ok().and_then(|frame| store.apply(frame)).is_none() {
                let place = format!("the frame at offset {}", frame.offset);
                return Err(LogError::Unreadable { path: store.file.path().to_owned(), place });
            }
        }
        Ok(store)
    }

    /// `None` if the frame's entries do not follow from the log.
    fn apply(&mut self, frame: Frame) -> Option<()> {
        let log = match frame {
            Frame::Append(log) => log,
            Frame::Snapshot { node_id, raft_id, snapshot, log } => {
                (self.node_id, self.raft_id, self.snapshot) = (node_id, raft_id, snapshot.0);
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

    pub fn snapshot_index(&self) -> u64 {
        self.snapshot.get_metadata().index
    }

    /// Where an entry is in `entries`, unless the snapshot covers it.
    fn position(&self, index: u64) -> Option<usize> {
        index.checked_sub(self.snapshot_index() + 1).map(|position| position as usize)
    }

    pub fn reserve(&mut self, data_len: usize, urgency: Urgency) -> Result<(), LogError> {
        self.file.reserve(data_len + FRAME_OVERHEAD, urgency)
    }

    /// Returns once both are synced.
    pub fn append(&mut self, hard_state: &HardState, entries: &[Entry]) -> Result<(), LogError> {
        let frame = Frame::Append(LogChange::new(hard_state, entries));
        self.file.append(&frame.encode())?;
        self.apply(frame).expect("Raft appends without gaps");
        Ok(())
    }

    /// Replaces the entries up to `applied` by `state`, which is their outcome.
    pub fn compact(&mut self, hard_state: &HardState, applied: u64, state: Vec<u8>) -> Result<(), LogError> {
        let Some(position) = self.position(applied) else { return Ok(()) };
        let mut snapshot = Snapshot { data: state.into(), ..Default::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (applied, self.entries[position].term);
        metadata.set_conf_state(self.snapshot.get_metadata().get_conf_state().clone());
        let log = LogChange::new(hard_state, &self.entries[position + 1..]);
        let frame = Frame::Snapshot { node_id: self.node_id, raft_id: self.raft_id, snapshot: Protobuf(snapshot), log };
        self.file.compact(&frame.encode())?;
        self.apply(frame).expect("the entries kept follow the snapshot");
        Ok(())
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

    fn snapshot(&self, request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        if self.snapshot_index() < request_index {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        Ok(self.snapshot.clone())
    }
}
