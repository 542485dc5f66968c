//! Fetches that wait for records.

use std::cell::{Cell, RefCell};
use std::sync::Weak;

use crate::runtime::Alarm;
use crate::storage::Progress;

/// Those of one partition that have the same isolation level.
pub(super) struct Watchers {
    /// The end that they know of, with about as many bytes as lie below it.
    visible: Cell<Progress>,
    alarms: RefCell<Vec<Weak<Alarm>>>,
}

impl Watchers {
    pub(super) fn new(visible: Progress) -> Self {
        Self { visible: Cell::new(visible), alarms: RefCell::default() }
    }

    pub(super) fn visible(&self) -> Progress {
        self.visible.get()
    }

    /// Reports to `alarm` the bytes that become visible from now on.
    pub(super) fn add(&self, alarm: &Weak<Alarm>) {
        let mut alarms = self.alarms.borrow_mut();
        if alarms.len() == alarms.capacity() {
            alarms.retain(|alarm| alarm.strong_count() > 0);
        }
        alarms.push(alarm.clone());
    }

    /// `bytes_below` is called only if `offset` is news.
    pub(super) fn show(&self, offset: i64, bytes_below: impl FnOnce() -> u64) {
        let before = self.visible.get();
        if offset != before.offset {
            let bytes = bytes_below().max(before.bytes);
            self.visible.set(Progress { offset, bytes });
            self.wake(u32::try_from(bytes - before.bytes).unwrap_or(u32::MAX).max(1));
        }
    }

    pub(super) fn wake(&self, bytes: u32) {
        self.alarms.borrow_mut().retain(|alarm| alarm.upgrade().is_some_and(|alarm| alarm.report(bytes)));
    }
}
