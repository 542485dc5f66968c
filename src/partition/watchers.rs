//! Fetches that wait for records, and sessions that wait for any news.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};

use super::Alarm;
use crate::storage::Progress;

/// Those of one partition that have the same isolation level.
pub(super) struct Watchers {
    /// The end that they know of, with about as many bytes as lie below it.
    visible: Cell<Progress>,
    /// Each with the slot that this partition has in it.
    alarms: RefCell<Vec<(Weak<Alarm>, usize)>>,
}

impl Watchers {
    pub(super) fn new(visible: Progress) -> Self {
        Self { visible: Cell::new(visible), alarms: RefCell::default() }
    }

    pub(super) fn visible(&self) -> Progress {
        self.visible.get()
    }

    /// Reports to `alarm` the bytes that become visible from now on.
    pub(super) fn add(&self, alarm: &Arc<Alarm>, slot: usize) {
        if !alarm.begin_watch(slot) {
            return;
        }
        let mut alarms = self.alarms.borrow_mut();
        if alarms.len() == alarms.capacity() {
            alarms.retain(|(alarm, _)| alarm.strong_count() > 0);
        }
        alarms.push((Arc::downgrade(alarm), slot));
    }

    /// `bytes_below` is called only if `offset` is news. Other news is passed on, and ends no wait.
    pub(super) fn show(&self, offset: i64, has_other_news: bool, bytes_below: impl FnOnce() -> u64) {
        let before = self.visible.get();
        if offset != before.offset {
            let bytes = bytes_below().max(before.bytes);
            self.visible.set(Progress { offset, bytes });
            self.wake(u32::try_from(bytes - before.bytes).unwrap_or(u32::MAX).max(1));
        } else if has_other_news {
            self.wake(0);
        }
    }

    pub(super) fn wake(&self, bytes: u32) {
        self.alarms.borrow_mut().retain(|(alarm, slot)| alarm.upgrade().is_some_and(|alarm| alarm.stir(*slot, bytes)));
    }
}
