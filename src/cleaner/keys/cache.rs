//! A bounded cache whose slots belong to their users, so that dropping a user frees its share at once.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use crate::runtime::{Budget, Reservation};

pub struct Slot<T: ?Sized> {
    held: RefCell<Option<(Rc<T>, Reservation)>>,
    used: Cell<bool>,
}

impl<T: ?Sized> Slot<T> {
    pub fn empty() -> Rc<Self> {
        Rc::new(Self { held: RefCell::new(None), used: Cell::new(false) })
    }

    pub fn get(&self) -> Option<Rc<T>> {
        self.used.set(true);
        self.held.borrow().as_ref().map(|(value, _)| value.clone())
    }
}

/// Empties the slot that was filled first, but gives a second chance to one that was used since.
pub struct Cache<T: ?Sized> {
    pub room: Rc<Budget>,
    filled: RefCell<VecDeque<Weak<Slot<T>>>>,
}

impl<T: ?Sized> Cache<T> {
    pub fn new(limit: usize) -> Self {
        Self { room: Budget::new(limit), filled: RefCell::default() }
    }

    pub fn fill(&self, slot: &Rc<Slot<T>>, value: Rc<T>, weight: usize) {
        if slot.held.borrow().is_some() {
            return;
        }
        let mut filled = self.filled.borrow_mut();
        while self.room.available() < weight
            && let Some(oldest) = filled.pop_front()
        {
            match oldest.upgrade() {
                Some(other) if other.used.take() => filled.push_back(oldest),
                Some(other) => drop(other.held.take()),
                None => {}
            }
        }
        if filled.len() == filled.capacity() {
            filled.retain(|slot| slot.strong_count() > 0);
        }
        slot.used.set(false);
        slot.held.replace(Some((value, self.room.charge(weight))));
        filled.push_back(Rc::downgrade(slot));
    }
}
