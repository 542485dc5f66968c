//! Appending as the leader, and who is answered when.

use std::time::{Duration, Instant};

use super::replica::Refusal;
use super::{Guard, Partition, PartitionError};
use crate::config::TopicConfig;
use crate::record::{BatchHeader, ValidBatch};
use crate::runtime::timeout;
use crate::storage::{RollPolicy, SequenceError, StorageError, Ticket, Urgency};

/// Lazy rounds are synced within this time anyway.
const LAZY_SYNC_MS: i64 = 1000;
/// How long the batches that were in flight behind a refused one may take to arrive.
const STRAGGLERS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None,
    Leader,
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub base_offset: i64,
    /// -1 unless the topic stamps records with the broker's time.
    pub log_append_time: i64,
    pub log_start: i64,
    pub(super) next_offset: i64,
    pub(super) leader_epoch: i32,
    pub(super) ticket: Ticket,
    pub(super) urgency: Urgency,
}

impl Partition {
    /// Adds a batch to the log, or finds it there if it is a retry. It is safe only once `acknowledged`.
    pub fn append(&self, batch: &ValidBatch, acks: Acks, now_ms: i64) -> Result<Appended, PartitionError> {
        self.append_verified(batch, None, acks, now_ms)
    }

    /// As `append`. Only with a guard may the batch begin a transaction.
    pub fn append_verified(
        &self,
        batch: &ValidBatch,
        guard: Option<Guard>,
        acks: Acks,
        now_ms: i64,
    ) -> Result<Appended, PartitionError> {
        self.check_append(acks).and_then(|()| self.store_batch(batch, guard, now_ms)).inspect_err(|error| match error {
            PartitionError::NotLeader
            | PartitionError::NotEnoughReplicas
            | PartitionError::Sequence(SequenceError::TooManyTransactions) => self.refused_at.set(Some(Instant::now())),
            PartitionError::Storage(_) => {
                self.refused_at.set(Some(Instant::now()));
                self.check_health();
            }
            _ => {}
        })
    }

    pub fn check_append(&self, acks: Acks) -> Result<(), PartitionError> {
        self.replica().check_append(acks == Acks::All).map_err(|refusal| match refusal {
            Refusal::NotLeader => PartitionError::NotLeader,
            Refusal::NotEnoughReplicas => PartitionError::NotEnoughReplicas,
        })
    }

    fn store_batch(&self, batch: &ValidBatch, guard: Option<Guard>, now_ms: i64) -> Result<Appended, PartitionError> {
        let (config, log, leader_epoch) = (self.config(), &self.log, self.leader_epoch());
        if batch.header.size() as u64 > config.segment_bytes {
            return Err(PartitionError::LargerThanSegment { size: batch.header.size(), limit: config.segment_bytes });
        }
        let urgency = self.urgency(&config, &batch.header);
        let appended = |base_offset, timestamp, ticket| Appended {
            base_offset,
            log_append_time: if batch.header.is_log_append_time() { timestamp } else { -1 },
            log_start: log.start(),
            next_offset: BatchHeader { base_offset, ..batch.header }.next_offset(),
            leader_epoch,
            ticket,
            urgency,
        };
        if let Some(stored) = log.check_sequence(&batch.header)? {
            // The original may still be on its way to the disks.
            return Ok(appended(stored.base_offset, stored.max_timestamp, log.ticket()));
        }
        if batch.header.is_transactional() && !batch.header.is_control() {
            self.check_guard(&batch.header, guard)?;
        }
        self.check_overtaking(&batch.header)?;
        let header = BatchHeader { base_offset: log.end(), leader_epoch, ..batch.header };
        let ticket = log.append(&header, &batch.body, self.roll_policy(&config), urgency, now_ms)?;
        self.alert_links();
        Ok(appended(header.base_offset, header.max_timestamp, ticket))
    }

    /// An unknown producer may begin at any sequence. Just after a refusal, though, that would let its second batch
    /// in ahead of its first.
    pub(super) fn check_overtaking(&self, header: &BatchHeader) -> Result<(), PartitionError> {
        let Some(refused_at) = self.refused_at.get() else { return Ok(()) };
        if refused_at.elapsed() > STRAGGLERS {
            self.refused_at.set(None);
        } else if header.producer_id >= 0 && header.base_sequence > 0 && !self.log.knows_sequence(header.producer_id) {
            return Err(PartitionError::Overtaking);
        }
        Ok(())
    }

    pub(super) fn roll_policy(&self, config: &TopicConfig) -> RollPolicy {
        RollPolicy { bytes: config.segment_bytes, age_ms: self.roll_age_ms(config) }
    }

    pub(super) fn urgency(&self, config: &TopicConfig, header: &BatchHeader) -> Urgency {
        let unflushed = self.unflushed.get() + u64::from(header.record_count.unsigned_abs());
        // Nobody sends an acknowledged marker again, so losing one would leave its transaction open for ever.
        let may_wait = config.write_caching && !header.is_control();
        let lazy = may_wait && config.flush_ms >= LAZY_SYNC_MS && unflushed < config.flush_messages;
        self.unflushed.set(if lazy { unflushed } else { 0 });
        if lazy { Urgency::Lazy } else { Urgency::Now }
    }

    /// Waits until the batch has what `acks` promises.
    pub async fn acknowledged(&self, appended: Appended, acks: Acks) -> Result<(), PartitionError> {
        self.acknowledged_by(appended, acks, None).await
    }

    /// `deadline` ends only the wait for other brokers.
    pub(super) async fn acknowledged_by(
        &self,
        appended: Appended,
        acks: Acks,
        deadline: Option<Instant>,
    ) -> Result<(), PartitionError> {
        let store = self.log.store();
        let stored: Result<(), StorageError> = match (acks, appended.urgency) {
            (Acks::None, _) => Ok(()),
            (Acks::Leader, _) | (Acks::All, Urgency::Lazy) => store.written(appended.ticket).await,
            (Acks::All, Urgency::Now) => store.synced(appended.ticket).await,
        };
        stored.inspect_err(|_| self.check_health())?;
        if acks != Acks::All {
            return Ok(());
        }
        let verdict = || self.replica().verdict(appended.leader_epoch, appended.next_offset);
        let patience = || deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let verdict = match verdict() {
            None => timeout(patience(), self.changed.wait_for(verdict)).await,
            known => known,
        };
        match verdict {
            Some(Ok(())) => Ok(()),
            Some(Err(Refusal::NotLeader)) => Err(PartitionError::NotLeader),
            Some(Err(Refusal::NotEnoughReplicas)) => Err(PartitionError::NotEnoughReplicasAfterAppend),
            None => Err(PartitionError::TimedOut),
        }
    }

    /// Waits, for as long as it leads in this epoch, until all below `end` is committed.
    pub async fn committed_below(&self, end: i64) -> Result<(), PartitionError> {
        let epoch = self.leader_epoch();
        self.log.store().synced(self.log.ticket()).await?;
        let verdict = || self.replica().verdict(epoch, end).filter(|it| *it != Err(Refusal::NotEnoughReplicas));
        self.changed.wait_for(verdict).await.map_err(|_| PartitionError::NotLeader)
    }
}
