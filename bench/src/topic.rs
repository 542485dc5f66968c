//! The topic that a run uses: making it, asking for its end offsets, and removing it.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use corelane::client::{self, Cluster, check};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use crate::args::RunArgs;

const LATEST_OFFSET: i64 = -1;
const EARLIEST_OFFSET: i64 = -2;
const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;
/// The last version that takes a plain list of names.
const DELETE_BY_NAME: i16 = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "Topic")]
pub struct TopicArgs {
    /// Use this topic, create it if it is missing, and keep it [default: a new topic for each run, deleted after it]
    #[arg(long)]
    topic: Option<String>,
    /// Partitions of the topic
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub partitions: u32,
    /// Replicas of a topic that is created [default: the broker's]
    #[arg(long, value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting for a topic that is created, such as flush.messages=1; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    topic_config: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

pub struct Topic {
    pub name: TopicName,
    pub partitions: u32,
}

/// Runs `work` on the topic that the options ask for, and afterwards deletes it if it was made for this run alone.
pub fn with_topic<T>(
    cluster: &mut Cluster,
    args: &TopicArgs,
    run: &RunArgs,
    work: impl FnOnce(&mut Cluster, &Topic) -> Result<T>,
) -> Result<T> {
    let name = args.topic.clone().unwrap_or_else(|| format!("corelane-bench-{:012x}", fastrand::u64(..1 << 48)));
    let name = TopicName(StrBytes::from_string(name));
    let created = create(cluster, &name, args, run)?;
    let outcome = describe(cluster, &name, args.partitions).and_then(|topic| work(cluster, &topic));
    if created && args.topic.is_none() {
        if outcome.as_ref().is_err_and(|error| error.is::<Mismatch>()) {
            eprintln!("corelane-bench: topic {} is kept as evidence", name.as_str());
        } else if let Err(error) = delete(cluster, &name, run) {
            eprintln!("corelane-bench: topic {} is left behind: {error}", name.as_str());
        }
    }
    outcome
}

/// The broker gave back something other than what it had acknowledged.
#[derive(Debug, PartialEq, Eq)]
pub struct Mismatch(pub String);

impl std::fmt::Display for Mismatch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "CHECK FAILED: {}", self.0)
    }
}

impl std::error::Error for Mismatch {}

/// Says whether the topic is new.
fn create(cluster: &mut Cluster, name: &TopicName, args: &TopicArgs, run: &RunArgs) -> Result<bool> {
    let config = |(key, value): &(String, String)| {
        CreatableTopicConfig::default().with_name(key.clone().into()).with_value(Some(value.clone().into()))
    };
    let topic = CreatableTopic::default()
        .with_name(name.clone())
        .with_num_partitions(args.partitions as i32)
        .with_replication_factor(args.replication_factor.unwrap_or(-1))
        .with_configs(args.topic_config.iter().map(config).collect());
    let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(run.timeout_ms());
    let Some(result) = cluster.any()?.call(&request)?.topics.pop() else {
        bail!("the broker's answer to CreateTopics names no topic");
    };
    if result.error_code == ResponseError::TopicAlreadyExists.code() {
        if !args.topic_config.is_empty() || args.replication_factor.is_some() {
            eprintln!("corelane-bench: topic {:?} exists, and keeps its own settings and replicas", name.as_str());
        }
        return Ok(false);
    }
    if let Err(error) = check(result.error_code, || format!("cannot create topic {:?}", name.as_str())) {
        bail!("{error} ({})", result.error_message.unwrap_or_default().escape_debug());
    }
    Ok(true)
}

fn describe(cluster: &mut Cluster, name: &TopicName, partitions: u32) -> Result<Topic> {
    let found = cluster.await_topic(name, false)?.leaders.len();
    ensure!(
        found == partitions as usize,
        "topic {:?} has {found} partitions: pass --partitions {found}",
        name.as_str()
    );
    Ok(Topic { name: name.clone(), partitions })
}

fn delete(cluster: &mut Cluster, name: &TopicName, run: &RunArgs) -> client::Result<()> {
    let request = DeleteTopicsRequest::default().with_topic_names(vec![name.clone()]).with_timeout_ms(run.timeout_ms());
    let results = cluster.any()?.call_up_to(&request, DELETE_BY_NAME)?.responses;
    results.iter().try_for_each(|result| check(result.error_code, || "cannot delete it".to_owned()))
}

impl Topic {
    /// The partitions that each node leads now. Waits until all have a leader.
    pub fn led_by(&self, cluster: &mut Cluster) -> client::Result<BTreeMap<i32, Vec<u32>>> {
        let mut led_by = BTreeMap::<_, Vec<_>>::new();
        let leaders = cluster.await_topic(&self.name, false)?.leaders;
        for (partition, leader) in (0..self.partitions).zip(leaders.into_iter().flatten()) {
            led_by.entry(leader).or_default().push(partition);
        }
        Ok(led_by)
    }

    pub fn start_offsets(&self, cluster: &mut Cluster) -> Result<Vec<i64>> {
        self.offsets(cluster, EARLIEST_OFFSET, READ_UNCOMMITTED)
    }

    /// Each partition's high watermark. Waits for leaders that have not yet opened their partitions.
    pub fn end_offsets(&self, cluster: &mut Cluster) -> Result<Vec<i64>> {
        self.offsets(cluster, LATEST_OFFSET, READ_UNCOMMITTED)
    }

    /// Where each partition ends for a consumer that reads only what is committed.
    pub fn stable_offsets(&self, cluster: &mut Cluster) -> Result<Vec<i64>> {
        self.offsets(cluster, LATEST_OFFSET, READ_COMMITTED)
    }

    fn offsets(&self, cluster: &mut Cluster, which: i64, isolation: i8) -> Result<Vec<i64>> {
        let mut offsets = vec![None; self.partitions as usize];
        cluster.retry(|cluster| {
            for (node, partitions) in self.led_by(cluster)? {
                let wanted = |&index: &u32| {
                    ListOffsetsPartition::default().with_partition_index(index as i32).with_timestamp(which)
                };
                let topic = ListOffsetsTopic::default().with_name(self.name.clone());
                let topics = vec![topic.with_partitions(partitions.iter().map(wanted).collect())];
                let request = ListOffsetsRequest::default()
                    .with_replica_id((-1).into())
                    .with_isolation_level(isolation)
                    .with_topics(topics);
                for answer in cluster.node(node)?.call(&request)?.topics.iter().flat_map(|topic| &topic.partitions) {
                    check(answer.error_code, || {
                        format!("cannot list the offsets of partition {}", answer.partition_index)
                    })?;
                    if let Some(offset) = offsets.get_mut(answer.partition_index as usize) {
                        *offset = Some(answer.offset);
                    }
                }
            }
            Ok(())
        })?;
        let offsets: Option<Vec<i64>> = offsets.into_iter().collect();
        offsets.ok_or_else(|| anyhow::anyhow!("the broker's answer to ListOffsets leaves out a partition"))
    }
}
