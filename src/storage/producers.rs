//! What a log remembers of idempotent producers, to store each of their batches once.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::Log;
use super::transactions::OpenTransactions;
use crate::record::{BatchHeader, Marker, NO_TIMESTAMP};

/// As many as a producer may have in flight.
const RETRIED_BATCHES: usize = 5;
/// One more, so that its sequence is still known when all of those are cut off.
const REMEMBERED_BATCHES: usize = RETRIED_BATCHES + 1;
/// Clients choose their ids, so only a limit keeps this table from growing for as long as they like.
const MAX_PRODUCERS: usize = 1 << 16;
/// Their producers are never pushed out, so they must leave room for the others.
const MAX_OPEN_TRANSACTIONS: usize = MAX_PRODUCERS / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBatch {
    pub base_offset: i64,
    pub max_timestamp: i64,
    first_sequence: i32,
    last_offset_delta: i32,
}

impl StoredBatch {
    pub fn next_offset(&self) -> i64 {
        self.base_offset.saturating_add(i64::from(self.last_offset_delta) + 1)
    }

    fn next_sequence(&self) -> i32 {
        self.first_sequence.wrapping_add(self.last_offset_delta).wrapping_add(1) & i32::MAX
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// By our clock: a producer that replays old records must not expire for it.
    seen_ms: i64,
    last_offset: i64,
    last_timestamp: i64,
    /// Of this epoch.
    batches: VecDeque<StoredBatch>,
    marker: Option<LastMarker>,
    /// A cut has left nothing that tells which sequence is next.
    sequence_is_lost: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct LastMarker {
    offset: i64,
    producer_epoch: i16,
    coordinator_epoch: i32,
}

/// A producer as DescribeProducers shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerView {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    pub last_timestamp: i64,
    pub coordinator_epoch: Option<i32>,
    pub transaction_start: Option<i64>,
}

impl Producer {
    fn new(epoch: i16, seen_ms: i64) -> Self {
        let (batches, marker, sequence_is_lost) = Default::default();
        Self { epoch, seen_ms, last_offset: -1, last_timestamp: NO_TIMESTAMP, batches, marker, sequence_is_lost }
    }

    /// Returns whether anything is left of it.
    fn truncate(&mut self, end: i64) -> bool {
        let began_here = self.batches.front().is_some_and(|batch| batch.first_sequence == 0);
        self.batches.retain(|batch| batch.base_offset < end);
        self.marker.take_if(|marker| marker.offset >= end);
        if let Some(marker) = self.marker.filter(|_| self.batches.is_empty() && self.last_offset >= end) {
            self.sequence_is_lost = !began_here || self.epoch != marker.producer_epoch;
            self.epoch = marker.producer_epoch;
        }
        self.last_offset = self.last_offset.min(end - 1);
        !self.batches.is_empty() || self.marker.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer epoch {sent} is older than the current one, {current}")]
    OldEpoch { sent: i16, current: i16 },
    #[error("the batch begins at sequence {sent}, and {expected} is next")]
    OutOfOrder { sent: i32, expected: i32 },
    #[error("coordinator epoch {sent} is older than the current one, {current}")]
    OldCoordinator { sent: i32, current: i32 },
    #[error("the batch is not transactional, and its producer has a transaction open")]
    OutsideTransaction,
    #[error("the partition has {MAX_OPEN_TRANSACTIONS} open transactions, and takes no more")]
    TooManyTransactions,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Producers(HashMap<i64, Producer>);

impl Producers {
    /// The stored batch that `header` repeats, or `None` if it may be appended.
    pub fn check(&self, header: &BatchHeader, open: &OpenTransactions) -> Result<Option<StoredBatch>, SequenceError> {
        let repeated = self.check_sequence(header)?;
        if repeated.is_some() || open.is_empty() || header.is_control() {
            return Ok(repeated);
        }
        match (open.contains_key(&header.producer_id), header.is_transactional()) {
            (true, false) => Err(SequenceError::OutsideTransaction),
            (false, true) if open.len() >= MAX_OPEN_TRANSACTIONS => Err(SequenceError::TooManyTransactions),
            _ => Ok(None),
        }
    }

    fn check_sequence(&self, header: &BatchHeader) -> Result<Option<StoredBatch>, SequenceError> {
        // An unknown producer may begin anywhere, since its earlier batches may have expired.
        let Some(producer) = (header.producer_id >= 0).then(|| self.0.get(&header.producer_id)).flatten() else {
            return Ok(None);
        };
        if header.producer_epoch < producer.epoch {
            return Err(SequenceError::OldEpoch { sent: header.producer_epoch, current: producer.epoch });
        }
        // The broker's own batches have no sequence.
        if header.base_sequence < 0 || (producer.sequence_is_lost && header.producer_epoch == producer.epoch) {
            return Ok(None);
        }
        let mut expected = 0;
        if header.producer_epoch == producer.epoch {
            let same = |stored: &&StoredBatch| {
                stored.first_sequence == header.base_sequence && stored.last_offset_delta == header.last_offset_delta
            };
            // After an abort, librdkafka can give new records the sequence of ones that it wrongly believes unsent.
            // Taking them for a retry would acknowledge records that are not stored.
            let is_current = |stored: &&StoredBatch| producer.marker.is_none_or(|it| it.offset < stored.base_offset);
            if let Some(stored) = producer.batches.iter().rev().take(RETRIED_BATCHES).filter(is_current).find(same) {
                return Ok(Some(*stored));
            }
            expected = producer.batches.back().map_or(0, StoredBatch::next_sequence);
        }
        if header.base_sequence == expected {
            Ok(None)
        } else {
            Err(SequenceError::OutOfOrder { sent: header.base_sequence, expected })
        }
    }

    pub fn check_coordinator(&self, marker: &Marker) -> Result<(), SequenceError> {
        let sent = marker.coordinator_epoch;
        match self.0.get(&marker.producer_id).and_then(|producer| producer.marker) {
            Some(LastMarker { coordinator_epoch: current, .. }) if sent < current => {
                Err(SequenceError::OldCoordinator { sent, current })
            }
            _ => Ok(()),
        }
    }

    pub fn knows_sequence(&self, id: i64) -> bool {
        self.0.get(&id).is_some_and(|producer| !producer.sequence_is_lost)
    }

    pub fn last_marker(&self, id: i64) -> Option<i64> {
        Some(self.0.get(&id)?.marker?.offset)
    }

    pub fn observe(&mut self, header: &BatchHeader, marker: Option<Marker>, open: &OpenTransactions, now_ms: i64) {
        if header.producer_id < 0 {
            return;
        }
        if self.0.len() >= MAX_PRODUCERS {
            self.keep_most_recent(MAX_PRODUCERS - MAX_PRODUCERS / 8, open);
        }
        let (epoch, offset) = (header.producer_epoch, header.base_offset);
        let producer = self.0.entry(header.producer_id).or_insert_with(|| Producer::new(epoch, now_ms));
        if producer.epoch != epoch {
            *producer = Producer { marker: producer.marker, ..Producer::new(epoch, now_ms) };
        }
        (producer.seen_ms, producer.last_offset, producer.last_timestamp) = (now_ms, offset, header.max_timestamp);
        if let Some(Marker { producer_epoch, coordinator_epoch, .. }) = marker {
            producer.marker = Some(LastMarker { offset, producer_epoch, coordinator_epoch });
        }
        if header.base_sequence < 0 {
            return;
        }
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.pop_front();
        }
        producer.sequence_is_lost = false;
        producer.batches.push_back(StoredBatch {
            base_offset: offset,
            max_timestamp: header.max_timestamp,
            first_sequence: header.base_sequence,
            last_offset_delta: header.last_offset_delta,
        });
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Those with an open transaction stay, even if they are more than `count`.
    pub fn keep_most_recent(&mut self, count: usize, open: &OpenTransactions) {
        let excess @ 1.. = self.0.len().saturating_sub(count) else { return };
        let idle = self.0.iter().filter(|(id, _)| !open.contains_key(id));
        let mut offsets: Vec<_> = idle.map(|(&id, producer)| (producer.last_offset, id)).collect();
        if offsets.len() > excess {
            offsets.select_nth_unstable(excess);
        }
        for (_, id) in offsets.iter().take(excess) {
            self.0.remove(id);
        }
        self.release_spare_memory();
    }

    fn release_spare_memory(&mut self) {
        self.0.shrink_to(2 * self.0.len());
    }

    /// The offsets after each producer's last batch, and after its last marker.
    pub fn ends(&self) -> impl Iterator<Item = i64> {
        self.0.values().flat_map(|producer| {
            let marker = producer.marker.map(|marker| marker.offset.saturating_add(1));
            producer.batches.back().map(StoredBatch::next_offset).into_iter().chain(marker)
        })
    }

    pub fn views(&self, open: &OpenTransactions) -> Vec<ProducerView> {
        let views = self.0.iter().map(|(&id, producer)| ProducerView {
            id,
            epoch: producer.epoch,
            last_sequence: producer.batches.back().map(|batch| batch.next_sequence().wrapping_sub(1) & i32::MAX),
            last_timestamp: producer.last_timestamp,
            coordinator_epoch: producer.marker.map(|marker| marker.coordinator_epoch),
            transaction_start: open.get(&id).map(|open| open.first_offset),
        });
        views.collect()
    }

    /// `open` are the transactions that are open after the cut.
    pub fn truncate(&mut self, end: i64, open: &OpenTransactions) {
        self.0.retain(|_, producer| producer.truncate(end));
        for (&id, open) in open {
            let lost = || Producer { sequence_is_lost: true, ..Producer::new(open.epoch, 0) };
            let producer = self.0.entry(id).or_insert_with(lost);
            if producer.epoch < open.epoch {
                *producer = Producer { marker: producer.marker, ..lost() };
            }
        }
    }

    pub fn expire(&mut self, seen_before_ms: i64, open: &OpenTransactions) {
        self.0.retain(|id, producer| producer.seen_ms >= seen_before_ms || open.contains_key(id));
        self.release_spare_memory();
    }
}

impl Log {
    /// The leader epoch in which the producer last wrote.
    pub fn last_leader_epoch_of(&self, producer_id: i64) -> Option<i32> {
        let facts = &self.state.borrow().facts;
        facts.epochs.at(facts.producers.0.get(&producer_id)?.batches.back()?.base_offset)
    }

    /// The one check of `check_sequence` that also holds for a batch which another cluster has accepted.
    pub fn check_room_for_transaction(&self, header: &BatchHeader) -> Result<(), SequenceError> {
        let state = self.state.borrow();
        let open = state.facts.transactions.open();
        let begins = header.is_transactional() && !header.is_control() && !open.contains_key(&header.producer_id);
        if begins && open.len() >= MAX_OPEN_TRANSACTIONS { Err(SequenceError::TooManyTransactions) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::transactions::OpenTransaction;

    fn header(producer_id: i64, producer_epoch: i16, base_sequence: i32, base_offset: i64) -> BatchHeader {
        let one = BatchHeader::of_producer(producer_id, producer_epoch, base_sequence);
        BatchHeader { base_offset, length: 100, last_offset_delta: 1, record_count: 2, ..one }
    }

    #[test]
    fn sequences_wrap_and_restart_with_each_epoch() {
        let mut producers = Producers::default();
        producers.observe(&header(7, 3, i32::MAX, 40), None, &OpenTransactions::new(), 0);
        let check = |epoch, sequence| {
            producers.check_sequence(&header(7, epoch, sequence, 0)).map(|d| d.map(|d| d.base_offset))
        };
        assert_eq!(check(3, i32::MAX), Ok(Some(40)));
        assert_eq!(check(3, 1), Ok(None));
        assert_eq!(check(3, 0), Err(SequenceError::OutOfOrder { sent: 0, expected: 1 }));
        assert_eq!(check(4, 0), Ok(None));
        assert_eq!(check(4, 1), Err(SequenceError::OutOfOrder { sent: 1, expected: 0 }));
        assert_eq!(check(2, 1), Err(SequenceError::OldEpoch { sent: 2, current: 3 }));
    }

    #[test]
    fn invented_ids_push_out_the_least_recent_producers() {
        let mut producers = Producers::default();
        let open = OpenTransactions::from([(1, OpenTransaction { first_offset: 2, epoch: 0 })]);
        (0..2 * MAX_PRODUCERS as i64).for_each(|id| producers.observe(&header(id, 0, 0, 2 * id), None, &open, 0));
        assert!(producers.0.len() <= MAX_PRODUCERS);
        assert!(!producers.0.contains_key(&0) && producers.0.contains_key(&(2 * MAX_PRODUCERS as i64 - 1)));
        producers.expire(1, &open);
        assert!(producers.0.keys().eq(&[1]), "only the one with an open transaction stays");
    }
}
