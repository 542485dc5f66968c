//! What a log remembers of idempotent producers, to store each of their batches once.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::record::BatchHeader;

/// As many as a producer may have in flight.
const RETRIED_BATCHES: usize = 5;
/// One more, so that its sequence is still known when all of those are cut off.
const REMEMBERED_BATCHES: usize = RETRIED_BATCHES + 1;
/// Clients choose their ids, so only a limit keeps this table from growing for as long as they like.
const MAX_PRODUCERS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBatch {
    pub base_offset: i64,
    pub max_timestamp: i64,
    first_sequence: i32,
    last_offset_delta: i32,
}

impl StoredBatch {
    pub fn next_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta) + 1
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
    batches: VecDeque<StoredBatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer epoch {sent} is older than the current one, {current}")]
    OldEpoch { sent: i16, current: i16 },
    #[error("the batch begins at sequence {sent}, and {expected} is next")]
    OutOfOrder { sent: i32, expected: i32 },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Producers(HashMap<i64, Producer>);

impl Producers {
    /// The stored batch that `header` repeats, or `None` if it may be appended.
    pub fn check(&self, header: &BatchHeader) -> Result<Option<StoredBatch>, SequenceError> {
        // An unknown producer may begin anywhere, since its earlier batches may have expired.
        let Some(producer) = (header.producer_id >= 0).then(|| self.0.get(&header.producer_id)).flatten() else {
            return Ok(None);
        };
        if header.producer_epoch < producer.epoch {
            return Err(SequenceError::OldEpoch { sent: header.producer_epoch, current: producer.epoch });
        }
        let mut expected = 0;
        if header.producer_epoch == producer.epoch {
            let same = |stored: &&StoredBatch| {
                stored.first_sequence == header.base_sequence && stored.last_offset_delta == header.last_offset_delta
            };
            if let Some(stored) = producer.batches.iter().rev().take(RETRIED_BATCHES).find(same) {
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

    pub fn knows(&self, id: i64) -> bool {
        self.0.contains_key(&id)
    }

    pub fn observe(&mut self, header: &BatchHeader, now_ms: i64) {
        if header.producer_id < 0 {
            return;
        }
        if self.0.len() >= MAX_PRODUCERS {
            self.forget_least_recent();
        }
        let new = || Producer { epoch: header.producer_epoch, seen_ms: now_ms, batches: VecDeque::new() };
        let producer = self.0.entry(header.producer_id).or_insert_with(new);
        if producer.epoch != header.producer_epoch {
            *producer = new();
        }
        producer.seen_ms = now_ms;
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.pop_front();
        }
        producer.batches.push_back(StoredBatch {
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
            first_sequence: header.base_sequence,
            last_offset_delta: header.last_offset_delta,
        });
    }

    fn forget_least_recent(&mut self) {
        let last_offset = |producer: &Producer| producer.batches.back().map_or(-1, |batch| batch.base_offset);
        let mut offsets: Vec<_> = self.0.values().map(last_offset).collect();
        let (_, &mut oldest_kept, _) = offsets.select_nth_unstable(MAX_PRODUCERS / 8);
        self.0.retain(|_, producer| last_offset(producer) >= oldest_kept);
    }

    pub fn last_batches(&self) -> impl Iterator<Item = &StoredBatch> {
        self.0.values().filter_map(|producer| producer.batches.back())
    }

    pub fn truncate(&mut self, end: i64) {
        self.0.retain(|_, producer| {
            producer.batches.retain(|batch| batch.base_offset < end);
            !producer.batches.is_empty()
        });
    }

    pub fn expire(&mut self, seen_before_ms: i64) {
        self.0.retain(|_, producer| producer.seen_ms >= seen_before_ms);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(producer_id: i64, producer_epoch: i16, base_sequence: i32, base_offset: i64) -> BatchHeader {
        BatchHeader {
            base_offset,
            length: 100,
            leader_epoch: 0,
            crc: 0,
            attributes: 0,
            last_offset_delta: 1,
            base_timestamp: 0,
            max_timestamp: 0,
            producer_id,
            producer_epoch,
            base_sequence,
            record_count: 2,
        }
    }

    #[test]
    fn sequences_wrap_and_restart_with_each_epoch() {
        let mut producers = Producers::default();
        producers.observe(&header(7, 3, i32::MAX, 40), 0);
        let check = |epoch, sequence| producers.check(&header(7, epoch, sequence, 0)).map(|d| d.map(|d| d.base_offset));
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
        (0..2 * MAX_PRODUCERS as i64).for_each(|id| producers.observe(&header(id, 0, 0, 2 * id), 0));
        assert!(producers.0.len() <= MAX_PRODUCERS);
        assert!(!producers.0.contains_key(&0) && producers.0.contains_key(&(2 * MAX_PRODUCERS as i64 - 1)));
    }
}
