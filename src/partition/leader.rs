//! One partition, on the shard that owns it.

use std::cell::{Cell, Ref, RefCell};
use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use super::PartitionError;
use crate::config::TopicConfig;
use crate::record::{BatchHeader, ValidBatch};
use crate::runtime::Alarm;
use crate::storage::{
    Log, LogId, Observer, Progress, ReadError, ReadLimits, Records, RollPolicy, StorageError, Ticket, Urgency,
};

/// Lazy rounds are synced within this time anyway.
const LAZY_SYNC_MS: i64 = 1000;

/// What the cluster's metadata says of a partition.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub id: LogId,
    pub topic: Arc<str>,
    pub leader_epoch: i32,
    pub config: Arc<TopicConfig>,
}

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
    ticket: Ticket,
    urgency: Urgency,
}

pub struct Partition {
    log: Rc<Log>,
    assignment: RefCell<Assignment>,
    high_watermark: Cell<Progress>,
    /// Fetches that wait for records.
    watchers: RefCell<Vec<Weak<Alarm>>>,
    /// Records appended since `flush.messages` last asked for a sync.
    unflushed: Cell<u64>,
    /// Picks this partition's part of `segment.jitter.ms`.
    jitter_seed: u64,
    /// So that a client which retries a failing read does not flood the broker's log.
    last_read_failure: RefCell<Option<StorageError>>,
}

impl Partition {
    pub(super) fn new(log: Rc<Log>, assignment: Assignment) -> Rc<Self> {
        let partition = Rc::new(Self {
            high_watermark: Cell::new(log.synced()),
            log,
            assignment: RefCell::new(assignment),
            watchers: RefCell::default(),
            unflushed: Cell::new(0),
            jitter_seed: fastrand::u64(..),
            last_read_failure: RefCell::new(None),
        });
        partition.log.observe(Rc::downgrade(&partition) as _);
        partition
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn config(&self) -> Ref<'_, TopicConfig> {
        Ref::map(self.assignment.borrow(), |assignment| &*assignment.config)
    }

    pub fn leader_epoch(&self) -> i32 {
        self.assignment.borrow().leader_epoch
    }

    /// Consumers see the records below this.
    pub fn high_watermark(&self) -> i64 {
        self.high_watermark.get().offset
    }

    pub(super) fn reassign(&self, assignment: Assignment) {
        self.assignment.replace(assignment);
        self.progressed();
    }

    pub(super) fn delete(&self) {
        self.log.delete();
        self.wake_watchers(u32::MAX);
    }

    /// Compares the leader epoch that a client believes current with ours. A negative one is not checked.
    pub fn check_epoch(&self, believed: i32) -> Result<(), PartitionError> {
        match believed.cmp(&self.leader_epoch()) {
            Ordering::Less if believed >= 0 => Err(PartitionError::FencedEpoch),
            Ordering::Greater => Err(PartitionError::UnknownEpoch),
            _ => Ok(()),
        }
    }

    /// Adds a batch to the log, or finds it there if it is a retry. It is safe only once `acknowledged`.
    pub fn append(&self, batch: &ValidBatch, now_ms: i64) -> Result<Appended, PartitionError> {
        let (config, log) = (self.config(), &self.log);
        let appended = |base_offset, timestamp, ticket, urgency| Appended {
            base_offset,
            log_append_time: if batch.header.is_log_append_time() { timestamp } else { -1 },
            log_start: log.start(),
            ticket,
            urgency,
        };
        if batch.header.size() as u64 > config.segment_bytes {
            return Err(PartitionError::LargerThanSegment { size: batch.header.size(), limit: config.segment_bytes });
        }
        let urgency = self.urgency(&config, batch.header.record_count);
        if let Some(stored) = log.check_sequence(&batch.header)? {
            // The original may still be on its way to the disk.
            return Ok(appended(stored.base_offset, stored.max_timestamp, log.ticket(), urgency));
        }
        let header = BatchHeader { base_offset: log.end(), leader_epoch: self.leader_epoch(), ..batch.header };
        let roll = RollPolicy { bytes: config.segment_bytes, age_ms: self.roll_age_ms(&config) };
        let ticket = log.append(&header, &batch.body, roll, urgency, now_ms)?;
        Ok(appended(header.base_offset, header.max_timestamp, ticket, urgency))
    }

    fn urgency(&self, config: &TopicConfig, records: i32) -> Urgency {
        let unflushed = self.unflushed.get() + u64::from(records.unsigned_abs());
        let lazy = config.write_caching && config.flush_ms >= LAZY_SYNC_MS && unflushed < config.flush_messages;
        self.unflushed.set(if lazy { unflushed } else { 0 });
        if lazy { Urgency::Lazy } else { Urgency::Now }
    }

    /// How old the active segment may get.
    pub fn roll_age_ms(&self, config: &TopicConfig) -> i64 {
        match config.segment_jitter_ms.min(config.segment_ms) {
            ..=0 => config.segment_ms,
            jitter => config.segment_ms - (self.jitter_seed % jitter.unsigned_abs()) as i64,
        }
    }

    /// Waits until the batch has what `acks` promises.
    pub async fn acknowledged(&self, appended: Appended, acks: Acks) -> Result<(), PartitionError> {
        let store = self.log.store();
        Ok(match (acks, appended.urgency) {
            (Acks::None, _) => Ok(()),
            (Acks::Leader, _) | (Acks::All, Urgency::Lazy) => store.written(appended.ticket).await,
            (Acks::All, Urgency::Now) => store.synced(appended.ticket).await,
        }?)
    }

    /// Reads from the batch that holds `offset`, or the next after it, within one segment.
    pub async fn read(&self, offset: i64, limits: ReadLimits) -> Result<Records, PartitionError> {
        let result = self.log.read(offset, limits).await;
        if let Err(ReadError::Storage(error)) = &result {
            self.note_read_failure(error);
        }
        Ok(result?)
    }

    pub(super) fn note_read_failure(&self, error: &StorageError) {
        if *error != StorageError::Closed && self.last_read_failure.replace(Some(error.clone())).as_ref() != Some(error)
        {
            tracing::error!("cannot read {}-{}: {error}", self.log.topic, self.log.id.partition);
        }
    }

    /// Durably drops the records below `offset`, or below the high watermark if it is -1. Returns the new log start.
    pub async fn delete_records(&self, offset: i64) -> Result<i64, PartitionError> {
        let offset = if offset == -1 { self.high_watermark() } else { offset };
        if !(0..=self.high_watermark()).contains(&offset) {
            return Err(PartitionError::OutOfRange);
        }
        self.log.store().synced(self.log.advance_start(offset)?).await?;
        Ok(self.log.start())
    }

    /// Reports to `alarm` the bytes that become visible from now on.
    pub(super) fn watch(&self, alarm: &Weak<Alarm>) {
        let mut watchers = self.watchers.borrow_mut();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        watchers.push(alarm.clone());
    }

    fn wake_watchers(&self, bytes: u32) {
        self.watchers.borrow_mut().retain(|watcher| watcher.upgrade().is_some_and(|alarm| alarm.report(bytes)));
    }
}

impl Observer for Partition {
    fn progressed(&self) {
        let reached = if self.config().write_caching { self.log.written() } else { self.log.synced() };
        let before = self.high_watermark.get();
        if reached.offset > before.offset {
            self.high_watermark.set(reached);
            self.wake_watchers(u32::try_from(reached.bytes - before.bytes).unwrap_or(u32::MAX));
        }
    }
}
