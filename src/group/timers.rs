//! Every deadline of one coordinator, in order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::coordinator::Name;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Look for offsets and groups that have outlived their retention.
    Retention,
    Group(Name, Timeout),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timeout {
    /// This member has been silent for too long.
    Session(Name),
    /// This member has not given up partitions that were taken from it.
    Revocation(Name),
    /// The present phase of a classic rebalance is over.
    Rebalance,
}

#[derive(Default)]
pub struct Timers {
    queue: BTreeSet<(Duration, Timer)>,
    deadlines: BTreeMap<Timer, Duration>,
}

impl Timers {
    /// Replaces any deadline that the timer already has.
    pub fn set(&mut self, timer: Timer, deadline: Duration) {
        if let Some(old) = self.deadlines.insert(timer.clone(), deadline) {
            self.queue.remove(&(old, timer.clone()));
        }
        self.queue.insert((deadline, timer));
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&timer) {
            self.queue.remove(&(deadline, timer));
        }
    }

    pub fn is_set(&self, timer: &Timer) -> bool {
        self.deadlines.contains_key(timer)
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.queue.first().map(|(deadline, _)| *deadline)
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<Timer> {
        if self.next_deadline()? > now {
            return None;
        }
        let (_, timer) = self.queue.pop_first()?;
        self.deadlines.remove(&timer);
        Some(timer)
    }
}

/// A timeout as the protocol spells it. Negative ones have already run out.
pub fn from_millis(millis: i32) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or(0))
}

pub fn to_millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}
