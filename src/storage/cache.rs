//! What a store keeps only because it may be wanted again: flushed tails, open files and loaded indexes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::rc::{Rc, Weak};

use super::replace::staged_path;
use super::segment::Segment;
use super::{Log, StorageError, Store};
use crate::runtime::{File, OpenMode};

struct Item<T> {
    segment: Weak<Segment>,
    what: T,
    weight: u64,
    added_ms: i64,
}

/// First in, first out: logs are read in order, so what came first is wanted least.
struct Queue<T> {
    items: RefCell<VecDeque<Item<T>>>,
    weight: Cell<u64>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { items: RefCell::default(), weight: Cell::new(0) }
    }
}

impl<T> Queue<T> {
    fn push(&self, segment: &Rc<Segment>, what: T, weight: u64, added_ms: i64) {
        self.weight.set(self.weight.get() + weight);
        self.items.borrow_mut().push_back(Item { segment: Rc::downgrade(segment), what, weight, added_ms });
    }

    /// Evicts while the queue `is_too_heavy` or too old, and stops at an item that `evict` wants to keep.
    fn trim(&self, is_too_heavy: impl Fn(u64) -> bool, added_before_ms: i64, evict: impl Fn(&Rc<Segment>, &T) -> bool) {
        let mut items = self.items.borrow_mut();
        while let Some(item) = items.front()
            && (is_too_heavy(self.weight.get()) || item.added_ms < added_before_ms)
            && item.segment.upgrade().is_none_or(|segment| evict(&segment, &item.what))
        {
            self.weight.set(self.weight.get() - item.weight);
            items.pop_front();
        }
    }
}

#[derive(Default)]
pub struct Caches {
    /// Each with the position up to which the tail is in the file.
    tails: Queue<(Weak<Log>, u64)>,
    files: Queue<()>,
    indexes: Queue<()>,
    /// When a reader of a segment that is being written last needed the disk.
    missed_ms: Cell<Option<i64>>,
}

impl Caches {
    pub fn is_empty(&self) -> bool {
        self.tails.items.borrow().is_empty() && self.files.weight.get() == 0 && self.indexes.items.borrow().is_empty()
    }

    pub fn tail_bytes(&self) -> u64 {
        self.tails.weight.get()
    }
}

impl Store {
    /// No flush frees the tails of offline logs, so producers must not wait for that.
    pub(super) fn online_tail_bytes(&self) -> u64 {
        self.tail_memory.get().saturating_sub(self.offline_tail_bytes.get())
    }

    /// Whether caches must give way, so that producers need not wait.
    pub(super) fn is_short_of_memory(&self) -> bool {
        self.online_tail_bytes() > self.limits.tail_bytes * 3 / 4
    }

    fn count_offline_tails(&self) {
        let mut logs = self.offline_logs.borrow_mut();
        logs.retain(|_, log| log.is_offline() && !log.is_deleted());
        let held = |log: &Rc<Log>| log.state.borrow().segments.iter().map(|it| it.tail().memory()).sum::<u64>();
        self.offline_tail_bytes.set(logs.values().map(held).sum());
    }

    /// The tails' bytes that are not yet in their segments.
    pub(super) fn unflushed_bytes(&self) -> u64 {
        self.online_tail_bytes().saturating_sub(self.caches.tail_bytes())
    }

    /// Readers that keep up have a record before it is flushed, or just after, and need hardly any cache.
    pub(super) fn tail_cache_limit(&self) -> u64 {
        let is_needed = self.caches.missed_ms.get().is_some_and(|ms| self.clock.now_ms() - ms < self.limits.idle_ms);
        if is_needed { self.limits.cache_bytes } else { self.limits.cache_bytes / 8 }
    }

    pub(super) fn note_cache_miss(&self, segment: &Segment) {
        if segment.unsettled.get() {
            self.caches.missed_ms.set(Some(self.clock.now_ms()));
        }
    }

    pub(super) fn cache_tail(&self, log: &Rc<Log>, segment: &Rc<Segment>, bytes: u64) {
        self.caches.tails.push(segment, (Rc::downgrade(log), segment.written.get()), bytes, self.clock.now_ms());
    }

    pub(super) fn cache_index(&self, segment: &Rc<Segment>) {
        self.caches.indexes.push(segment, (), segment.index.borrow().memory(), self.clock.now_ms());
        self.background.notify();
    }

    pub(super) fn cache_file(&self, segment: &Rc<Segment>, file: Rc<dyn File>) {
        if !segment.retired.get() && segment.file.replace(Some(file)).is_none() {
            self.caches.files.push(segment, (), 1, self.clock.now_ms());
            self.trim_files(i64::MIN);
            self.background.notify();
        }
    }

    pub(super) async fn segment_file(&self, log: &Log, segment: &Rc<Segment>) -> Result<Rc<dyn File>, StorageError> {
        if let Some(file) = segment.file.borrow().clone() {
            return Ok(file);
        }
        let base = segment.info.get().base;
        let staged = log.state.borrow().facts.staged.iter().rfind(|staged| staged.0 == base).copied();
        let under_staged_name = match staged {
            Some((_, token)) => {
                Some(self.disk.open(&staged_path(&log.directory(), base, token), OpenMode::Existing).await)
            }
            None => None,
        };
        let file = match under_staged_name {
            Some(opened) if !opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) => opened?,
            _ => match self.disk.open(&log.segment_path(segment), OpenMode::Existing).await {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                    return Err(StorageError::damaged(&log.segment_path(segment), 0, error.kind()));
                }
                opened => opened?,
            },
        };
        if !segment.measured.get() {
            log.measure(segment, &*file).await;
        }
        self.cache_file(segment, file.clone());
        Ok(file)
    }

    /// A segment that is still being written keeps its file for as long as the limit allows.
    fn trim_files(&self, opened_before_ms: i64) {
        let (files, limit) = (&self.caches.files, self.limits.open_files as u64);
        let in_use = RefCell::new(Vec::new());
        files.trim(
            |open| open + in_use.borrow().len() as u64 > limit,
            opened_before_ms,
            |segment, ()| {
                if segment.unsettled.get()
                    && !segment.retired.get()
                    && files.weight.get() + in_use.borrow().len() as u64 <= limit
                {
                    in_use.borrow_mut().push(segment.clone());
                } else {
                    segment.file.take();
                }
                true
            },
        );
        in_use.take().iter().for_each(|segment| files.push(segment, (), 1, self.clock.now_ms()));
    }

    pub(super) fn trim_caches(&self) {
        let long_ago = self.clock.now_ms() - self.limits.idle_ms;
        let (limits, cache_limit) = (&self.limits, self.tail_cache_limit());
        let too_heavy = |cached| cached > cache_limit || self.is_short_of_memory();
        self.caches.tails.trim(too_heavy, long_ago, |segment, &(ref log, position)| {
            // Journal entries are made from the tail.
            let unjournaled = log.upgrade().and_then(|log| log.unjournaled.get());
            if !segment.info.get().sealed && !segment.retired.get() && unjournaled.is_some_and(|from| from < position) {
                return false;
            }
            match position == segment.size() && segment.info.get().sealed && segment.durable.get() == position {
                true => segment.restart_tail(position, &[]),
                false => segment.change_tail(|tail| tail.evict(position.min(segment.written.get()))),
            }
            true
        });
        self.caches.indexes.trim(
            |loaded| loaded > limits.loaded_index_bytes,
            long_ago,
            |segment, ()| {
                segment.index.borrow_mut().shrink(segment.index_saved.get(), !segment.info.get().sealed);
                true
            },
        );
        self.trim_files(long_ago);
        self.trim_read_ahead();
        self.count_offline_tails();
        self.room_made.notify();
    }
}
