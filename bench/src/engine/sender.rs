//! Paces, batches and pipelines the requests of one connection, and times their answers.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::{Actor, Link, Meter, Nanos, Schedule};

/// Small requests share one write. Large ones leave one by one, while they are still in the CPU's cache.
const WRITE_BYTES: usize = 64 << 10;
/// How long after the end a sender may work on units that were due before it.
const GRACE: Nanos = 1_000_000_000;
/// A backlog that was never sent enters the histogram in at most this many steps.
const BACKLOG_STEPS: u64 = 1000;

/// The contents of one connection's requests.
pub trait Requests {
    /// How many more units this connection has to send, if that is fewer than the run allows.
    fn remaining(&self) -> u64 {
        u64::MAX
    }

    /// Appends a frame that carries `units` units, of which the nth was due at `due(n)`.
    fn write(&mut self, out: &mut Vec<u8>, correlation_id: i32, units: u64, due: impl Fn(u64) -> Nanos) -> Result<()>;

    /// Fails unless the response accepts all `units` of its request.
    fn check(&mut self, response: Bytes, correlation_id: i32, units: u64) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct Batching {
    pub units_per_request: u64,
    /// How long a unit waits for its request to fill up.
    pub linger: Nanos,
    pub in_flight: usize,
    /// False for `acks=0`.
    pub answered: bool,
}

#[derive(Clone, Copy)]
struct Flight {
    correlation_id: i32,
    first_unit: u64,
    units: u64,
    sent_at: Nanos,
}

enum Next {
    Send(u64),
    WaitUntil(Nanos),
    Stop,
}

pub struct Sender<R> {
    pub requests: R,
    link: Link,
    batching: Batching,
    /// `None` at full speed, where a unit is due when there is room for it.
    schedule: Option<Schedule>,
    flights: VecDeque<Flight>,
    next_unit: u64,
    next_correlation_id: i32,
    stopped: bool,
    finished: bool,
}

impl<R: Requests> Sender<R> {
    pub fn new(link: Link, requests: R, batching: Batching, schedule: Option<Schedule>) -> Self {
        let flights = VecDeque::new();
        Self {
            requests,
            link,
            batching,
            schedule,
            flights,
            next_unit: 0,
            next_correlation_id: 0,
            stopped: false,
            finished: false,
        }
    }

    /// For each request that has no answer or was refused, oldest first, when each of its units was due.
    pub fn unacknowledged(&self) -> Vec<Vec<Nanos>> {
        let dues = |flight: &Flight| {
            let units = flight.first_unit..flight.first_unit + flight.units;
            units.map(|unit| self.schedule.map_or(flight.sent_at, |schedule| schedule.due(unit))).collect()
        };
        self.flights.iter().map(dues).collect()
    }

    /// Leaves out the units that were due by `time`, for a sender that takes over from others then.
    pub fn skip_to(&mut self, time: Nanos) {
        self.next_unit = self.schedule.map_or(0, |schedule| schedule.due_by(time));
    }

    fn allowance(&self, meter: &Meter) -> u64 {
        meter.allowance().min(self.requests.remaining())
    }

    fn next(&self, now: Nanos, meter: &Meter) -> Next {
        let full = self.batching.units_per_request.min(self.allowance(meter));
        if full == 0 {
            return Next::Stop;
        }
        let Some(schedule) = self.schedule else {
            return if now < meter.end() { Next::Send(full) } else { Next::Stop };
        };
        let oldest = schedule.due(self.next_unit);
        if oldest >= meter.end() || now >= meter.end() + GRACE {
            return Next::Stop;
        }
        let leaves = (oldest + self.batching.linger).min(schedule.due(self.next_unit + full - 1)).min(meter.end());
        if now < leaves {
            return Next::WaitUntil(leaves);
        }
        Next::Send(full.min(schedule.due_by(now.min(meter.end() - 1)) - self.next_unit))
    }

    fn send_due(&mut self, meter: &mut Meter) -> Result<Option<Nanos>> {
        // An outbox that the socket would not take ends the turn: the next begins when there is room.
        let mut has_room = self.link.flush()?;
        let mut timer = None;
        while has_room && !self.stopped && timer.is_none() && self.flights.len() < self.batching.in_flight {
            let now = meter.now();
            match self.next(now, meter) {
                Next::Send(units) => self.write(units, now, meter)?,
                Next::WaitUntil(at) => timer = Some(at),
                Next::Stop => self.stop(now, meter),
            }
            if self.link.outbox.len() >= WRITE_BYTES {
                has_room = self.link.flush()?;
            }
        }
        if has_room {
            self.link.flush()?;
        }
        Ok(timer)
    }

    fn write(&mut self, units: u64, now: Nanos, meter: &mut Meter) -> Result<()> {
        let flight =
            Flight { correlation_id: self.next_correlation_id, first_unit: self.next_unit, units, sent_at: now };
        let due = |nth| self.schedule.map_or(now, |schedule| schedule.due(flight.first_unit + nth));
        self.requests.write(&mut self.link.outbox, flight.correlation_id, units, due)?;
        self.flights.push_back(flight);
        self.next_correlation_id = self.next_correlation_id.checked_add(1).unwrap_or(0);
        self.next_unit += units;
        meter.counts.sent += units;
        Ok(())
    }

    /// Units that were due and never left count with the time they have waited, so that a stall at the end shows.
    fn stop(&mut self, now: Nanos, meter: &mut Meter) {
        self.stopped = true;
        let Some(schedule) = self.schedule else { return };
        let due = schedule.due_by(now.min(meter.end() - 1)).max(self.next_unit);
        let step = (due - self.next_unit).div_ceil(BACKLOG_STEPS).max(1);
        if self.allowance(meter) > 0 {
            meter.counts.unsent += due - self.next_unit;
            for unit in (self.next_unit..due).step_by(step as usize) {
                meter.ack.record(now - schedule.due(unit), step.min(due - unit));
            }
        }
    }

    fn receive(&mut self, meter: &mut Meter) -> Result<()> {
        let now = meter.now();
        while let Some(response) = self.link.next_response()? {
            let flight = self.flights.front().copied().filter(|_| self.batching.answered);
            let flight = flight.context("the broker sent a response that no request asked for")?;
            self.requests.check(response, flight.correlation_id, flight.units)?;
            self.flights.pop_front();
            match self.schedule {
                None => meter.ack.record(now - flight.sent_at, flight.units),
                Some(schedule) => {
                    for unit in flight.first_unit..flight.first_unit + flight.units {
                        meter.ack.record(now - schedule.due(unit), 1);
                    }
                }
            }
            complete(&flight, meter);
        }
        Ok(())
    }
}

fn complete(flight: &Flight, meter: &mut Meter) {
    meter.counts.acknowledged += flight.units;
    meter.counts.requests += 1;
}

impl<R: Requests> Actor for Sender<R> {
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    fn step(&mut self, meter: &mut Meter) -> Result<Option<Nanos>> {
        self.receive(meter)?;
        let mut timer = self.send_due(meter)?;
        if !self.batching.answered && !self.link.has_unsent() {
            self.flights.drain(..).for_each(|flight| complete(&flight, meter));
            // No answer will wake this sender, so it asks for another turn, after the others have had theirs.
            timer = timer.or_else(|| (!self.stopped).then(|| meter.now()));
        }
        if self.stopped && self.flights.is_empty() && !std::mem::replace(&mut self.finished, true) {
            meter.busy_senders -= 1;
        }
        Ok(timer)
    }
}

#[cfg(test)]
mod tests;
