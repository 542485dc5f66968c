//! Small transactions, one after the other from each producer. Each step waits for the last, so each producer has a
//! thread and blocks.

mod producer;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use corelane::client::Cluster;
use serde::Serialize;

use crate::args::{Rate, RunArgs};
use crate::engine::{Measurement, Meter, Nanos, Percentiles, Plan, Schedule, nanos};
use crate::report::{self, Cells, cell};
use crate::topic::{Mismatch, Topic, TopicArgs, with_topic};
use producer::Producer;

const VALUE: [u8; 100] = [b'x'; 100];
/// How long after the end a producer may begin transactions that were due before it.
const GRACE: Nanos = 1_000_000_000;
/// How often results are collected.
const TICK: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Producers, with the transactional ids TOPIC-0, TOPIC-1 and so on
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=1000))]
    producers: u32,
    /// Partitions that get a record of 100 bytes in each transaction; at most all
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    partitions_per_transaction: u32,
    #[command(flatten)]
    topic: TopicArgs,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Serialize)]
struct Report {
    rate: Rate,
    producers: u32,
    /// Its `ack_latency_us` is that of EndTxn alone.
    #[serde(flatten)]
    measured: Measurement,
    transaction_latency_us: Option<Percentiles>,
    transactions_checked: u64,
}

impl report::Run for Report {
    fn measured(&self) -> &Measurement {
        &self.measured
    }

    fn cells(&self) -> Cells {
        let mut cells = vec![report::rate_cell(self.rate), cell("commits/s", self.measured.per_second, 0)];
        cells.extend(report::latency_cells("commit", self.measured.ack_latency_us));
        cells.extend(report::latency_cells("transaction", self.transaction_latency_us));
        cells.extend(report::cost_cells(&self.measured, self.rate, "commit"));
        cells.push(cell("transactions checked", self.transactions_checked as f64, 0));
        cells
    }
}

enum Event {
    Committed { partitions: Vec<i32>, commit: Nanos, whole: Nanos },
    Unsent(u64),
}

/// What the producers of a run share.
struct Load<'a> {
    args: &'a Args,
    topic: &'a Topic,
    rate: Rate,
    origin: Instant,
    failed: AtomicBool,
    events: mpsc::Sender<Event>,
}

impl Load<'_> {
    fn now(&self) -> Nanos {
        nanos(self.origin.elapsed())
    }

    fn drive(&self, mut producer: Producer, number: u32) -> Result<()> {
        let (run, producers) = (&self.args.run, f64::from(self.args.producers));
        let end = nanos(run.warmup + run.duration);
        let schedule = self.rate.0.map(|rate| Schedule::new(rate as f64 / producers, f64::from(number) / producers));
        let width = self.args.partitions_per_transaction.min(self.topic.partitions) as usize;
        let mut turns = (0..self.topic.partitions as i32).cycle().skip(number as usize * width);
        for done in 0.. {
            let due = schedule.map_or_else(|| self.now(), |schedule| schedule.due(done));
            if due >= end || self.now() >= end + GRACE || self.failed.load(Ordering::Relaxed) {
                let unsent = schedule.map_or(0, |schedule| schedule.due_by(end - 1).saturating_sub(done));
                self.events.send(Event::Unsent(unsent))?;
                break;
            }
            std::thread::sleep(Duration::from_nanos(due.saturating_sub(self.now())).saturating_sub(run.spin));
            while self.now() < due {
                std::thread::yield_now();
            }
            let partitions: Vec<i32> = turns.by_ref().take(width).collect();
            producer.write(&self.topic.name, &partitions, &VALUE)?;
            let written = self.now();
            producer.commit()?;
            let now = self.now();
            self.events.send(Event::Committed { partitions, commit: now - written, whole: now - due })?;
        }
        Ok(())
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut cluster = args.run.start()?;
    let once =
        |&rate| with_topic(&mut cluster, &args.topic, &args.run, |cluster, topic| measure(cluster, topic, args, rate));
    report::print_runs(&args.run, args.run.rate.iter().map(once))
}

fn measure(cluster: &mut Cluster, topic: &Topic, args: &Args, rate: Rate) -> Result<Report> {
    let start = |number| {
        let own = Cluster::connect(&args.run.brokers, cluster.options().clone())?;
        Producer::start(own, format!("{}-{number}", topic.name.as_str()), args.run.timeout_ms())
    };
    let producers: Vec<Producer> = (0..args.producers).map(start).collect::<Result<_>>()?;
    let mut expected = topic.end_offsets(cluster)?;
    let mut meter = Meter::start(Plan::new(&args.run, "commits", None), 0)?;
    let (events, results) = mpsc::channel();
    let load = &Load { args, topic, rate, origin: Instant::now(), failed: AtomicBool::new(false), events };
    let fail = |_: &anyhow::Error| load.failed.store(true, Ordering::Relaxed);
    std::thread::scope(|scope| {
        let spawn = |(producer, number)| scope.spawn(move || load.drive(producer, number).inspect_err(fail));
        let threads: Vec<_> = producers.into_iter().zip(0..).map(spawn).collect();
        loop {
            let is_over = threads.iter().all(|thread| thread.is_finished());
            results.try_iter().for_each(|event| note(event, &mut meter, &mut expected));
            meter.tick().inspect_err(fail)?;
            if is_over && (meter.is_drained() || load.failed.load(Ordering::Relaxed)) {
                return threads.into_iter().try_for_each(|thread| thread.join().expect("a producer does not panic"));
            }
            std::thread::sleep(TICK);
        }
    })?;
    let (measured, transaction_latency_us) = (meter.measurement(), meter.end_to_end.percentiles());
    let transactions_checked = meter.counts.acknowledged;
    drop(meter);
    await_markers(cluster, topic, &expected, args.run.timeout)?;
    report::warn_of_limits(&measured, rate);
    Ok(Report { rate, producers: args.producers, measured, transaction_latency_us, transactions_checked })
}

fn note(event: Event, meter: &mut Meter, expected: &mut [i64]) {
    match event {
        Event::Committed { partitions, commit, whole } => {
            // A record and a marker.
            partitions.into_iter().for_each(|partition| expected[partition as usize] += 2);
            meter.ack.record(commit, 1);
            meter.end_to_end.record(whole, 1);
            meter.counts.acknowledged += 1;
            meter.counts.requests += 1;
        }
        Event::Unsent(count) => meter.counts.unsent += count,
    }
}

/// Markers follow the answer to a commit. They may be repeated, so a partition can end later than expected.
fn await_markers(cluster: &mut Cluster, topic: &Topic, expected: &[i64], timeout: Duration) -> Result<()> {
    let began = Instant::now();
    loop {
        let stable = topic.stable_offsets(cluster)?;
        let Some(behind) = stable.iter().zip(expected).position(|(stable, expected)| stable < expected) else {
            return Ok(());
        };
        let (found, wanted) = (stable[behind], expected[behind]);
        ensure!(
            began.elapsed() < timeout,
            Mismatch(format!("partition {behind} is stable up to offset {found}, and its commits reach {wanted}"))
        );
        std::thread::sleep(TICK);
    }
}
