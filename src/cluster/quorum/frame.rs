//! What the frames of the log hold.

use raft::eraftpb::{Entry, HardState, Snapshot};
use serde::{Deserialize, Serialize};

use super::identity::{Founding, RaftId};

/// More than a frame adds to the data of an entry.
pub const OVERHEAD: usize = 128;

/// Postcard numbers variants by position: add new ones at the end, and change none.
#[derive(Serialize, Deserialize)]
pub enum Frame {
    /// It takes the place of all before it.
    Snapshot {
        raft_id: RaftId,
        founding: Option<Founding>,
        snapshot: Protobuf<Snapshot>,
        log: LogChange,
    },
    Append(LogChange),
}

/// Entries replace any that have the same or a higher index.
#[derive(Default, Serialize, Deserialize)]
pub struct LogChange {
    pub hard_state: Protobuf<HardState>,
    pub entries: Vec<Protobuf<Entry>>,
}

/// One of Raft's own messages, in its own encoding.
#[derive(Clone, Debug, Default)]
pub struct Protobuf<M>(pub M);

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
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a frame holds nothing that postcard cannot encode")
    }
}

impl LogChange {
    pub fn new(hard_state: &HardState, entries: &[Entry]) -> Self {
        Self { hard_state: Protobuf(hard_state.clone()), entries: entries.iter().cloned().map(Protobuf).collect() }
    }
}

/// The first frame of a controller that belongs to no cluster yet.
pub fn blank_frame(node_id: i32, random: &mut fastrand::Rng) -> Vec<u8> {
    let (snapshot, log) = Default::default();
    Frame::Snapshot { raft_id: RaftId::new(node_id, random), founding: None, snapshot, log }.encode()
}
