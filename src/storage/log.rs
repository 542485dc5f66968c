//! One partition's log: appending, and how far the appends have come.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::journal::{Ticket, Urgency};
use super::producers::{ProducerView, SequenceError, StoredBatch};
use super::segment::Segment;
use super::state::{Change, LogId, LogState};
use super::{StorageError, Store};
use crate::record::{BatchHeader, Marker};

/// A place at which the log once ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub offset: i64,
    /// Bytes appended between the start of the process and that place.
    pub bytes: u64,
}

pub trait Observer {
    /// More of the log is written or synced, or it was found damaged.
    fn progressed(&self);
}

/// When an append starts a new segment.
#[derive(Clone, Copy, Debug)]
pub struct RollPolicy {
    pub bytes: u64,
    pub age_ms: i64,
}

pub struct Log {
    pub id: LogId,
    pub topic: Arc<str>,
    pub(super) store: Weak<Store>,
    pub(super) state: RefCell<LogState>,
    /// Where the appends begin, in the active segment, that have no journal entry yet.
    pub(super) unjournaled: Cell<Option<u64>>,
    /// The round that completes the last append or change.
    pub(super) ticket: Cell<Ticket>,
    pub(super) appended_ms: Cell<i64>,
    /// Set while the log is being truncated, or handed over to its copy.
    pub(super) frozen: Cell<bool>,
    /// Why one of its files cannot be written. It then takes no appends, and checkpoints carry its tail.
    pub(super) offline: RefCell<Option<StorageError>>,
    /// The base offsets of the segments that were found damaged.
    pub(super) damaged: RefCell<BTreeSet<i64>>,
    pub(super) written: Cell<Progress>,
    pub(super) synced: Cell<Progress>,
    appended_bytes: Cell<u64>,
    observer: RefCell<Option<Weak<dyn Observer>>>,
}

impl fmt::Display for Log {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.topic, self.id.partition)
    }
}

impl Log {
    pub(super) fn new(store: Weak<Store>, id: LogId, topic: Arc<str>, state: LogState, now_ms: i64) -> Rc<Self> {
        let end = Progress { offset: state.facts.end, bytes: 0 };
        Rc::new(Self {
            id,
            topic,
            store,
            state: RefCell::new(state),
            unjournaled: Cell::new(None),
            ticket: Cell::default(),
            appended_ms: Cell::new(now_ms),
            frozen: Cell::new(false),
            offline: RefCell::new(None),
            damaged: RefCell::default(),
            written: Cell::new(end),
            synced: Cell::new(end),
            appended_bytes: Cell::new(0),
            observer: RefCell::new(None),
        })
    }

    pub fn store(&self) -> Rc<Store> {
        self.store.upgrade().expect("a store outlives the use of its logs")
    }

    pub fn start(&self) -> i64 {
        self.state.borrow().facts.start
    }

    /// The offset that the next record will get.
    pub fn end(&self) -> i64 {
        self.state.borrow().facts.end
    }

    pub fn appended(&self) -> Progress {
        Progress { offset: self.end(), bytes: self.appended_bytes.get() }
    }

    /// All below this survives the death of the process.
    pub fn written(&self) -> Progress {
        self.written.get()
    }

    /// All below this survives a power cut.
    pub fn synced(&self) -> Progress {
        self.synced.get()
    }

    /// The round that completes everything appended so far.
    pub fn ticket(&self) -> Ticket {
        self.ticket.get()
    }

    pub fn size(&self) -> u64 {
        self.state.borrow().segments.iter().map(|segment| segment.size()).sum()
    }

    pub fn is_deleted(&self) -> bool {
        self.state.borrow().facts.deleted
    }

    pub fn epoch_at(&self, offset: i64) -> Option<i32> {
        self.state.borrow().facts.epochs.at(offset)
    }

    /// The newest epoch with records that is not above `epoch`, and the offset at which it ends.
    pub fn end_of_epoch(&self, epoch: i32) -> (i32, i64) {
        let facts = &self.state.borrow().facts;
        facts.epochs.end_of(epoch, facts.end)
    }

    /// The stored batch that `header` repeats, or `None` if it may be appended.
    pub fn check_sequence(&self, header: &BatchHeader) -> Result<Option<StoredBatch>, SequenceError> {
        let facts = &self.state.borrow().facts;
        facts.producers.check(header, facts.transactions.open())
    }

    pub fn check_coordinator(&self, marker: &Marker) -> Result<(), SequenceError> {
        self.state.borrow().facts.producers.check_coordinator(marker)
    }

    pub fn knows_sequence(&self, producer_id: i64) -> bool {
        self.state.borrow().facts.producers.knows_sequence(producer_id)
    }

    pub fn last_marker(&self, producer_id: i64) -> Option<i64> {
        self.state.borrow().facts.producers.last_marker(producer_id)
    }

    pub(super) fn producer_count(&self) -> usize {
        self.state.borrow().facts.producers.count()
    }

    pub fn producers(&self) -> Vec<ProducerView> {
        let facts = &self.state.borrow().facts;
        facts.producers.views(facts.transactions.open())
    }

    pub fn observe(&self, observer: Weak<dyn Observer>) {
        self.observer.replace(Some(observer));
    }

    pub(super) fn report_progress(&self) {
        let observer = self.observer.borrow().as_ref().and_then(Weak::upgrade);
        if let Some(observer) = observer {
            observer.progressed();
        }
    }

    pub fn directory(&self) -> PathBuf {
        self.store().data_dir.join(format!("{}-{}", self.topic, self.id.partition))
    }

    pub(super) fn file_path(&self, base: i64, extension: &str) -> PathBuf {
        self.directory().join(format!("{base:020}.{extension}"))
    }

    pub(super) fn segment_path(&self, segment: &Segment) -> PathBuf {
        self.file_path(segment.info.get().base, "log")
    }

    pub(super) fn check_open(&self) -> Result<(), StorageError> {
        // A change made while the store closes could miss the last checkpoint.
        let is_closed = self.frozen.get() || self.is_deleted() || self.store().closing.get();
        if is_closed { Err(StorageError::Closed) } else { Ok(()) }
    }

    pub fn check_writable(&self) -> Result<(), StorageError> {
        self.store().check_writable()?;
        self.check_open()?;
        self.offline.borrow().clone().map_or(Ok(()), Err)
    }

    pub(super) fn is_offline(&self) -> bool {
        self.offline.borrow().is_some()
    }

    pub(super) fn take_offline(self: &Rc<Self>, cause: &StorageError) {
        let error = StorageError::Io(format!("{}-{} takes no more writes: {cause}", self.topic, self.id.partition));
        self.note_damage(cause);
        if !self.is_offline() {
            tracing::error!("{error}; unless a replica repairs it, restore the file and restart, or delete the topic");
            self.offline.replace(Some(error));
            self.store().offline_logs.borrow_mut().insert(self.id, self.clone());
            self.report_progress();
        }
    }

    /// Maintenance forgets the tails of a log that is offline.
    pub(super) fn go_online(self: &Rc<Self>) {
        if self.offline.take().is_some() {
            for segment in self.state.borrow().segments.iter().filter(|segment| segment.unsettled.take()) {
                self.store().settle_later(self, segment);
            }
        }
    }

    /// Adds a batch whose offset, at or after the end, is already stamped. Callers first wait for `Store::room`.
    pub fn append(
        self: &Rc<Self>,
        header: &BatchHeader,
        body: &[u8],
        roll: RollPolicy,
        urgency: Urgency,
        now_ms: i64,
    ) -> Result<Ticket, StorageError> {
        let store = self.store();
        self.check_writable()?;
        assert!(header.base_offset >= self.end(), "offsets only go up");
        let size = header.size() as u64;
        let segment = self.segment_with_room(header.base_offset, size, roll, now_ms);
        if self.unjournaled.get().is_none() {
            self.unjournaled.set(Some(segment.size()));
        }
        segment.change_tail(|tail| tail.append(&[&header.encode(), body]));
        segment.observe(header, store.limits.index_interval);
        let marker = Marker::parse(header, body);
        let producers = self.producer_count();
        self.state.borrow_mut().observe(header, marker, now_ms);
        if self.producer_count() > producers {
            store.producers_at_most.update(|count| count.saturating_add(1));
        }
        if marker.is_some_and(|marker| !marker.commit) {
            self.warn_of_many_aborted();
        }
        self.appended_bytes.set(self.appended_bytes.get() + size);
        store.appended_bytes.set(store.appended_bytes.get() + size);
        self.appended_ms.set(now_ms);
        store.settle_later(self, &segment);
        Ok(store.journal.enlist(self, size, urgency))
    }

    fn segment_with_room(self: &Rc<Self>, base: i64, bytes: u64, roll: RollPolicy, now_ms: i64) -> Rc<Segment> {
        let has_room = |segment: &&Rc<Segment>| {
            let info = segment.info.get();
            info.size + bytes <= roll.bytes && now_ms.saturating_sub(info.created_ms) <= roll.age_ms
        };
        if let Some(segment) = self.state.borrow().active().filter(has_room) {
            return segment.clone();
        }
        self.seal();
        self.change(&Change::Begin { base, created_ms: now_ms });
        self.state.borrow().active().expect("one was just begun").clone()
    }

    /// Ends the active segment, if there is one. The next append begins another.
    pub fn seal(self: &Rc<Self>) {
        let Some(active) = self.state.borrow().active().cloned() else { return };
        self.change(&Change::Seal);
        let store = self.store();
        store.save_index_later(self, &active);
        store.request_maintenance();
    }

    /// Applies a change and journals it, after the appends that came before it.
    pub(super) fn change(self: &Rc<Self>, change: &Change) -> Ticket {
        let store = self.store();
        store.journal_appends(self, None);
        let sequence = store.journal.add_change(self.id, change);
        self.state.borrow_mut().apply(sequence, change, &store.tail_memory);
        self.forget_damage_of_dropped();
        store.journal.enlist(self, 0, Urgency::Now)
    }
}
