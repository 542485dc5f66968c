//! The main mode: producers and consumers on one topic.

mod args;
mod checker;
mod consumer;
mod payload;
mod producer;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use corelane::client::{Cluster, check};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use serde::Serialize;

use self::args::Acks;
pub use self::args::Args;
use self::checker::Checker;
use self::consumer::Consumer;
use self::payload::Payload;
use self::producer::{Identity, Producer};
use crate::args::{Rate, RunArgs};
use crate::engine::{self, Actor, Batching, Link, Measurement, Meter, Outcome, Percentiles, Plan, Schedule, Sender};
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
}

impl report::Run for Report {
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
    report::print_runs(run.json, reports)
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
        let mut producers = self.producers(cluster)?;
        let mut consumers = self.consumers(cluster)?;
        let tailing = !consumers.is_empty() && !self.args.read_back;
        let caught_up = |meter: &Meter| meter.counts.consumed >= meter.counts.sent;

        let mut meter = Meter::start(Plan::new(self.run, "records", self.args.max_records()), producers.len())?;
        let mut actors: Vec<_> = producers.iter_mut().map(|producer| producer as &mut dyn Actor).collect();
        if tailing {
            actors.extend(consumers.iter_mut().map(|consumer| consumer as &mut dyn Actor));
        }
        let is_finished = |meter: &Meter| meter.is_drained() && (!tailing || caught_up(meter));
        let outcome = engine::drive(actors, &mut meter, self.run.spin, is_finished)?;
        // Consumers that wait in vain are no failure yet: the checks below say what is missing.
        let answered = outcome == Outcome::Finished || meter.is_drained();
        ensure!(answered, "the broker took no record for {:?}", self.run.timeout);
        let measured = meter.measurement();

        let produced = self.tally(&producers);
        self.check_stored(cluster, &produced)?;
        let mib = |records: f64| records * self.args.record_size as f64 / MIB;
        let mut read_back_mib_per_second = None;
        if self.args.read_back {
            let started = Instant::now();
            meter.resume();
            let actors = consumers.iter_mut().map(|consumer| consumer as &mut dyn Actor).collect();
            engine::drive(actors, &mut meter, Duration::ZERO, caught_up)?;
            read_back_mib_per_second = Some(mib(meter.counts.consumed as f64) / started.elapsed().as_secs_f64());
        }
        for checker in consumers.iter().flat_map(|consumer| &consumer.checkers) {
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
        };
        drop(meter);
        if Some(report.records_stored) == self.args.max_records() && !self.run.quiet {
            eprintln!("corelane-bench: --max-bytes ended the run after {:.1} s of measuring", report.measured.seconds);
        }
        report::warn_of_limits(&report.measured, self.rate);
        Ok(report)
    }

    fn producers(&self, cluster: &mut Cluster) -> Result<Vec<Sender<Producer<'_>>>> {
        let count = self.args.producers as usize;
        let connections = count * self.topic.led_by.len();
        let mut senders = Vec::new();
        for number in 0..self.args.producers {
            let idempotent = self.args.idempotent.then(|| self.producer_id(cluster)).transpose()?;
            for (&node, partitions) in &self.topic.led_by {
                let producer = Producer {
                    identity: Identity { number, idempotent },
                    payload: &self.payload,
                    template: &self.template,
                    partitions: partitions.iter().map(|&partition| (partition, 0)).collect(),
                    partitions_per_request: u64::from(self.args.partitions_per_request).min(partitions.len() as u64),
                    next_partition: number as usize * partitions.len() / count,
                };
                let batching = Batching {
                    units_per_request: self.args.batch_records() * producer.partitions_per_request,
                    linger: engine::nanos(self.args.linger),
                    in_flight: self.args.in_flight as usize,
                    answered: self.acks != Acks::None,
                };
                let share = partitions.len() as f64 / f64::from(self.topic.partitions) / count as f64;
                let phase = senders.len() as f64 / connections as f64;
                let schedule = self.rate.0.map(|rate| Schedule::new(rate as f64 * share, phase));
                let connection = self.run.connect(cluster, node)?;
                let version = connection.version_up_to::<ProduceRequest>(producer::VERSION)?;
                ensure!(
                    version == producer::VERSION,
                    "the broker at {} serves no Produce version 7",
                    connection.address()
                );
                senders.push(Sender::new(Link::new(connection)?, producer, batching, schedule));
            }
        }
        Ok(senders)
    }

    fn producer_id(&self, cluster: &mut Cluster) -> Result<(i64, i16)> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        Ok(cluster.retry(|cluster| {
            let response = cluster.any()?.call(&request)?;
            check(response.error_code, || "cannot get a producer id".to_owned())?;
            Ok((response.producer_id.0, response.producer_epoch))
        })?)
    }

    fn consumers(&self, cluster: &mut Cluster) -> Result<Vec<Consumer<'_>>> {
        let mut consumers = Vec::new();
        for number in 0..self.args.consumers {
            for (&node, partitions) in &self.topic.led_by {
                let assigned = partitions.iter().filter(|&partition| partition % self.args.consumers == number);
                let checker =
                    |&partition| Checker::new(partition, self.first_offsets[partition as usize], self.args.producers);
                let checkers: Vec<_> = assigned.map(checker).collect();
                if !checkers.is_empty() {
                    let connection = self.run.connect(cluster, node)?;
                    consumers.push(Consumer::new(connection, self.topic.name.clone(), &self.payload, checkers)?);
                }
            }
        }
        Ok(consumers)
    }

    /// The records sent, by partition and then by producer.
    fn tally(&self, senders: &[Sender<Producer<'_>>]) -> Vec<Vec<u64>> {
        let mut produced = vec![vec![0; self.args.producers as usize]; self.topic.partitions as usize];
        for producer in senders.iter().map(|sender| &sender.requests) {
            for &(partition, sent) in &producer.partitions {
                produced[partition as usize][producer.identity.number as usize] = sent;
            }
        }
        produced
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
