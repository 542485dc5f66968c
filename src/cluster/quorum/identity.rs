//! Who a voter is, and how its quorum began.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Random bits above the `node.id`. It is made with the log, since a voter that lost its disk has forgotten its
/// votes, and must come back as somebody else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RaftId(pub u64);

impl RaftId {
    pub fn new(node_id: i32, random: &mut fastrand::Rng) -> Self {
        // Raft reserves 0.
        Self(u64::from(random.u32(1..)) << 32 | u64::from(node_id.cast_unsigned()))
    }

    pub fn node(self) -> i32 {
        (self.0 as u32).cast_signed()
    }
}

/// Every log of a cluster starts from the snapshot that this describes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Founding {
    pub cluster: Uuid,
    pub voters: Vec<RaftId>,
}
