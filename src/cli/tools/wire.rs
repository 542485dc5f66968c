//! Small conversions between our types and the protocol's.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::anyhow;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{GroupId, TopicName};
use kafka_protocol::protocol::StrBytes;

use crate::client::{self, Cluster, error_name};

/// How long a broker may work on a request; less than the client waits for the answer.
pub const TIMEOUT_MS: i32 = 30_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Partition {
    pub topic: String,
    #[serde(rename = "partition")]
    pub index: i32,
}

impl Partition {
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of topic {:?}", self.index, self.topic)
    }
}

pub type Offsets = BTreeMap<Partition, i64>;

pub fn text(value: &str) -> StrBytes {
    StrBytes::from_string(value.into())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn group_id(name: &str) -> GroupId {
    GroupId(text(name))
}

/// An error with the broker's own words, if it gave any.
pub fn check_message(code: i16, message: Option<&StrBytes>, action: impl FnOnce() -> String) -> anyhow::Result<()> {
    match (ResponseError::try_from_code(code), message.filter(|message| !message.is_empty())) {
        (Some(error), Some(message)) => Err(anyhow!("{}: {message} ({})", action(), error_name(error))),
        _ => Ok(client::check(code, action)?),
    }
}

/// The one entry of an answer to a request about one thing.
pub fn only<T>(entries: Vec<T>) -> anyhow::Result<T> {
    entries.into_iter().next().ok_or_else(|| anyhow!("the broker's answer leaves out what was asked for"))
}

/// The partitions of `topics`: all, or those in `chosen` if there are any.
pub fn partitions(cluster: &mut Cluster, topics: &[String], chosen: &[i32]) -> client::Result<Vec<Partition>> {
    let mut partitions = Vec::new();
    for topic in topics {
        let all = 0..cluster.topic(topic)?.leaders.len() as i32;
        if let Some(&partition) = chosen.iter().find(|index| !all.contains(index)) {
            return Err(client::Error::UnknownPartition { topic: topic.clone(), partition });
        }
        let wanted = all.filter(|index| chosen.is_empty() || chosen.contains(index));
        partitions.extend(wanted.map(|index| Partition::new(topic, index)));
    }
    partitions.sort();
    partitions.dedup();
    Ok(partitions)
}

pub fn by_leader<'a>(
    cluster: &mut Cluster,
    partitions: impl IntoIterator<Item = &'a Partition>,
) -> client::Result<BTreeMap<i32, Vec<&'a Partition>>> {
    let mut led: BTreeMap<i32, Vec<&Partition>> = BTreeMap::new();
    for partition in partitions {
        led.entry(cluster.leader_id(&partition.topic, partition.index)?).or_default().push(partition);
    }
    Ok(led)
}

/// An entry for each partition, nested under its topic as requests have it.
pub fn by_topic<'a, T>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    mut entry: impl FnMut(&Partition) -> T,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics: BTreeMap<&str, Vec<T>> = BTreeMap::new();
    for partition in partitions {
        topics.entry(&partition.topic).or_default().push(entry(partition));
    }
    topics.into_iter().map(|(name, entries)| (topic_name(name), entries))
}
