//! One transactional id, and how its producer id and epoch move on.

use std::collections::BTreeMap;

use super::records::{Producer, State, Transaction};

/// The last epoch that a client is given. The one above it is kept for the markers that fence that client.
pub const LAST_EPOCH: i16 = i16::MAX - 1;

pub struct Entry {
    pub stored: Transaction,
    /// Who the producer was before its last request moved it on. It may repeat that request, having missed the answer.
    pub predecessor: Option<Producer>,
}

impl Entry {
    pub fn new(producer_id: i64, timeout_ms: i32) -> Self {
        let stored = Transaction {
            producer: Producer { id: producer_id, epoch: 0 },
            previous_producer_id: None,
            next_producer_id: None,
            timeout_ms,
            state: State::Empty,
            partitions: BTreeMap::new(),
            updated_at: -1,
            started_at: -1,
            end_bumped_epoch: false,
        };
        Self { stored, predecessor: None }
    }

    /// Records have no field for the predecessor, but imply it after a transaction that raised the epoch.
    pub fn loaded(stored: Transaction) -> Self {
        let predecessor = match stored.producer {
            _ if !stored.end_bumped_epoch || stored.state.outcome().is_none() => None,
            Producer { epoch: ..=0, .. } => stored.previous_producer_id.map(|id| Producer { id, epoch: LAST_EPOCH }),
            Producer { id, epoch } => Some(Producer { id, epoch: epoch - 1 }),
        };
        Self { stored, predecessor }
    }

    /// Whether `producer` may begin, extend and end transactions.
    pub fn is_held_by(&self, producer: Producer) -> bool {
        producer == self.stored.producer && producer.epoch <= LAST_EPOCH
    }

    pub fn decide(&mut self, commit: bool, bump_epoch: bool) {
        let stored = &mut self.stored;
        stored.state = if commit { State::PrepareCommit } else { State::PrepareAbort };
        stored.end_bumped_epoch = bump_epoch;
        self.predecessor = bump_epoch.then_some(stored.producer);
        stored.producer.epoch = stored.producer.epoch.saturating_add(bump_epoch.into());
    }

    pub fn complete(&mut self) {
        let stored = &mut self.stored;
        stored.state = if stored.state == State::PrepareCommit { State::CompleteCommit } else { State::CompleteAbort };
        stored.partitions.clear();
        if let Some(id) = stored.next_producer_id.take() {
            self.rotate(id);
        }
    }

    pub fn rotate(&mut self, id: i64) {
        self.stored.previous_producer_id = Some(self.stored.producer.id);
        self.stored.producer = Producer { id, epoch: 0 };
    }

    /// What the client's next transaction is to use.
    pub fn next_producer(&self) -> Producer {
        self.stored.next_producer_id.map_or(self.stored.producer, |id| Producer { id, epoch: 0 })
    }
}
