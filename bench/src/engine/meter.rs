//! The clock, the counters and the histograms of one run, and its phases: warm-up, measuring, draining.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::intervals::{INTERVAL, Interval};
use super::{Nanos, Usage, nanos};
use crate::args::{MAX_DURATION, RunArgs};

const PROGRESS_INTERVAL: Nanos = 1_000_000_000;
pub const TIMER_LAG: &str = "timer-lag";

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub warmup: Duration,
    pub duration: Duration,
    pub timeout: Duration,
    /// The run ends early after this many units, and the warm-up after a quarter of them.
    pub max_units: Option<u64>,
    pub broker_pids: Vec<u32>,
    /// What the progress line calls a unit; `None` for no line.
    pub progress: Option<&'static str>,
    pub keeps_intervals: bool,
}

impl Plan {
    pub fn new(args: &RunArgs, units: &'static str, max_units: Option<u64>) -> Self {
        Self {
            warmup: args.warmup,
            duration: args.duration,
            timeout: args.timeout,
            max_units,
            broker_pids: args.broker_pid.clone(),
            progress: (!args.quiet).then_some(units),
            keeps_intervals: args.save.is_some(),
        }
    }

    /// The same plan, measuring exactly `units` from the first, however long they take.
    pub fn counted(self, units: u64) -> Self {
        Self { warmup: Duration::ZERO, duration: MAX_DURATION, max_units: Some(units), ..self }
    }
}

pub struct Latency {
    total: Histogram<u64>,
    /// Since the last interval ended, if intervals are kept.
    latest: Option<Histogram<u64>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    pub samples: u64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub p9999: f64,
    pub max: f64,
}

impl Latency {
    pub fn new(keeps_intervals: bool) -> Self {
        let total = Histogram::new_with_max(nanos(MAX_DURATION), 3).expect("the bounds are valid");
        Self { latest: keeps_intervals.then(|| total.clone()), total }
    }

    pub fn record(&mut self, latency: Nanos, count: u64) {
        self.total.saturating_record_n(latency, count);
        if let Some(latest) = &mut self.latest {
            latest.saturating_record_n(latency, count);
        }
    }

    /// In microseconds; `None` if nothing was recorded.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.total.value_at_quantile(quantile) as f64 / 1e3;
        (!self.total.is_empty()).then(|| Percentiles {
            samples: self.total.len(),
            mean: self.total.mean() / 1e3,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            p9999: at(0.9999),
            max: at(1.0),
        })
    }
}

/// Counts since the run began, in records or commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub sent: u64,
    pub acknowledged: u64,
    pub consumed: u64,
    /// Requests, whatever number of units each carried.
    pub requests: u64,
    /// Due before the end, and never sent because the broker had fallen behind.
    pub unsent: u64,
}

#[derive(Clone, Copy, Default)]
struct Sample {
    at: Nanos,
    counts: Counts,
    own: Usage,
    broker: Usage,
}

/// What happened between the end of the warm-up and the end of the run.
#[derive(Debug, Serialize)]
pub struct Measurement {
    pub seconds: f64,
    pub acknowledged: u64,
    pub per_second: f64,
    pub requests_per_second: f64,
    #[serde(skip)]
    pub consumed_per_second: f64,
    pub unsent: u64,
    pub ack_latency_us: Option<Percentiles>,
    pub timer_lag_us: Option<Percentiles>,
    pub generator_cores: f64,
    pub broker: Option<BrokerUsage>,
    #[serde(skip)]
    pub began: SystemTime,
    #[serde(skip)]
    pub intervals: Vec<Interval>,
}

#[derive(Debug, Serialize)]
pub struct BrokerUsage {
    pub cpu_seconds: f64,
    pub cores: f64,
    pub cpu_us_each: Option<f64>,
    pub peak_memory_mib: f64,
}

pub struct Meter {
    pub counts: Counts,
    /// Senders that have units left to send or answers to wait for.
    pub busy_senders: usize,
    pub ack: Latency,
    pub end_to_end: Latency,
    pub timer_lag: Latency,
    plan: Plan,
    origin: Instant,
    end: Nanos,
    started: Option<Sample>,
    ended: Option<Sample>,
    intervals: Vec<Interval>,
    /// Counted from the end of the warm-up.
    interval_start: Nanos,
    last_progress: (Nanos, u64),
    last_line: Option<(Nanos, Counts)>,
}

impl Meter {
    /// Starts the clock.
    pub fn start(plan: Plan, senders: usize) -> Result<Self> {
        let mut meter = Self {
            counts: Counts::default(),
            busy_senders: senders,
            ack: Latency::new(plan.keeps_intervals),
            end_to_end: Latency::new(plan.keeps_intervals),
            timer_lag: Latency::new(plan.keeps_intervals),
            end: nanos(plan.warmup + plan.duration),
            plan,
            origin: Instant::now(),
            started: None,
            ended: None,
            intervals: Vec::new(),
            interval_start: 0,
            last_progress: (0, 0),
            last_line: None,
        };
        if meter.plan.warmup.is_zero() {
            meter.started = Some(Sample { at: 0, ..meter.sample()? });
            meter.origin = Instant::now();
        }
        Ok(meter)
    }

    pub fn now(&self) -> Nanos {
        nanos(self.origin.elapsed())
    }

    /// No unit is due from this time on.
    pub fn end(&self) -> Nanos {
        self.end
    }

    /// How many more units the plan allows to be sent.
    pub fn allowance(&self) -> u64 {
        self.plan.max_units.map_or(u64::MAX, |max| max - self.counts.sent)
    }

    /// Moves from phase to phase as time and work go by.
    pub fn tick(&mut self) -> Result<()> {
        let now = self.now();
        let max_units = self.plan.max_units.unwrap_or(u64::MAX);
        if self.started.is_none() && (now >= nanos(self.plan.warmup) || self.counts.acknowledged >= max_units / 4) {
            for latency in [&mut self.ack, &mut self.end_to_end, &mut self.timer_lag] {
                latency.total.reset();
                latency.latest.iter_mut().for_each(Histogram::reset);
            }
            self.started = Some(self.sample()?);
            self.end = self.end.min(now + nanos(self.plan.duration));
        }
        if self.ended.is_none() && (now >= self.end || self.counts.acknowledged >= max_units) {
            self.ended = Some(self.sample()?);
        }
        if self.plan.keeps_intervals && self.measured_for(now) >= self.interval_start + INTERVAL {
            self.end_interval(self.measured_for(now));
        }
        let completed = self.counts.acknowledged + self.counts.consumed;
        let waits_for_timer = self.counts.sent == self.counts.acknowledged && self.ended.is_none();
        if completed != self.last_progress.1 || waits_for_timer {
            self.last_progress = (now, completed);
        }
        self.show_progress(now);
        Ok(())
    }

    /// Whether the measured time is over and every request has its answer.
    pub fn is_drained(&self) -> bool {
        self.ended.is_some() && self.busy_senders == 0
    }

    pub fn is_stalled(&self) -> bool {
        self.now() - self.last_progress.0 > nanos(self.plan.timeout)
    }

    /// Starts the timeout afresh, after time spent outside `drive`.
    pub fn resume(&mut self) {
        self.last_progress.0 = self.now();
    }

    pub fn measurement(&self) -> Measurement {
        let (from, to) = (self.started.unwrap_or_default(), self.ended.or(self.started).unwrap_or_default());
        let seconds = (to.at - from.at).max(1) as f64 / 1e9;
        let acknowledged = to.counts.acknowledged - from.counts.acknowledged;
        let cpu_seconds = to.broker.cpu_seconds - from.broker.cpu_seconds;
        let measured_for = self.measured_for(self.now());
        Measurement {
            seconds,
            acknowledged,
            per_second: acknowledged as f64 / seconds,
            requests_per_second: (to.counts.requests - from.counts.requests) as f64 / seconds,
            consumed_per_second: (to.counts.consumed - from.counts.consumed) as f64 / seconds,
            unsent: self.counts.unsent,
            ack_latency_us: self.ack.percentiles(),
            timer_lag_us: self.timer_lag.percentiles(),
            generator_cores: (to.own.cpu_seconds - from.own.cpu_seconds) / seconds,
            broker: (!self.plan.broker_pids.is_empty()).then(|| BrokerUsage {
                cpu_seconds,
                cores: cpu_seconds / seconds,
                cpu_us_each: (acknowledged > 0).then(|| cpu_seconds * 1e6 / acknowledged as f64),
                peak_memory_mib: to.broker.peak_bytes as f64 / f64::from(1 << 20),
            }),
            began: SystemTime::now() - Duration::from_nanos(measured_for),
            intervals: [self.intervals.clone(), self.latest_intervals(measured_for)].concat(),
        }
    }

    fn measured_for(&self, now: Nanos) -> Nanos {
        self.started.map_or(0, |started| now.saturating_sub(started.at))
    }

    fn latest_intervals(&self, end: Nanos) -> Vec<Interval> {
        let tagged = [("ack", &self.ack), ("end-to-end", &self.end_to_end), (TIMER_LAG, &self.timer_lag)];
        let interval =
            |(tag, latency): (_, &Latency)| Interval::of(tag, self.interval_start, end, latency.latest.as_ref()?);
        tagged.into_iter().filter_map(interval).collect()
    }

    fn end_interval(&mut self, end: Nanos) {
        self.intervals.extend(self.latest_intervals(end));
        self.interval_start = end;
        for latency in [&mut self.ack, &mut self.end_to_end, &mut self.timer_lag] {
            latency.latest.iter_mut().for_each(Histogram::reset);
        }
    }

    fn sample(&self) -> Result<Sample> {
        let (at, counts) = (self.now(), self.counts);
        Ok(Sample { at, counts, own: Usage::of(&[std::process::id()])?, broker: Usage::of(&self.plan.broker_pids)? })
    }

    fn show_progress(&mut self, now: Nanos) {
        let (then, before) = self.last_line.unwrap_or_default();
        let Some(units) = self.plan.progress.filter(|_| now >= then + PROGRESS_INTERVAL) else { return };
        self.last_line = Some((now, self.counts));
        let phase = match (self.started, self.ended) {
            (None, _) => "warming up",
            (_, None) => "measuring",
            _ => "finishing",
        };
        let rate = |count: u64| count as f64 * 1e9 / (now - then) as f64;
        let acknowledged = rate(self.counts.acknowledged - before.acknowledged);
        let mut line = format!("{:4} s  {phase:10}  {acknowledged:9.0} {units}/s", now / 1_000_000_000);
        if self.counts.consumed > 0 {
            line += &format!("  {:9.0} consumed/s", rate(self.counts.consumed - before.consumed));
        }
        let mut stderr = std::io::stderr();
        line = if stderr.is_terminal() { format!("\r\x1b[K{line}") } else { line + "\n" };
        // A closed stderr is no reason to end a run.
        let _ = stderr.write_all(line.as_bytes());
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.last_line.is_some() && std::io::stderr().is_terminal() {
            let _ = std::io::stderr().write_all(b"\r\x1b[K");
        }
    }
}
