//! The logs that one shard keeps in one data directory, and the journal that they share.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Mutex;

use super::cache::Caches;
use super::flush::FLUSH_LANES;
use super::journal::{Journal, Ticket};
use super::read_ahead::ReadAhead;
use super::segment::{Segment, TailMemory};
use super::space::Reserve;
use super::state::{Change, LogId, LogState};
use super::{Limits, Log, StorageError};
use crate::runtime::{Budget, Clock, Disk, Event, File};

pub(super) type LogSegment = (Rc<Log>, Rc<Segment>);

pub struct Store {
    pub(super) this: Weak<Store>,
    pub(super) disk: Rc<dyn Disk>,
    pub(super) clock: Rc<dyn Clock>,
    pub(super) limits: Limits,
    pub(super) data_dir: PathBuf,
    /// Holds the journal files, the checkpoint and the reserve.
    pub(super) home: PathBuf,
    pub(super) journal: Journal,
    /// Deleted logs stay here until their directory is gone.
    pub(super) logs: RefCell<BTreeMap<LogId, Rc<Log>>>,
    pub(super) tail_memory: TailMemory,
    /// The part of that which `offline_logs` held when the caches were last trimmed.
    pub(super) offline_tail_bytes: Cell<u64>,
    pub(super) offline_logs: RefCell<BTreeMap<LogId, Rc<Log>>>,
    pub(super) caches: Caches,
    pub(super) read_ahead: ReadAhead,
    pub(super) unsettled: RefCell<Vec<LogSegment>>,
    pub(super) to_sweep: RefCell<BTreeMap<LogId, Rc<Log>>>,
    pub(super) to_index: RefCell<VecDeque<LogSegment>>,
    /// Held, whole, by whoever creates, settles or removes segment files, or takes a checkpoint.
    pub(super) file_work: Rc<Budget>,
    /// Shared out among flushes, so that the disk has little of theirs queued ahead of a round.
    pub(super) flush_lanes: Rc<Budget>,
    /// The same for large reads, while producers write.
    /// First come, first served, or a scan that takes it again at once would starve the others.
    pub(super) read_lane: Mutex<()>,
    /// When a round last had appends.
    pub(super) appended_ms: Cell<Option<i64>>,
    pub(super) maintenance_wanted: Cell<bool>,
    /// Set by recovery, so that the next one need not replay the same journal.
    pub(super) checkpoint_due: Cell<bool>,
    /// Wakes maintenance and the other background loops.
    pub(super) background: Event,
    /// A segment's `busy` or `index_loading` flag was cleared.
    pub(super) released: Event,
    pub(super) room_made: Event,
    pub(super) full: RefCell<Option<StorageError>>,
    failure: RefCell<Option<StorageError>>,
    pub(super) closing: Cell<bool>,
    pub(super) reserve: Reserve,
    pub(super) appended_bytes: Cell<u64>,
    /// The logs' producers when they were last counted, and those that have come since.
    pub(super) producers_at_most: Cell<usize>,
}

impl Store {
    pub(super) fn new(
        disk: Rc<dyn Disk>,
        clock: Rc<dyn Clock>,
        limits: Limits,
        data_dir: &Path,
        home: PathBuf,
    ) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            disk,
            clock,
            limits,
            data_dir: data_dir.to_owned(),
            home,
            journal: Journal::default(),
            logs: RefCell::default(),
            tail_memory: TailMemory::default(),
            offline_tail_bytes: Cell::new(0),
            offline_logs: RefCell::default(),
            caches: Caches::default(),
            read_ahead: ReadAhead::new(limits.cache_bytes),
            unsettled: RefCell::default(),
            to_sweep: RefCell::default(),
            to_index: RefCell::default(),
            file_work: Budget::new(1),
            flush_lanes: Budget::new(FLUSH_LANES),
            read_lane: Mutex::new(()),
            appended_ms: Cell::new(None),
            maintenance_wanted: Cell::new(true),
            checkpoint_due: Cell::new(false),
            background: Event::default(),
            released: Event::default(),
            room_made: Event::default(),
            full: RefCell::new(None),
            failure: RefCell::new(None),
            closing: Cell::new(false),
            reserve: Reserve::default(),
            appended_bytes: Cell::new(0),
            producers_at_most: Cell::new(usize::MAX),
        })
    }

    /// Writes and syncs rounds. Nothing completes unless this runs, and it deserves a high priority.
    pub async fn commit(self: Rc<Self>) {
        futures::join!(self.write_rounds(), self.sync_rounds());
    }

    /// Moves tails to segments, takes checkpoints, removes files and reads ahead. Producers stall unless this runs.
    pub async fn maintain(self: Rc<Self>) {
        futures::join!(self.run_maintenance(), self.keep_spare_journal(), self.save_indexes(), self.read_ahead.run());
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn logs(&self) -> Vec<Rc<Log>> {
        self.logs.borrow().values().filter(|log| !log.is_deleted()).cloned().collect()
    }

    /// To all its logs, since it was opened.
    pub fn appended_bytes(&self) -> u64 {
        self.appended_bytes.get()
    }

    pub fn tail_bytes(&self) -> u64 {
        self.tail_memory.get()
    }

    pub fn log_count(&self) -> usize {
        self.logs.borrow().len()
    }

    /// Makes an empty log. Fails while a deleted log with this id still has files.
    pub fn create(&self, id: LogId, topic: Arc<str>) -> Result<Rc<Log>, StorageError> {
        if self.logs.borrow().contains_key(&id) {
            return Err(StorageError::Closed);
        }
        let change = Change::Create { topic: topic.to_string() };
        let log = self.insert(id, topic, LogState::default());
        log.change(&change);
        Ok(log)
    }

    pub(super) fn insert(&self, id: LogId, topic: Arc<str>, state: LogState) -> Rc<Log> {
        let log = Log::new(self.this.clone(), id, topic, state, self.clock.now_ms());
        self.logs.borrow_mut().insert(id, log.clone());
        log
    }

    /// Why this store has stopped writing for good, if it has.
    pub fn failure(&self) -> Option<StorageError> {
        self.failure.borrow().clone()
    }

    pub fn check_writable(&self) -> Result<(), StorageError> {
        match self.failure.borrow().as_ref().or(self.full.borrow().as_ref()) {
            Some(error) => Err(error.clone()),
            None if self.closing.get() => Err(StorageError::Closed),
            None => Ok(()),
        }
    }

    /// After a failed write or sync nobody knows what the disk holds, so nothing more is written or acknowledged.
    pub(super) fn fail(&self, cause: impl ToString) -> StorageError {
        let error = self
            .failure
            .borrow_mut()
            .get_or_insert_with(|| {
                let cause = cause.to_string();
                tracing::error!(
                    "{cause}; {} takes no more writes until the broker is restarted",
                    self.data_dir.display()
                );
                StorageError::Io(cause)
            })
            .clone();
        self.journal.wake_all();
        self.room_made.notify();
        error
    }

    /// A write that found no room may be tried again; any other failure is final.
    pub(super) fn write_failed(&self, error: io::Error) -> StorageError {
        match StorageError::from(error) {
            full @ StorageError::Full(_) => self.note_full(full),
            other => self.fail(other),
        }
    }

    /// For a failure to make a file in the store's own directories. If those are gone, the open journal file may still
    /// take writes that no start will find.
    pub(super) fn fail_if_gone(&self, error: io::Error) -> StorageError {
        if error.kind() == io::ErrorKind::NotFound { self.fail(error) } else { error.into() }
    }

    pub(super) async fn sync_file(&self, file: &dyn File) -> Result<(), StorageError> {
        file.sync().await.map_err(|error| self.fail(error))
    }

    /// A directory that was never made has nothing to sync.
    pub(super) async fn sync_directory(&self, path: &Path) -> Result<(), StorageError> {
        match self.disk.sync_dir(path).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.fail(error)),
            _ => Ok(()),
        }
    }

    /// Whether an append now stays within the limits, or would be refused anyway.
    pub fn has_room(&self) -> bool {
        let within_limits = self.journal.waiting_bytes() < self.limits.round_bytes
            && self.journal.files.live_bytes() < self.limits.journal_bytes
            && self.online_tail_bytes() < self.limits.tail_bytes;
        within_limits || self.check_writable().is_err()
    }

    pub async fn room(&self) {
        if !self.has_room() {
            self.request_maintenance();
            self.room_made.wait_until(|| self.has_room()).await;
        }
    }

    /// Has the stages of a request that waits for this round timed.
    pub fn time_request(&self, ticket: Ticket, appended: Instant, awaits_sync: bool) {
        self.journal.time(ticket, appended, awaits_sync);
    }

    /// Asks that the round's write be reported before its sync.
    pub fn expect_written(&self, ticket: Ticket) {
        self.journal.write_awaited.set(self.journal.write_awaited.get().max(ticket));
    }

    /// Waits until the round would survive the death of the process.
    pub async fn written(&self, ticket: Ticket) -> Result<(), StorageError> {
        self.expect_written(ticket);
        self.journal.wrote.wait_for(|| self.reached(self.journal.written.get(), ticket)).await
    }

    /// Waits until the round would survive a power cut, and hurries it if it was lazy.
    pub async fn synced(&self, ticket: Ticket) -> Result<(), StorageError> {
        self.journal.hurry(ticket);
        self.journal.did_sync.wait_for(|| self.reached(self.journal.synced.get(), ticket)).await
    }

    fn reached(&self, progress: Ticket, ticket: Ticket) -> Option<Result<(), StorageError>> {
        if progress >= ticket { Some(Ok(())) } else { self.failure().map(Err) }
    }

    /// Waits until every append and change so far is synced.
    pub(super) async fn barrier(&self) -> Result<(), StorageError> {
        self.synced(self.journal.request_round()).await
    }

    /// Also waits until a later round says so. Recovery then never looks for their bytes in files that have gone.
    pub(super) async fn marked_barrier(&self) -> Result<(), StorageError> {
        self.barrier().await?;
        self.barrier().await
    }
}
