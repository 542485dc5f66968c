//! One thread that drives many connections, paces their requests and measures the answers.

mod intervals;
mod link;
mod meter;
mod schedule;
mod sender;
mod usage;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::protocol::StrBytes;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

pub use link::Link;
pub use meter::{Latency, Measurement, Meter, Percentiles, Plan, TIMER_LAG};
pub use schedule::Schedule;
pub use sender::{Batching, Requests, Sender};
pub use usage::Usage;

pub const CLIENT_ID: StrBytes = StrBytes::from_static_str("corelane-bench");

/// A time since the run began, or the distance between two.
pub type Nanos = u64;

/// The longest sleep, so that the progress line and the timeout are served while nothing happens.
const MAX_SLEEP_MS: u16 = 50;

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos() as Nanos
}

/// What runs on one connection.
pub trait Actor {
    fn link(&mut self) -> &mut Link;

    /// Handles the responses that have arrived and sends what is due. Returns when to be called again at the latest.
    fn step(&mut self, meter: &mut Meter) -> Result<Option<Nanos>>;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    /// Work was outstanding and none of it completed within the plan's timeout.
    Stalled,
}

/// Runs the actors until `is_finished` says so.
pub fn drive(
    actors: Vec<&mut dyn Actor>,
    meter: &mut Meter,
    spin: Duration,
    is_finished: impl Fn(&Meter) -> bool,
) -> Result<Outcome> {
    let mut reactor = Reactor::new(actors)?;
    let mut events = vec![EpollEvent::empty(); 256];
    let mut due = Vec::new();
    for index in 0..reactor.slots.len() {
        reactor.step(index, meter)?;
    }
    loop {
        meter.tick()?;
        if is_finished(meter) {
            return Ok(Outcome::Finished);
        }
        if meter.is_stalled() {
            return Ok(Outcome::Stalled);
        }
        let sleep = reactor.next_timer().map(|at| at.saturating_sub(meter.now() + nanos(spin)));
        let ready = reactor.wait(&mut events, sleep)?;
        for event in &events[..ready] {
            let index = event.data() as usize;
            if event.events() != EpollFlags::EPOLLOUT {
                reactor.slots[index].actor.link().fill()?;
            }
            reactor.step(index, meter)?;
        }
        // Collected first: an actor that is always due must not keep the sockets from being read.
        reactor.take_due(meter.now(), &mut due);
        for (at, index) in due.drain(..) {
            meter.timer_lag.record(meter.now() - at, 1);
            reactor.step(index, meter)?;
        }
    }
}

struct Slot<'a> {
    actor: &'a mut dyn Actor,
    timer: Option<Nanos>,
    awaits_room: bool,
}

struct Reactor<'a> {
    epoll: Epoll,
    slots: Vec<Slot<'a>>,
    /// An entry that no longer matches its slot's `timer` is stale, and skipped.
    timers: BinaryHeap<Reverse<(Nanos, usize)>>,
}

impl<'a> Reactor<'a> {
    fn new(actors: Vec<&'a mut dyn Actor>) -> Result<Self> {
        // By default the kernel may end a sleep 50 µs late, which is as long as the latencies being measured.
        nix::sys::prctl::set_timerslack(1)?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let mut slots = Vec::new();
        for (index, actor) in actors.into_iter().enumerate() {
            epoll.add(actor.link().socket(), EpollEvent::new(EpollFlags::EPOLLIN, index as u64))?;
            slots.push(Slot { actor, timer: None, awaits_room: false });
        }
        Ok(Self { epoll, slots, timers: BinaryHeap::new() })
    }

    fn step(&mut self, index: usize, meter: &mut Meter) -> Result<()> {
        let slot = &mut self.slots[index];
        let timer = slot.actor.step(meter)?;
        if timer != slot.timer {
            slot.timer = timer;
            self.timers.extend(timer.map(|at| Reverse((at, index))));
        }
        let link = slot.actor.link();
        if link.has_unsent() != slot.awaits_room {
            slot.awaits_room = link.has_unsent();
            let mut interest = EpollFlags::EPOLLIN;
            interest.set(EpollFlags::EPOLLOUT, slot.awaits_room);
            self.epoll.modify(link.socket(), &mut EpollEvent::new(interest, index as u64))?;
        }
        Ok(())
    }

    fn next_timer(&mut self) -> Option<Nanos> {
        while let Some(&Reverse((at, index))) = self.timers.peek() {
            if self.slots[index].timer == Some(at) {
                return Some(at);
            }
            self.timers.pop();
        }
        None
    }

    fn take_due(&mut self, now: Nanos, due: &mut Vec<(Nanos, usize)>) {
        while self.next_timer().is_some_and(|at| at <= now) {
            if let Some(Reverse((at, index))) = self.timers.pop() {
                self.slots[index].timer = None;
                due.push((at, index));
            }
        }
    }

    fn wait(&self, events: &mut [EpollEvent], sleep: Option<Nanos>) -> Result<usize> {
        let ready = match sleep.map(Duration::from_nanos) {
            Some(Duration::ZERO) => self.epoll.wait(events, 0u16),
            // epoll_wait counts in milliseconds, so short sleeps go through ppoll.
            Some(sleep) if sleep.as_millis() <= MAX_SLEEP_MS.into() => {
                let mut epoll = [PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN)];
                ppoll(&mut epoll, Some(sleep.into()), None).and_then(|_| self.epoll.wait(events, 0u16))
            }
            _ => self.epoll.wait(events, MAX_SLEEP_MS),
        };
        match ready {
            Err(Errno::EINTR) => Ok(0),
            ready => Ok(ready?),
        }
    }
}
