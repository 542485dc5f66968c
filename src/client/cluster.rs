//! A blocking view of a whole cluster: who leads and coordinates what, and a connection to each of them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::connection::{Connection, Options};
use super::error::{Error, Result, check};
use crate::security::Protocol;

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const MAX_BACKOFF: Duration = Duration::from_millis(250);
/// A failover takes less. Longer trouble may mean that the broker we ask is cut off, and knows no better.
const TRUST_IN_ONE_BROKER: Duration = Duration::from_secs(4);
/// Later versions only add asking for many groups at once.
const SINGLE_KEY_FIND_COORDINATOR: i16 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Nil from a broker older than topic ids.
    pub id: Uuid,
    /// The node that leads each partition, by partition number; `None` while it has no leader.
    pub leaders: Vec<Option<i32>>,
}

/// With the numbers that FindCoordinator uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Coordinated {
    Group = 0,
    TransactionalId = 1,
}

#[derive(Debug)]
pub struct Cluster {
    options: Options,
    bootstrap: Vec<String>,
    /// The address that serves requests which any broker can answer.
    preferred: String,
    connections: HashMap<String, Connection>,
    nodes: BTreeMap<i32, String>,
    topics: HashMap<String, Topic>,
    coordinators: HashMap<(Coordinated, String), i32>,
}

impl Cluster {
    /// Connects to the first broker that answers in a comma-separated list of `HOST:PORT`.
    pub fn connect(bootstrap: &str, options: Options) -> Result<Self> {
        let addresses: Vec<String> =
            bootstrap.split(',').map(str::trim).filter(|address| !address.is_empty()).map(without_scheme).collect();
        let mut cluster = Self {
            options,
            preferred: addresses.first().ok_or_else(|| Error::BadAddress(bootstrap.to_owned()))?.clone(),
            bootstrap: addresses,
            connections: HashMap::new(),
            nodes: BTreeMap::new(),
            topics: HashMap::new(),
            coordinators: HashMap::new(),
        };
        cluster.any()?;
        Ok(cluster)
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// A connection to some live broker.
    pub fn any(&mut self) -> Result<&mut Connection> {
        let preferred = self.preferred.clone();
        if let Some(error) = self.connection(&preferred).err() {
            let others = self.bootstrap.iter().chain(self.nodes.values()).filter(|address| **address != preferred);
            let others: Vec<String> = others.cloned().collect();
            self.preferred = others.into_iter().find(|address| self.connection(address).is_ok()).ok_or(error)?;
        }
        self.connection(&self.preferred.clone())
    }

    /// Fresh metadata for the named topics, or for all. Topics' error codes are left to the caller.
    pub fn metadata(&mut self, topics: Option<&[&str]>, auto_create: bool) -> Result<MetadataResponse> {
        let entry = |name: &&str| MetadataRequestTopic::default().with_name(Some(TopicName(text(name))));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(entry).collect()))
            .with_allow_auto_topic_creation(auto_create);
        let response = match self.any()?.call(&request) {
            // Brokers close idle connections, so one loss says nothing about the cluster.
            Err(Error::Disconnected { .. }) => self.any()?.call(&request)?,
            other => other?,
        };
        check(response.error_code, || "cannot read the cluster's metadata".to_owned())?;
        self.nodes =
            response.brokers.iter().map(|node| (node.node_id.0, join_address(&node.host, node.port))).collect();
        for topic in &response.topics {
            let Some(name) = &topic.name else { continue };
            match topic.error_code {
                0 => self.topics.insert(name.to_string(), summarize(topic)),
                _ => self.topics.remove(name.as_str()),
            };
        }
        Ok(response)
    }

    /// A topic's id and leaders, as last seen. A missing topic is an error at once.
    pub fn topic(&mut self, name: &str) -> Result<Topic> {
        self.known_topic(name).cloned()
    }

    /// Waits until the topic exists and each of its partitions has a leader.
    pub fn await_topic(&mut self, name: &str, auto_create: bool) -> Result<Topic> {
        self.retry(|cluster| {
            let topic = cluster.load_topic(name, auto_create)?;
            if topic.leaders.is_empty() || topic.leaders.contains(&None) {
                return Err(no_leader(name));
            }
            Ok(topic.clone())
        })
        .map_err(|error| name_missing_topic(error, name))
    }

    /// The ids of the listed brokers, in order.
    pub fn node_ids(&mut self) -> Result<Vec<i32>> {
        self.metadata(Some(&[]), false)?;
        Ok(self.nodes.keys().copied().collect())
    }

    pub fn node_address(&mut self, node: i32) -> Result<String> {
        if !self.nodes.contains_key(&node) {
            self.metadata(Some(&[]), false)?;
        }
        self.nodes.get(&node).cloned().ok_or(Error::UnknownNode(node))
    }

    pub fn node(&mut self, node: i32) -> Result<&mut Connection> {
        let address = self.node_address(node)?;
        self.connection(&address)
    }

    /// The node that leads a partition, waiting for one to be elected if need be.
    pub fn leader_id(&mut self, topic: &str, partition: i32) -> Result<i32> {
        self.retry(|cluster| {
            let leaders = &cluster.known_topic(topic)?.leaders;
            let leader = usize::try_from(partition).ok().and_then(|index| leaders.get(index));
            let leader = leader.ok_or_else(|| Error::UnknownPartition { topic: topic.to_owned(), partition })?;
            leader.ok_or_else(|| no_leader(topic))
        })
    }

    /// The node that led a partition when we last asked. This asks nobody.
    pub fn known_leader(&self, topic: &str, partition: i32) -> Option<i32> {
        *self.topics.get(topic)?.leaders.get(usize::try_from(partition).ok()?)?
    }

    pub fn leader(&mut self, topic: &str, partition: i32) -> Result<&mut Connection> {
        let node = self.leader_id(topic, partition)?;
        self.node(node)
    }

    /// The node that coordinates a group, waiting for `__consumer_offsets` to be created if need be.
    pub fn coordinator_id(&mut self, group: &str) -> Result<i32> {
        self.find_coordinator(Coordinated::Group, group)
    }

    pub fn transaction_coordinator_id(&mut self, transactional_id: &str) -> Result<i32> {
        self.find_coordinator(Coordinated::TransactionalId, transactional_id)
    }

    fn find_coordinator(&mut self, kind: Coordinated, name: &str) -> Result<i32> {
        let key = (kind, name.to_owned());
        if let Some(&node) = self.coordinators.get(&key) {
            return Ok(node);
        }
        let request = FindCoordinatorRequest::default().with_key_type(kind as i8).with_key(text(name));
        let noun = if kind == Coordinated::Group { "group" } else { "transactional id" };
        let found = self.retry(|cluster| {
            let response = cluster.any()?.call_up_to(&request, SINGLE_KEY_FIND_COORDINATOR)?;
            check(response.error_code, || format!("cannot find the coordinator of {noun} {name:?}"))?;
            Ok(response)
        })?;
        self.nodes.insert(found.node_id.0, join_address(&found.host, found.port));
        self.coordinators.insert(key, found.node_id.0);
        Ok(found.node_id.0)
    }

    pub fn coordinator(&mut self, group: &str) -> Result<&mut Connection> {
        let node = self.coordinator_id(group)?;
        self.node(node)
    }

    /// Drops what is known about nodes, leaders and coordinators, so that the next use asks again.
    pub fn forget(&mut self) {
        // Known nodes stay reachable through `any` even when every bootstrap address is gone.
        for address in std::mem::take(&mut self.nodes).into_values() {
            if !self.bootstrap.contains(&address) {
                self.bootstrap.push(address);
            }
        }
        self.topics.clear();
        self.coordinators.clear();
    }

    /// Repeats `attempt` with fresh metadata while it fails with a retriable error, for `retry_timeout` from its
    /// first failure.
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let (mut first_failure, mut backoff, mut trust) = (None, FIRST_BACKOFF, TRUST_IN_ONE_BROKER);
        loop {
            let outcome = attempt(self);
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
            match outcome {
                Err(error) if error.is_retriable() && failing_for < self.options.retry_timeout => {}
                outcome => return outcome,
            }
            self.forget();
            if failing_for > trust {
                trust = failing_for + TRUST_IN_ONE_BROKER;
                let next = self.bootstrap.iter().position(|address| *address == self.preferred).map_or(0, |at| at + 1);
                self.preferred = self.bootstrap[next % self.bootstrap.len()].clone();
            }
            std::thread::sleep(backoff);
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    fn known_topic(&mut self, name: &str) -> Result<&Topic> {
        if self.topics.contains_key(name) {
            return Ok(&self.topics[name]);
        }
        self.load_topic(name, false).map_err(|error| name_missing_topic(error, name))
    }

    fn load_topic(&mut self, name: &str, auto_create: bool) -> Result<&Topic> {
        for topic in self.metadata(Some(&[name]), auto_create)?.topics {
            check(topic.error_code, || format!("cannot use topic {name:?}"))?;
        }
        self.topics.get(name).ok_or_else(|| Error::UnknownTopic(name.to_owned()))
    }

    fn connection(&mut self, address: &str) -> Result<&mut Connection> {
        let connection = match self.connections.remove(address) {
            Some(connection) if !connection.is_broken() => connection,
            _ => Connection::connect(address, &self.options)?,
        };
        Ok(self.connections.entry(address.to_owned()).or_insert(connection))
    }
}

fn summarize(topic: &MetadataResponseTopic) -> Topic {
    let mut leaders = vec![None; topic.partitions.len()];
    for partition in &topic.partitions {
        if let Some(slot) = usize::try_from(partition.partition_index).ok().and_then(|index| leaders.get_mut(index)) {
            *slot = Some(partition.leader_id.0).filter(|node| *node >= 0);
        }
    }
    Topic { id: topic.topic_id, leaders }
}

fn no_leader(topic: &str) -> Error {
    Error::Refused { action: format!("cannot use topic {topic:?}"), error: ResponseError::LeaderNotAvailable }
}

fn name_missing_topic(error: Error, topic: &str) -> Error {
    match error {
        Error::Refused { error: ResponseError::UnknownTopicOrPartition, .. } => Error::UnknownTopic(topic.to_owned()),
        other => other,
    }
}

/// Kafka's clients accept an address copied from `listeners`.
fn without_scheme(address: &str) -> String {
    let scheme = address.split_once("://").filter(|(scheme, _)| Protocol::from_name(scheme).is_some());
    scheme.map_or(address, |(_, rest)| rest).to_owned()
}

pub fn join_address(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn text(value: &str) -> StrBytes {
    StrBytes::from_string(value.to_owned())
}
