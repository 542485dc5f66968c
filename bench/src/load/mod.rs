//! The main mode: producers and consumers on one topic.

mod args;
mod checker;
mod clients;
mod consumer;
pub mod drain;
mod payload;
mod producer;
mod resend;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use corelane::client::Cluster;
use serde::Serialize;

use self::args::Acks;
pub use self::args::Args;
use self::clients::{Clients, Roles};
use self::payload::Payload;
use crate::args::{Rate, RunArgs};
use crate::engine::{Measurement, Meter, Outcome, Percentiles, Plan};
use crate::report::{self, Cells, MIB, cell};
use crate::topic::{Mismatch, Topic, with_topic};

const END_OFFSET_POLL: Duration = Duration::from_millis(20);

#[derive(Serialize)]
struct Report {
    rate: Rate,
    acks: Acks,
    mib_per_second: f64,
    #[serde(flatten)]
    measured: Measurement,
    consumed_per_second: Option<f64>,
    end_to_end_latency_us: Option<Percentiles>,
    read_back_mib_per_second: Option<f64>,
    /// Warm-up included.
    records_stored: u64,
    records_checked: u64,
    /// How often all connections were made anew, because a leader changed or one was lost.
    interruptions: u64,
}

impl report::Run for Report {
    fn measured(&self) -> &Measurement {
        &self.measured
    }

    fn cells(&self) -> Cells {
        let acks = if self.acks == Acks::All { "all".to_owned() } else { (self.acks as i16).to_string() };
        let mut cells = vec![
            report::rate_cell(self.rate),
            ("acks".to_owned(), acks),
            cell("records/s", self.measured.per_second, 0),
            cell("MiB/s", self.mib_per_second, 1),
            cell("requests/s", self.measured.requests_per_second, 0),
            cell("consumed records/s", self.consumed_per_second, 0),
            cell("read back MiB/s", self.read_back_mib_per_second, 1),
        ];
        cells.extend(report::latency_cells("ack", self.measured.ack_latency_us));
        cells.extend(report::latency_cells("end-to-end", self.end_to_end_latency_us));
        cells.extend(report::cost_cells(&self.measured, self.rate, "record"));
        cells.push(cell("records stored", self.records_stored as f64, 0));
        cells.push(cell("records checked", self.records_checked as f64, 0));
        cells.push(cell("interruptions", (self.interruptions > 0).then_some(self.interruptions as f64), 0));
        cells
    }
}

pub fn run(args: &Args, run: &RunArgs) -> Result<()> {
    let mut cluster = run.start()?;
    let settings = args.acks.iter().flat_map(|&acks| run.rate.iter().map(move |&rate| (acks, rate)));
    let reports = settings.map(|(acks, rate)| {
        with_topic(&mut cluster, &args.topic, run, |cluster, topic| {
            let payload = Payload::new(fastrand::u64(..), args.record_size as usize, topic.partitions, args.keys);
            let template = producer::template(&topic.name, acks as i16, run.timeout_ms())?;
            let first_offsets = topic.end_offsets(cluster)?;
            Load { args, run, acks, rate, topic, payload, template, first_offsets }.measure(cluster)
        })
    });
    report::print_runs(run, reports)
}

/// One run, at one rate and acknowledgement level.
struct Load<'a> {
    args: &'a Args,
    run: &'a RunArgs,
    acks: Acks,
    rate: Rate,
    topic: &'a Topic,
    payload: Payload,
    template: Vec<u8>,
    first_offsets: Vec<i64>,
}

impl Load<'_> {
    fn measure(&self, cluster: &mut Cluster) -> Result<Report> {
        let mut clients = Clients::connect(self, cluster)?;
        let tailing = self.args.consumers > 0 && !self.args.read_back;
        let caught_up = |meter: &Meter| meter.counts.consumed >= meter.counts.sent;

        let mut meter = Meter::start(Plan::new(self.run, "records", self.args.max_records()), 0)?;
        let roles = if tailing { Roles::Both } else { Roles::Produce };
        let is_finished = |meter: &Meter| meter.is_drained() && (!tailing || caught_up(meter));
        let outcome = clients.drive(cluster, roles, &mut meter, is_finished)?;
        // Consumers that wait in vain are no failure yet: the checks below say what is missing.
        let answered = outcome == Outcome::Finished || meter.is_drained();
        ensure!(answered, "the broker took no record for {:?}", self.run.timeout);
        let measured = meter.measurement();

        let produced = clients.produced();
        self.check_stored(cluster, &produced)?;
        let mib = |records: f64| records * self.args.record_size as f64 / MIB;
        let mut read_back_mib_per_second = None;
        if self.args.read_back {
            let started = Instant::now();
            meter.resume();
            clients.drive(cluster, Roles::Consume, &mut meter, caught_up)?;
            read_back_mib_per_second = Some(mib(meter.counts.consumed as f64) / started.elapsed().as_secs_f64());
        }
        for checker in clients.checkers() {
            checker.finish(&produced[checker.partition() as usize])?;
        }

        let report = Report {
            rate: self.rate,
            acks: self.acks,
            mib_per_second: mib(measured.per_second),
            consumed_per_second: tailing.then_some(measured.consumed_per_second),
            measured,
            end_to_end_latency_us: meter.end_to_end.percentiles().filter(|_| tailing),
            read_back_mib_per_second,
            records_stored: meter.counts.sent,
            records_checked: meter.counts.consumed,
            interruptions: clients.interruptions,
        };
        drop(meter);
        if Some(report.records_stored) == self.args.max_records() && !self.run.quiet {
            eprintln!("corelane-bench: --max-bytes ended the run after {:.1} s of measuring", report.measured.seconds);
        }
        report::warn_of_limits(&report.measured, self.rate);
        Ok(report)
    }

    /// Each partition must have grown by what was sent to it. Below `acks=all` its end may take a while to get there.
    fn check_stored(&self, cluster: &mut Cluster, produced: &[Vec<u64>]) -> Result<()> {
        let started = Instant::now();
        loop {
            let ends = self.topic.end_offsets(cluster)?;
            let growth = ends.iter().zip(&self.first_offsets).map(|(end, first)| end - first);
            let sent = produced.iter().map(|by_producer| by_producer.iter().sum::<u64>() as i64);
            let Some((partition, (stored, sent))) = growth.zip(sent).enumerate().find(|(_, (a, b))| a != b) else {
                return Ok(());
            };
            if stored > sent || started.elapsed() > self.run.timeout {
                Err(Mismatch(format!("partition {partition} was sent {sent} records and grew by {stored}")))?;
            }
            std::thread::sleep(END_OFFSET_POLL);
        }
    }
}
