//! Lists of partitions that need attention, so that the idle ones cost nothing.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::Partition;
use crate::runtime::Event;

#[derive(Default)]
pub struct Agenda {
    due: RefCell<VecDeque<Rc<Entry>>>,
    /// Told when a partition is added. Its owner may use it for other news too.
    pub changed: Event,
}

/// A partition's place on an agenda, which it takes at most once at a time.
pub(super) struct Entry {
    agenda: Weak<Agenda>,
    partition: Weak<Partition>,
    is_due: Cell<bool>,
}

impl Entry {
    pub(super) fn new(agenda: &Rc<Agenda>, partition: Weak<Partition>) -> Rc<Self> {
        Rc::new(Self { agenda: Rc::downgrade(agenda), partition, is_due: Cell::new(false) })
    }

    pub(super) fn agenda(&self) -> Option<Rc<Agenda>> {
        self.agenda.upgrade()
    }

    pub(super) fn is_on(&self, agenda: &Rc<Agenda>) -> bool {
        self.agenda.as_ptr() == Rc::as_ptr(agenda)
    }

    pub(super) fn raise(self: &Rc<Self>) {
        if let Some(agenda) = self.agenda.upgrade()
            && !self.is_due.replace(true)
        {
            agenda.due.borrow_mut().push_back(self.clone());
            agenda.changed.notify();
        }
    }
}

impl Agenda {
    pub fn len(&self) -> usize {
        self.due.borrow().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn take_next(&self) -> Option<Rc<Partition>> {
        loop {
            let entry = self.due.borrow_mut().pop_front()?;
            entry.is_due.set(false);
            // An entry that its partition has replaced belongs to a link which no longer speaks for it.
            if let Some(partition) = entry.partition.upgrade().filter(|_| Rc::strong_count(&entry) > 1) {
                return Some(partition);
            }
        }
    }
}
