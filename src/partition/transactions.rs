//! A partition's part in transactions: markers, guards against late writes (KIP-890), and the last stable offset.

use super::{Acks, Appended, Partition, PartitionError};
use crate::record::{BatchHeader, Marker};

/// Taken before the coordinator is asked about a transaction. A marker for its producer makes it stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    leader_epoch: i32,
    log_end: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

impl Isolation {
    pub fn from_wire(level: i8) -> Self {
        if level == 1 { Self::Committed } else { Self::Uncommitted }
    }
}

impl Partition {
    /// Ends the producer's transaction, if it has one here. It is safe only once `acknowledged` with `Acks::All`.
    pub fn append_marker(&self, marker: Marker, now_ms: i64) -> Result<Appended, PartitionError> {
        self.check_append(Acks::All)?;
        self.log.check_coordinator(&marker)?;
        self.append(&marker.to_batch(now_ms), Acks::All, now_ms)
    }

    /// `None` if the producer's transaction is open here already, so that nobody need be asked.
    pub fn verification_guard(&self, producer_id: i64, epoch: i16) -> Option<Guard> {
        let is_open = self.open_transaction_epoch(producer_id) == Some(epoch);
        (!is_open).then(|| Guard { leader_epoch: self.leader_epoch(), log_end: self.log.end() })
    }

    /// If so, ask again with a new guard. The marker may be that of the previous transaction, which the coordinator
    /// has waited for before it answered.
    pub fn has_marker_since(&self, guard: Guard, producer_id: i64) -> bool {
        self.log.last_marker(producer_id).is_some_and(|at| at >= guard.log_end)
    }

    pub fn open_transaction_epoch(&self, producer_id: i64) -> Option<i16> {
        self.log.open_transaction(producer_id).map(|open| open.epoch)
    }

    /// Refuses a batch that would begin a transaction which no marker is going to end.
    pub(super) fn check_guard(&self, header: &BatchHeader, guard: Option<Guard>) -> Result<(), PartitionError> {
        if self.open_transaction_epoch(header.producer_id) == Some(header.producer_epoch) {
            return Ok(());
        }
        match guard {
            // Another leader may have taken a marker meanwhile, which a cut has hidden.
            Some(guard) if guard.leader_epoch != self.leader_epoch() => Err(PartitionError::NotLeader),
            Some(guard) if !self.has_marker_since(guard, header.producer_id) => Ok(()),
            _ => Err(PartitionError::TransactionEnded),
        }
    }

    /// Every transaction that has a record below this has its marker below the high watermark.
    pub fn last_stable_offset(&self) -> i64 {
        let high_watermark = self.high_watermark();
        self.log.first_unstable(high_watermark).map_or(high_watermark, |first| first.min(high_watermark))
    }

    /// False while a new leader holds back transactions that its predecessor may have shown as ended.
    pub fn knows_last_stable_offset(&self) -> bool {
        self.replica().knows_high_watermark()
            || self.log.first_unstable(self.high_watermark()) == self.log.first_unstable(self.log.end())
    }

    /// A consumer sees the records below this.
    pub(super) fn visible_end(&self, isolation: Isolation) -> i64 {
        match isolation {
            Isolation::Uncommitted => self.high_watermark(),
            Isolation::Committed => self.last_stable_offset(),
        }
    }
}
