//! Reads what a topic already holds, as fast as the broker serves it.

use anyhow::{Result, ensure};
use corelane::client::Cluster;
use kafka_protocol::messages::TopicName;
use serde::Serialize;

use super::checker::Checker;
use super::consumer::Consumer;
use crate::args::{Rate, RunArgs};
use crate::engine::{self, Actor, Measurement, Meter, Outcome, Plan};
use crate::report::{self, Cells, MIB, cell};
use crate::topic::Topic;

#[derive(clap::Args)]
#[command(mut_arg("duration", |arg| arg.default_value("1h").help("Stop after this long, even if records are left")))]
#[command(mut_arg("rate", |arg| arg.hide(true)), mut_arg("warmup", |arg| arg.default_value("0s").hide(true)))]
#[group(skip)]
pub struct Args {
    /// The topic to read, from its earliest offsets
    #[arg(long)]
    topic: String,
    /// Consumers, which share out the partitions
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    consumers: u32,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Serialize)]
struct Report {
    /// Of whole batches, as they are stored.
    mib_per_second: f64,
    records_read: u64,
    records_left: u64,
    #[serde(flatten)]
    measured: Measurement,
}

impl report::Run for Report {
    fn measured(&self) -> &Measurement {
        &self.measured
    }

    fn cells(&self) -> Cells {
        let mut cells = vec![
            cell("records/s", self.measured.per_second, 0),
            cell("MiB/s", self.mib_per_second, 1),
            cell("records read", self.records_read as f64, 0),
            cell("records left", self.records_left as f64, 0),
        ];
        cells.extend(report::cost_cells(&self.measured, Rate(None), "record"));
        cells
    }
}

pub fn run(args: &Args) -> Result<()> {
    let at_once = args.run.rate == [Rate(None)] && args.run.warmup.is_zero();
    ensure!(at_once, "drain reads at full speed from the start, so it takes neither --rate nor --warmup");
    let mut cluster = args.run.start()?;
    report::print_runs(&args.run, std::iter::once_with(|| measure(&mut cluster, args)))
}

fn measure(cluster: &mut Cluster, args: &Args) -> Result<Report> {
    let partitions = cluster.topic(&args.topic)?.leaders.len() as u32;
    let topic = Topic { name: TopicName(args.topic.clone().into()), partitions };
    let starts = topic.start_offsets(cluster)?;
    let held = (topic.end_offsets(cluster)?.iter().sum::<i64>() - starts.iter().sum::<i64>()) as u64;
    ensure!(held > 0, "topic {:?} holds no records", args.topic);

    let mut consumers = Vec::new();
    for (node, led) in topic.led_by(cluster)? {
        for share in led.chunks(led.len().div_ceil(args.consumers as usize)) {
            let checkers = share.iter().map(|&index| Checker::new(index, starts[index as usize], 0)).collect();
            consumers.push(Consumer::new(args.run.connect(cluster, node)?, topic.name.clone(), None, checkers)?);
        }
    }
    let mut meter = Meter::start(Plan::new(&args.run, "records", Some(held)), 0)?;
    // The records were sent long ago. Reading one is what completes it here.
    meter.counts.sent = held;
    let actors = consumers.iter_mut().map(|consumer| consumer as &mut dyn Actor).collect();
    let outcome = engine::drive(actors, &mut meter, args.run.spin, Meter::is_drained)?;
    ensure!(outcome == Outcome::Finished, "the broker served no record for {:?}", args.run.timeout);

    let (measured, records_read) = (meter.measurement(), meter.counts.acknowledged);
    drop(meter);
    report::warn_of_limits(&measured, Rate(None));
    let bytes: u64 = consumers.iter().map(|consumer| consumer.skimmed_bytes).sum();
    let mib_per_second = bytes as f64 / MIB / measured.seconds;
    Ok(Report { mib_per_second, records_read, records_left: held.saturating_sub(records_read), measured })
}
