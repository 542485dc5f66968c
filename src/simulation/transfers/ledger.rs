//! What a log knows of producers and transactions, kept by the types that ship.

use crate::record::{BatchHeader, Marker};
use crate::simulation::log::Batch;
use crate::storage::{Producers, Transactions};
use crate::txn::Producer;

const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Plain,
    Leg(Leg),
    Marker(Marker),
}

/// A transfer's write to one account. Each transfer has an epoch of its own, so its sequence is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leg {
    pub transfer: u64,
    pub producer: Producer,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub producers: Producers,
    pub transactions: Transactions,
}

impl Content {
    pub(super) fn header(self, base_offset: i64) -> BatchHeader {
        let (attributes, producer_id, producer_epoch, base_sequence) = match self {
            Self::Plain => (0, -1, -1, -1),
            Self::Leg(Leg { producer, .. }) => (TRANSACTIONAL, producer.id, producer.epoch, 0),
            Self::Marker(marker) => (TRANSACTIONAL | CONTROL, marker.producer_id, marker.producer_epoch, -1),
        };
        BatchHeader { base_offset, attributes, ..BatchHeader::of_producer(producer_id, producer_epoch, base_sequence) }
    }
}

impl Ledger {
    pub fn observe(&mut self, batch: &Batch) {
        let header = batch.content.header(batch.base);
        let marker = if let Content::Marker(marker) = batch.content { Some(marker) } else { None };
        self.transactions.observe(&header, marker);
        self.producers.observe(&header, marker, self.transactions.open(), 0);
    }

    /// `kept` are the batches below `end`.
    pub fn truncate(&mut self, end: i64, kept: &[Batch]) {
        let mut replayed = Self::default();
        kept.iter().filter(|batch| batch.content != Content::Plain).for_each(|batch| replayed.observe(batch));
        self.transactions.truncate(end, replayed.transactions.open());
        self.producers.truncate(end, self.transactions.open());
    }

    pub(super) fn open_epoch(&self, producer_id: i64) -> Option<i16> {
        self.transactions.open().get(&producer_id).map(|open| open.epoch)
    }
}
