//! Reading from the disk what a reader will ask for next, while it is busy with what it has.
//!
//! A segment's bytes never change: a cut, a compaction or a repair retires it. So a copy cannot become stale.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use futures::future::join_all;
use tokio::sync::OnceCell;

use super::segment::Segment;
use super::{Log, Store};
use crate::runtime::{Budget, Event, Reservation};

const READS_AT_ONCE: usize = 4;
/// Other readers may have to wait behind a stretch, and a longer read keeps the disk busy by itself.
const LONGEST_BYTES: u64 = 8 << 20;
/// A reader that has not come back by then has gone, or is too slow to gain anything.
const PATIENCE_MS: i64 = 3000;

/// The bytes that a read at `offset` will need.
struct Stretch {
    log: Weak<Log>,
    segment: Weak<Segment>,
    offset: i64,
    range: Range<u64>,
    asked_ms: i64,
    bytes: OnceCell<Option<Bytes>>,
    _memory: Reservation,
}

impl Stretch {
    fn is_for(&self, segment: &Rc<Segment>, offset: i64) -> bool {
        self.offset == offset && self.segment.as_ptr() == Rc::as_ptr(segment)
    }

    /// Whoever comes first does the read. `None` if it failed, which the reader's own read will then explain.
    async fn bytes(&self) -> Option<Bytes> {
        let read = async || self.log.upgrade()?.read_range(&self.segment.upgrade()?, self.range.clone()).await.ok();
        self.bytes.get_or_init(read).await.clone()
    }
}

pub struct ReadAhead {
    /// The oldest first.
    stretches: RefCell<VecDeque<Rc<Stretch>>>,
    unread: RefCell<VecDeque<Weak<Stretch>>>,
    asked: Event,
    memory: Rc<Budget>,
}

impl ReadAhead {
    pub fn new(bytes: u64) -> Self {
        Self {
            stretches: RefCell::default(),
            unread: RefCell::default(),
            asked: Event::default(),
            memory: Budget::new(bytes as usize),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.borrow().is_empty()
    }

    fn find(&self, segment: &Rc<Segment>, offset: i64) -> Option<Rc<Stretch>> {
        self.stretches.borrow().iter().find(|stretch| stretch.is_for(segment, offset)).cloned()
    }

    /// The position of the first batch from `offset` on, and bytes from there, if a read ended at that offset.
    pub async fn bytes_for(&self, segment: &Rc<Segment>, offset: i64) -> Option<(u64, Bytes)> {
        let stretch = self.find(segment, offset)?;
        Some((stretch.range.start, stretch.bytes().await?))
    }

    pub fn forget(&self, segment: &Rc<Segment>, offset: i64) {
        self.stretches.borrow_mut().retain(|stretch| !stretch.is_for(segment, offset));
    }

    pub async fn run(&self) {
        let read = async |_| loop {
            if let Some(stretch) = self.asked.wait_for(|| self.unread.borrow_mut().pop_front()).await.upgrade() {
                stretch.bytes().await;
            }
        };
        join_all((0..READS_AT_ONCE).map(read)).await;
    }
}

impl Store {
    /// Whether a read at `offset` goes on from a recent one. For any other, reading ahead would double the reads.
    pub(super) fn follows_closely(&self, segment: &Rc<Segment>, offset: i64) -> bool {
        let goes_on = segment.read_hint.get().is_some_and(|(next, _)| next == offset);
        (goes_on && segment.read_ms.get() >= self.clock.now_ms() - PATIENCE_MS)
            || self.read_ahead.find(segment, offset).is_some()
    }

    /// Does nothing if memory is used up. Dropping older stretches would waste them all, once readers need more.
    pub(super) fn read_ahead_of(&self, log: &Rc<Log>, segment: &Rc<Segment>, offset: i64, range: Range<u64>) {
        let (ahead, len) = (&self.read_ahead, range.end - range.start);
        if !(self.limits.splice_bytes..=LONGEST_BYTES.min(ahead.memory.available() as u64)).contains(&len)
            || self.closing.get()
            || range.end > segment.tail().start()
            || self.is_short_of_memory()
            || ahead.find(segment, offset).is_some()
        {
            return;
        }
        let stretch = Rc::new(Stretch {
            log: Rc::downgrade(log),
            segment: Rc::downgrade(segment),
            offset,
            range,
            asked_ms: self.clock.now_ms(),
            bytes: OnceCell::new(),
            _memory: ahead.memory.charge(len as usize),
        });
        ahead.unread.borrow_mut().push_back(Rc::downgrade(&stretch));
        if ahead.is_empty() {
            self.background.notify();
        }
        ahead.stretches.borrow_mut().push_back(stretch);
        ahead.asked.notify();
    }

    pub(super) fn trim_read_ahead(&self) {
        let mut stretches = self.read_ahead.stretches.borrow_mut();
        let long_ago = if self.is_short_of_memory() { i64::MAX } else { self.clock.now_ms() - PATIENCE_MS };
        while stretches.pop_front_if(|oldest| oldest.asked_ms < long_ago).is_some() {}
    }
}
