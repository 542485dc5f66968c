//! A shard's turns, each from one look at its ring to the next. A long one is a stall: nothing else was served.

use std::cell::Cell;
use std::time::{Duration, Instant};

const STALL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
pub struct Turns {
    pub busy: Duration,
    pub stalls: u64,
    pub stalled: Duration,
}

thread_local! {
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    static TURNS: Cell<Turns> = const { Cell::new(Turns { busy: Duration::ZERO, stalls: 0, stalled: Duration::ZERO }) };
}

/// When this shard learnt of the I/O that it is now acting on. It costs no reading of the clock.
pub fn turn_began() -> Instant {
    BEGAN.get().unwrap_or_else(Instant::now)
}

/// A `poll` that may not sleep counts as work.
pub fn time_poll(may_sleep: bool, poll: impl FnOnce()) {
    let idle_from = may_sleep.then(Instant::now);
    poll();
    let now = Instant::now();
    let Some(began) = BEGAN.replace(Some(now)) else { return };
    let (turn, mut turns) = (idle_from.unwrap_or(now) - began, TURNS.get());
    turns.busy += turn;
    if turn >= STALL {
        turns.stalls += 1;
        turns.stalled += turn;
    }
    TURNS.set(turns);
}

impl Turns {
    pub fn of_this_thread() -> Self {
        TURNS.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_work_is_a_stall_and_sleep_is_not() {
        time_poll(true, || std::thread::sleep(STALL));
        let woke = turn_began();
        assert_eq!(Turns::of_this_thread().stalls, 0);
        std::thread::sleep(STALL);
        time_poll(true, || std::thread::sleep(STALL));
        let turns = Turns::of_this_thread();
        assert_eq!((turns.stalls, turns.stalled), (1, turns.busy));
        assert!(turns.busy + STALL <= turn_began() - woke);
    }
}
