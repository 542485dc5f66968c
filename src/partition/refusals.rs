//! Batches that producers were just told to send again, so that those in flight behind them get the same answer.
//!
//! Such a straggler leaves a gap in its producer's sequence. librdkafka answers `OutOfOrder` with a new epoch, under
//! which it writes a second time whatever is in doubt in any partition. And a log that does not know the producer would
//! store the straggler first.

use std::collections::HashMap;

use kafka_protocol::ResponseError;

use super::{Acks, LogId, Partition, PartitionError};
use crate::record::BatchHeader;
use crate::storage::SequenceError;

/// As many as can be in flight behind one batch. A producer that has given that one up then learns of its gap.
const STRAGGLERS: u8 = 4;
/// How long librdkafka waits for an answer.
const REMEMBERED_MS: i64 = 60_000;
/// Clients choose their ids, so there has to be a limit.
const MAX_REFUSALS: usize = 1 << 14;

struct Refusal {
    at_ms: i64,
    sequence: i32,
    epoch: i16,
    stragglers: u8,
}

impl Refusal {
    fn holds(&self, now_ms: i64) -> bool {
        now_ms - self.at_ms <= REMEMBERED_MS
    }
}

#[derive(Default)]
pub(super) struct Refusals {
    /// The last for each partition and producer id.
    last: HashMap<(LogId, i64), Refusal>,
    newest_ms: i64,
}

impl Refusals {
    pub fn note(&mut self, id: LogId, header: &BatchHeader, error: &PartitionError, now_ms: i64) {
        let code = error.code();
        if header.producer_id >= 0 && (code.is_retriable() || code == ResponseError::ConcurrentTransactions) {
            self.insert(id, header, header.base_sequence, now_ms);
        }
    }

    /// What to answer instead of `error`. At a change of leader, librdkafka can send a batch here while it is still
    /// taking back the one that failed at the last leader, so that one counts as refused.
    pub fn excuse(
        &mut self,
        partition: &Partition,
        header: &BatchHeader,
        error: PartitionError,
        now_ms: i64,
    ) -> PartitionError {
        let PartitionError::Sequence(SequenceError::OutOfOrder { sent, expected }) = error else { return error };
        let (log, id) = (partition.log(), header.producer_id);
        let is_noted = |it: &Refusal| (it.sequence, it.epoch) == (expected, header.producer_epoch) && it.holds(now_ms);
        if !follows(sent, expected)
            || partition.leader_changed_at.get().is_none_or(|at| at.elapsed().as_millis() as i64 > REMEMBERED_MS)
            || log.last_leader_epoch_of(id).is_none_or(|epoch| epoch == partition.leader_epoch())
            || self.last.get(&(log.id, id)).is_some_and(is_noted)
        {
            return error;
        }
        self.insert(log.id, header, expected, now_ms).stragglers -= 1;
        PartitionError::Overtaking
    }

    fn insert(&mut self, id: LogId, header: &BatchHeader, sequence: i32, now_ms: i64) -> &mut Refusal {
        if self.last.len() >= MAX_REFUSALS {
            self.last.clear();
        }
        self.newest_ms = now_ms;
        let refusal = Refusal { at_ms: now_ms, sequence, epoch: header.producer_epoch, stragglers: STRAGGLERS };
        self.last.entry((id, header.producer_id)).insert_entry(refusal).into_mut()
    }

    /// Whether the batch comes after a refused one which the partition lacks, and nothing else is in its way.
    pub fn take_straggler(&mut self, partition: &Partition, header: &BatchHeader, acks: Acks, now_ms: i64) -> bool {
        let log = partition.log();
        let is_missing = |refused| {
            partition.check_append(acks).is_ok()
                && match log.check_sequence(header) {
                    Err(SequenceError::OutOfOrder { expected, .. }) => !follows(expected, refused),
                    Ok(None) => !log.knows_sequence(header.producer_id),
                    _ => false,
                }
        };
        !self.last.is_empty() && self.take_if(log.id, header, now_ms, is_missing)
    }

    fn take_if(&mut self, id: LogId, header: &BatchHeader, now_ms: i64, is_missing: impl Fn(i32) -> bool) -> bool {
        if now_ms - self.newest_ms > REMEMBERED_MS {
            self.last = HashMap::new();
        }
        let Some(refusal) = self.last.get_mut(&(id, header.producer_id)) else { return false };
        let is_straggler = refusal.stragglers > 0
            && refusal.holds(now_ms)
            && refusal.epoch == header.producer_epoch
            && follows(header.base_sequence, refusal.sequence)
            && is_missing(refusal.sequence);
        refusal.stragglers -= u8::from(is_straggler);
        is_straggler
    }
}

/// Sequences wrap from `i32::MAX` to 0.
fn follows(later: i32, earlier: i32) -> bool {
    (1..i32::MAX / 2).contains(&(later.wrapping_sub(earlier) & i32::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: LogId = LogId { topic: uuid::Uuid::nil(), partition: 0 };

    #[test]
    fn only_four_batches_soon_behind_one_that_will_be_sent_again_are_stragglers() {
        let header = BatchHeader::of_producer;
        let (concurrent, retriable) = (ResponseError::ConcurrentTransactions, PartitionError::NotLeader);
        for (error, refused, sent, now_ms, expected) in [
            (&retriable, 10, header(7, 3, 12), 0, 4),
            (&retriable, i32::MAX, header(7, 3, 0), 0, 4),
            (&PartitionError::Unverified(concurrent), 10, header(7, 3, 12), 0, 4),
            (&PartitionError::TransactionEnded, 10, header(7, 3, 12), 0, 0),
            (&retriable, 10, header(7, 3, 12), REMEMBERED_MS + 1, 0),
            (&retriable, 10, header(8, 3, 12), 0, 0),
            (&retriable, 10, header(7, 4, 12), 0, 0),
            (&retriable, 10, header(7, 3, 10), 0, 0),
            (&retriable, 10, header(7, 3, 8), 0, 0),
        ] {
            let mut refusals = Refusals::default();
            refusals.note(ID, &header(7, 3, refused), error, 0);
            let taken = (0..10).filter(|_| refusals.take_if(ID, &sent, now_ms, |_| true)).count();
            assert_eq!(taken, expected, "{sent:?} at {now_ms}, after {refused} got {error:?}");
        }
    }

    #[test]
    fn invented_ids_take_bounded_memory() {
        let mut refusals = Refusals::default();
        for id in 0..3 * MAX_REFUSALS as i64 {
            refusals.note(ID, &BatchHeader::of_producer(id, 0, 0), &PartitionError::NotLeader, 0);
        }
        assert!(refusals.last.len() <= MAX_REFUSALS);
    }
}
