//! Waiting, on one thread, for a condition that another task makes true.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};

#[derive(Default)]
pub struct Event {
    waiters: RefCell<Vec<Option<Waker>>>,
    /// Counts notifications, so that a waiter knows whether its slot is still its own.
    generation: Cell<u64>,
}

impl Event {
    /// Makes every waiter check its condition again.
    pub fn notify(&self) {
        let mut waiters = self.waiters.borrow_mut();
        if !waiters.is_empty() {
            self.generation.set(self.generation.get() + 1);
            waiters.drain(..).flatten().for_each(Waker::wake);
        }
    }

    pub async fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        self.wait_for(|| condition().then_some(())).await;
    }

    /// Calls `attempt` now and after each notification, until it gives a value.
    pub async fn wait_for<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let mut slot = Slot { event: self, place: None };
        poll_fn(|context| match attempt() {
            Some(value) => Poll::Ready(value),
            None => {
                slot.register(context.waker());
                Poll::Pending
            }
        })
        .await
    }
}

struct Slot<'a> {
    event: &'a Event,
    place: Option<(u64, usize)>,
}

impl Slot<'_> {
    fn index(&self) -> Option<usize> {
        self.place.filter(|&(generation, _)| generation == self.event.generation.get()).map(|(_, index)| index)
    }

    fn register(&mut self, waker: &Waker) {
        let mut waiters = self.event.waiters.borrow_mut();
        match self.index() {
            Some(index) => waiters[index] = Some(waker.clone()),
            None => {
                self.place = Some((self.event.generation.get(), waiters.len()));
                waiters.push(Some(waker.clone()));
            }
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        if let Some(index) = self.index() {
            let mut waiters = self.event.waiters.borrow_mut();
            waiters[index] = None;
            while waiters.pop_if(|waiter| waiter.is_none()).is_some() {}
        }
    }
}
