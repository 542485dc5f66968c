//! A count of bytes that one shard's tasks share.

use std::cell::Cell;
use std::rc::Rc;

use super::Event;

pub struct Budget {
    limit: usize,
    used: Cell<usize>,
    released: Event,
}

/// Gives its bytes back when dropped.
pub struct Reservation {
    budget: Rc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { limit, used: Cell::new(0), released: Event::default() })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub fn available(&self) -> usize {
        self.limit.saturating_sub(self.used.get())
    }

    /// Counts bytes whether or not they fit.
    pub fn charge(self: &Rc<Self>, bytes: usize) -> Reservation {
        self.used.set(self.used.get() + bytes);
        Reservation { budget: self.clone(), bytes }
    }

    /// A request above the limit is granted when nothing else is reserved, so that it cannot wait for ever.
    pub fn try_reserve(self: &Rc<Self>, bytes: usize) -> Option<Reservation> {
        let used = self.used.get();
        (used == 0 || used + bytes <= self.limit).then(|| self.charge(bytes))
    }

    /// Not first come, first served: a small request passes a large one that does not fit yet.
    pub async fn reserve(self: &Rc<Self>, bytes: usize) -> Reservation {
        self.reserve_with(|| bytes).await
    }

    /// For a need that may change during the wait.
    pub async fn reserve_with(self: &Rc<Self>, bytes: impl Fn() -> usize) -> Reservation {
        self.released.wait_for(|| self.try_reserve(bytes())).await
    }
}

impl Reservation {
    /// Records what was really used, once that is known. Growing never waits.
    pub fn resize(&mut self, bytes: usize) {
        let budget = &self.budget;
        budget.used.set(budget.used.get() - self.bytes + bytes);
        if bytes < self.bytes {
            budget.released.notify();
        }
        self.bytes = bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn small_requests_pass_a_waiting_large_one_which_runs_alone() {
        let budget = Budget::new(100);
        let first = budget.try_reserve(60).unwrap();
        let mut huge = Box::pin(budget.reserve(500));
        assert!(huge.as_mut().now_or_never().is_none());
        assert!(budget.try_reserve(41).is_none());
        assert!(budget.try_reserve(40).is_some());
        drop(first);
        let _huge = huge.now_or_never().unwrap();
        assert!(budget.try_reserve(1).is_none());
    }
}
