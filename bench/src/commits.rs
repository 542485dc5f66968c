//! Offset commits for many groups, each checked afterwards against what the coordinator serves.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bytes::Bytes;
use corelane::client::{Cluster, check, codec};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};
use serde::Serialize;

use crate::args::{Rate, RunArgs};
use crate::engine::{self, Actor, Batching, CLIENT_ID, Link, Measurement, Meter, Nanos, Outcome, Plan};
use crate::engine::{Requests, Schedule, Sender};
use crate::report::{self, Cells, cell};
use crate::topic::{Mismatch, Topic, TopicArgs, with_topic};

/// The last versions that name topics, and a single group.
const COMMIT_VERSION: i16 = 9;
const FETCH_VERSION: i16 = 7;

#[derive(clap::Args)]
#[command(mut_arg("partitions", |arg| arg.default_value("1").help("Partitions of the topic; a commit covers them all")))]
#[group(skip)]
pub struct Args {
    /// Consumer groups, named TOPIC-0, TOPIC-1 and so on
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    groups: u32,
    /// Connections to each coordinator, over which its groups are spread
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    connections: u32,
    /// Commits that each connection may have unanswered, and at most one for each of its groups
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    in_flight: u32,
    /// Commit exactly this many times for each group, then stop; with --topic, this fills a broker with offsets
    #[arg(long, conflicts_with_all = ["warmup", "duration"], value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    #[command(flatten)]
    topic: TopicArgs,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Serialize)]
struct Report {
    rate: Rate,
    groups: u32,
    #[serde(flatten)]
    measured: Measurement,
}

impl report::Run for Report {
    fn measured(&self) -> &Measurement {
        &self.measured
    }

    fn cells(&self) -> Cells {
        let mut cells = vec![report::rate_cell(self.rate), cell("commits/s", self.measured.per_second, 0)];
        cells.extend(report::latency_cells("commit", self.measured.ack_latency_us));
        cells.extend(report::cost_cells(&self.measured, self.rate, "commit"));
        cells.push(cell("groups checked", f64::from(self.groups), 0));
        cells
    }
}

/// Commits for one connection's groups in turn. A group's nth commit stores offset n.
struct Committer {
    groups: Vec<GroupId>,
    request: OffsetCommitRequest,
    version: i16,
    sent: u64,
    quota: Option<u64>,
}

impl Committer {
    fn last_offset(&self, group_index: usize) -> i64 {
        self.sent.saturating_sub(group_index as u64).div_ceil(self.groups.len() as u64) as i64
    }
}

impl Requests for Committer {
    fn remaining(&self) -> u64 {
        self.quota.map_or(u64::MAX, |quota| quota - self.sent)
    }

    fn write(&mut self, out: &mut Vec<u8>, correlation_id: i32, _: u64, _: impl Fn(u64) -> Nanos) -> Result<()> {
        let group_index = (self.sent % self.groups.len() as u64) as usize;
        self.sent += 1;
        let offset = self.last_offset(group_index);
        self.request.group_id = self.groups[group_index].clone();
        self.request.topics[0].partitions.iter_mut().for_each(|partition| partition.committed_offset = offset);
        codec::encode_request(out, &self.request, self.version, correlation_id, &CLIENT_ID)
    }

    fn check(&mut self, response: Bytes, correlation_id: i32, _: u64) -> Result<()> {
        let response = codec::decode_response::<OffsetCommitRequest>(response, self.version, correlation_id)?;
        let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        Ok(answers.try_for_each(|answer| check(answer.error_code, || "cannot commit an offset".to_owned()))?)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut cluster = args.run.start()?;
    let once =
        |&rate| with_topic(&mut cluster, &args.topic, &args.run, |cluster, topic| measure(cluster, topic, args, rate));
    report::print_runs(&args.run, args.run.rate.iter().map(once))
}

fn measure(cluster: &mut Cluster, topic: &Topic, args: &Args, rate: Rate) -> Result<Report> {
    let mut senders = connect(cluster, topic, args, rate)?;
    let mut plan = Plan::new(&args.run, "commits", None);
    if let Some(rounds) = args.rounds {
        plan = plan.counted(u64::from(rounds) * u64::from(args.groups));
    }
    let mut meter = Meter::start(plan, senders.len())?;
    let actors = senders.iter_mut().map(|sender| sender as &mut dyn Actor).collect();
    let outcome = engine::drive(actors, &mut meter, args.run.spin, Meter::is_drained)?;
    ensure!(outcome == Outcome::Finished, "the broker answered no commit for {:?}", args.run.timeout);
    let measured = meter.measurement();
    drop(meter);

    let mut groups = 0;
    for committer in senders.iter().map(|sender| &sender.requests) {
        for (index, group) in committer.groups.iter().enumerate().take(committer.sent as usize) {
            let (sent, served) = (committer.last_offset(index), committed(cluster, group, topic, topic.partitions)?);
            if served != vec![sent; topic.partitions as usize] {
                let served = served.iter().find(|offset| **offset != sent).map_or("too few".into(), i64::to_string);
                Err(Mismatch(format!("group {} committed offset {sent} and is served {served}", group.as_str())))?;
            }
            groups += 1;
        }
    }
    report::warn_of_limits(&measured, rate);
    Ok(Report { rate, groups, measured })
}

fn connect(cluster: &mut Cluster, topic: &Topic, args: &Args, rate: Rate) -> Result<Vec<Sender<Committer>>> {
    let mut coordinated = BTreeMap::<i32, Vec<GroupId>>::new();
    for number in 0..args.groups {
        let group = GroupId(format!("{}-{number}", topic.name.as_str()).into());
        // A coordinator that serves a group's offsets has finished loading them, and will take commits.
        committed(cluster, &group, topic, 1)?;
        coordinated.entry(cluster.coordinator_id(&group)?).or_default().push(group);
    }
    let partitions =
        (0..topic.partitions as i32).map(|n| OffsetCommitRequestPartition::default().with_partition_index(n));
    let offsets =
        OffsetCommitRequestTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect());
    let request = OffsetCommitRequest::default().with_topics(vec![offsets]);

    let mut senders = Vec::new();
    let mut placed = 0;
    for (node, all) in coordinated {
        let connections = all.len().min(args.connections as usize);
        for first in 0..connections {
            let groups: Vec<GroupId> = all[first..].iter().step_by(connections).cloned().collect();
            let share = |groups: usize| groups as f64 / f64::from(args.groups);
            let schedule = rate.0.map(|rate| Schedule::new(rate as f64 * share(groups.len()), share(placed)));
            placed += groups.len();
            let in_flight = groups.len().min(args.in_flight as usize);
            let batching = Batching { units_per_request: 1, linger: 0, in_flight, answered: true };
            let connection = args.run.connect(cluster, node)?;
            let committer = Committer {
                version: connection.version_up_to::<OffsetCommitRequest>(COMMIT_VERSION)?,
                quota: args.rounds.map(|rounds| u64::from(rounds) * groups.len() as u64),
                request: request.clone(),
                groups,
                sent: 0,
            };
            senders.push(Sender::new(Link::new(connection)?, committer, batching, schedule));
        }
    }
    Ok(senders)
}

/// A group's offsets for the first `partitions` partitions.
fn committed(cluster: &mut Cluster, group: &GroupId, topic: &Topic, partitions: u32) -> Result<Vec<i64>> {
    let wanted = OffsetFetchRequestTopic::default().with_name(topic.name.clone());
    let wanted = wanted.with_partition_indexes((0..partitions as i32).collect());
    let request = OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(Some(vec![wanted]));
    Ok(cluster.retry(|cluster| {
        let response = cluster.coordinator(group)?.call_up_to(&request, FETCH_VERSION)?;
        let action = || format!("cannot read the offsets of group {}", group.as_str());
        check(response.error_code, action)?;
        let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        answers.map(|answer| check(answer.error_code, action).map(|()| answer.committed_offset)).collect()
    })?)
}
