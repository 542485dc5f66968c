//! Where a partition's replicas are, as the controller decides it, and what a replica may ask to have changed.

use serde::{Deserialize, Serialize};

use crate::storage::LogId;

pub const NO_LEADER: i32 = -1;

/// One life of a broker's process. It is random, so two can only be compared for equality.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Incarnation(pub u64);

/// Stored in metadata records as it is: a new field needs a new record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionInfo {
    pub leader: i32,
    /// Rises whenever the leader changes or restarts.
    pub leader_epoch: i32,
    /// Rises with every change, so that a wish that rests on an older state is ignored.
    pub partition_epoch: i32,
    /// The preferred leader first. While a reassignment runs, the old and the new together.
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    /// Out of the ISR, yet they hold every committed record and may lead (KIP-966). That stays true because the high
    /// watermark stands still while there are any.
    pub eligible: Vec<i32>,
    pub adding: Vec<i32>,
    pub removing: Vec<i32>,
}

impl PartitionInfo {
    /// Whether it is taken to hold every committed record.
    pub fn is_trusted(&self, broker: i32) -> bool {
        self.isr.contains(&broker) || self.eligible.contains(&broker)
    }

    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// `min.insync.replicas`, capped at the replicas that the partition has apart from those being added.
    pub fn min_isr(&self, configured: usize) -> usize {
        configured.min(self.replicas.len() - self.adding.len()).max(1)
    }
}

/// A replica's request to the controller. It gets no answer: it is repeated until `partition_epoch` has moved on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IsrChange {
    pub id: LogId,
    pub partition_epoch: i32,
    pub wish: Wish,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wish {
    /// From the leader. Each member is named with the incarnation whose progress the leader saw (KIP-903).
    Isr { members: Vec<(i32, Incarnation)>, min_isr: usize },
    /// The sender's copy is damaged or cannot be written, so it must be trusted no more.
    Resign,
}
