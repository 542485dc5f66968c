//! Carrying out the rules of replication on a real log: reading for followers, and copying from the leader.

use std::rc::Rc;
use std::time::Duration;

use super::agenda::Entry;
use super::replica::{Copying, FromFollower, FromLeader, LogView, Step, Wanted};
use super::{Agenda, Incarnation, IsrChange, Partition, PartitionError};
use crate::record::{Batch, BatchError};
use crate::runtime::{now_ms, spawn};
use crate::storage::{Log, ReadLimits, Records, StorageError};

#[derive(Debug, thiserror::Error)]
pub(super) enum CopyError {
    #[error("the leader sent a damaged batch: {0}")]
    Batch(#[from] BatchError),
    #[error("the leader sent a batch at offset {0}, below the end of the log")]
    Order(i64),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl Partition {
    /// From now on, `agenda` is told when there may be something to say to `broker`.
    pub fn link(self: &Rc<Self>, broker: i32, agenda: &Rc<Agenda>) {
        if !self.is_linked(agenda) {
            let mut links = self.links.borrow_mut();
            links.retain(|&(other, _)| other != broker);
            links.push((broker, Entry::new(agenda, Rc::downgrade(self))));
        }
        self.alert_links();
    }

    pub fn is_linked(&self, agenda: &Rc<Agenda>) -> bool {
        self.links.borrow().iter().any(|(_, link)| link.is_on(agenda))
    }

    pub fn unlink_all(&self) {
        self.links.take();
    }

    pub fn handle_follower(&self, broker: i32, live: Option<Incarnation>, message: FromFollower) -> Option<FromLeader> {
        let answer = self.replica.borrow_mut().handle_follower(broker, live, message, &*self.log);
        self.settle();
        answer
    }

    /// What `broker` is owed next, if anything.
    pub fn wanted_by(&self, broker: i32) -> Option<Wanted> {
        self.replica().wanted_by(broker, &*self.log)
    }

    /// `None` if it needs the disk.
    pub fn read_for_follower_from_memory(
        &self,
        wanted: Wanted,
        bytes: usize,
    ) -> Option<Result<Records, PartitionError>> {
        Some(self.log.read_from_memory(wanted.offset, self.copy_limits(bytes))?.map_err(Into::into))
    }

    pub async fn read_for_follower(&self, wanted: Wanted, bytes: usize) -> Result<Records, PartitionError> {
        self.read(wanted.offset, self.copy_limits(bytes)).await
    }

    /// Followers get records that the leader has not synced yet, and none that was not checked on its way from disk.
    fn copy_limits(&self, max_bytes: usize) -> ReadLimits {
        ReadLimits { below: self.log.end(), max_bytes, at_least_one: true, splice: false }
    }

    /// The message that goes with what was read for `wanted`.
    pub fn deliver(&self, broker: i32, wanted: Wanted, read: &Result<Records, PartitionError>) -> Option<FromLeader> {
        let mut replica = self.replica.borrow_mut();
        let message = match read {
            Ok(records) => replica.deliver(broker, wanted, records.next.max(wanted.offset), &*self.log),
            // The log start has moved during the read.
            Err(PartitionError::OutOfRange) => None,
            Err(_) => Some(replica.give_up(broker, wanted)),
        };
        if replica.wanted_by(broker, &*self.log).is_some() {
            self.alert_links();
        }
        message
    }

    pub fn poll_message(&self, now: Duration) -> Option<FromFollower> {
        self.replica.borrow_mut().poll_message(now, &*self.log)
    }

    pub fn fetch_anew(&self) {
        self.replica.borrow_mut().fetch_anew();
        self.settle();
    }

    /// The caller has waited for room in the store.
    pub fn handle_leader(self: &Rc<Self>, message: FromLeader, batches: &[u8], now: Duration) {
        let first_batch = Batch::parse(batches).ok().map(|batch| batch.header().base_offset);
        let step = self.replica.borrow_mut().handle_leader(message, first_batch, now, &*self.log);
        match step {
            Some(Step::Cut(offset)) => spawn(self.clone().cut(offset, now)),
            Some(Step::Copy(copying)) => match self.copy(&copying, batches) {
                Ok(()) => self.replica.borrow_mut().copied(&copying, &*self.log),
                Err(error) => {
                    if !matches!(error, CopyError::Storage(_)) {
                        tracing::error!("cannot copy {}: {error}", self.log);
                    }
                    self.replica.borrow_mut().pause(now);
                    self.check_health();
                }
            },
            None => {}
        }
        self.settle();
    }

    pub(super) fn copy(&self, copying: &Copying, mut batches: &[u8]) -> Result<(), CopyError> {
        let (config, log, now_ms) = (self.config(), &self.log, now_ms());
        log.advance_start(copying.skip_to)?;
        log.set_horizon(copying.horizon)?;
        let mut epochs = copying.epochs.iter().peekable();
        while !batches.is_empty() {
            let batch = Batch::parse(batches)?;
            let header = batch.header();
            batch.verify_crc()?;
            if header.base_offset < log.end() {
                return Err(CopyError::Order(header.base_offset));
            }
            log.check_writable()?;
            while let Some(&(epoch, offset)) = epochs.next_if(|&&(_, offset)| offset < header.base_offset) {
                log.note_epoch(epoch, offset);
            }
            let urgency = self.urgency(&config, header);
            let ticket = log.append(header, batch.body(), self.roll_policy(&config), urgency, now_ms)?;
            if config.write_caching {
                log.store().expect_written(ticket);
            }
            batches = &batches[header.size()..];
        }
        log.advance_start(copying.log_start)?;
        Ok(())
    }

    pub(super) async fn cut(self: Rc<Self>, offset: i64, now: Duration) {
        let end = self.log.end();
        match self.log.truncate(offset).await {
            Ok(()) => {
                tracing::info!("cut {} back from offset {end} to {}, to copy its leader", self.log, self.log.end())
            }
            Err(error) => {
                self.replica.borrow_mut().pause(now);
                self.note_read_failure(&error);
            }
        }
        self.replica.borrow_mut().cut_done(&*self.log);
        self.wake_watchers();
        self.check_health();
    }

    /// Does what the passing of time asks for, and returns what to ask of the controller.
    pub fn keep_up(&self, now: Duration, live: impl Fn(i32) -> Option<Incarnation>) -> Option<IsrChange> {
        let mut replica = self.replica.borrow_mut();
        if self.log.store().check_writable().is_ok() {
            replica.set_unwritable(false);
        }
        let wish = replica.poll_wish(now, live, &*self.log);
        if !replica.is_leader() {
            self.alert_links();
        }
        if !replica.is_at_rest(&*self.log) {
            self.upkeep.raise();
        }
        Some(IsrChange { id: self.log.id, partition_epoch: replica.info().partition_epoch, wish: wish? })
    }

    /// So that, after a restart, it can serve as the leader before its followers have reported.
    pub fn store_high_watermark(&self) {
        if self.replica().info().replicas.len() > 1 {
            self.log.set_committed(self.high_watermark());
        }
    }
}

impl LogView for Log {
    fn start(&self) -> i64 {
        self.start()
    }

    fn end(&self) -> i64 {
        self.end()
    }

    fn written(&self) -> i64 {
        self.written().offset
    }

    fn synced(&self) -> i64 {
        self.synced().offset
    }

    fn last_epoch(&self) -> Option<i32> {
        self.epoch_at(i64::MAX).filter(|_| self.start() < self.end())
    }

    fn end_of_epoch(&self, epoch: i32) -> (i32, i64) {
        self.end_of_epoch(epoch)
    }

    fn epochs_between(&self, from: i64, to: i64) -> Vec<(i32, i64)> {
        self.epochs_between(from, to)
    }

    fn horizon(&self) -> i64 {
        self.horizon()
    }

    fn clean_below(&self) -> i64 {
        self.clean_below()
    }
}
