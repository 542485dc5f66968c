//! The cluster's metadata at one moment. Its maps share structure, so the next image costs only what changed.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use imbl::OrdMap;
use imbl::shared_ptr::DefaultSharedPtr;
use kafka_protocol::ResponseError;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::error::Refusal;
use crate::config::{Overrides, TopicConfig};
use crate::partition::{Incarnation, LogId, PartitionInfo};
use crate::quota::Quotas;
use crate::security::acl::Acls;
use crate::security::scram::Users;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

static NO_OVERRIDES: Overrides = Overrides::new();

type FastMap<K, V> = imbl::GenericHashMap<K, V, FxBuildHasher, DefaultSharedPtr>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// With its text. Only the image before the first election has none.
    pub(super) cluster_id: Option<(Uuid, Arc<str>)>,
    pub(super) brokers: OrdMap<i32, Arc<Broker>>,
    /// Settings changed on running brokers: one broker's, or under `None` the defaults of all.
    pub(super) broker_overrides: OrdMap<Option<i32>, Arc<Overrides>>,
    pub(super) group_overrides: OrdMap<Arc<str>, Arc<Overrides>>,
    pub(super) next_producer_id: i64,
    pub(super) acls: Acls,
    pub(super) users: Users,
    pub(super) quotas: Quotas,
    /// Shared by the topics that override nothing; worked out when the first needs it.
    pub(super) plain_config: Option<Arc<TopicConfig>>,
    by_name: FastMap<Arc<str>, Arc<Topic>>,
    by_id: FastMap<Uuid, Arc<Topic>>,
    in_order: OrdMap<Arc<str>, Arc<Topic>>,
    by_collision_key: OrdMap<String, Arc<str>>,
    partition_count: usize,
    override_bytes: usize,
    group_override_bytes: usize,
}

/// Stored in records as it is: a new field needs a new record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Broker {
    pub id: i32,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    pub incarnation: Incarnation,
    /// Followers connect to the shard that owns a partition.
    pub shards: usize,
    /// The ids of its data directories. A wiped one comes back under a new id.
    pub directories: BTreeSet<String>,
    /// The kernel's. While it stays the same, completed writes have not been lost.
    pub boot_id: String,
    /// It is silent or has stopped, so it leads nothing, is in no ISR, and is not shown to clients.
    pub fenced: bool,
}

/// Where clients are told to find one of a broker's listeners.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub id: Uuid,
    pub name: Arc<str>,
    pub partitions: Vec<PartitionInfo>,
    pub overrides: Overrides,
    /// The overrides laid over this node's defaults.
    pub config: Arc<TopicConfig>,
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

impl Topic {
    pub fn is_internal(&self) -> bool {
        is_internal_topic(&self.name)
    }
}

pub fn is_internal_topic(name: &str) -> bool {
    matches!(name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC | "__share_group_state")
}

/// Kafka's metric names do not tell '.' from '_', so it forbids two topics that differ only in those.
pub(super) fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}

/// A cluster's or a topic's id as Kafka prints it.
pub(super) fn id_text(id: Uuid) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(id)
}

pub(super) fn parse_id(text: &str) -> Option<Uuid> {
    Uuid::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()
}

pub(super) fn size_of_overrides(overrides: &Overrides) -> usize {
    overrides.iter().map(|(name, value)| name.len() + value.len()).sum()
}

pub(super) fn size_of_group_overrides(group: &str, overrides: &Overrides) -> usize {
    /// A map's smallest node, which outweighs the text in it.
    const ENTRY_BYTES: usize = 640;
    if overrides.is_empty() { 0 } else { ENTRY_BYTES + group.len() + size_of_overrides(overrides) }
}

impl Image {
    pub fn cluster_id(&self) -> &str {
        self.cluster_id.as_ref().map_or("", |(_, text)| text)
    }

    /// In order of id.
    pub fn brokers(&self) -> impl Iterator<Item = &Arc<Broker>> {
        self.brokers.values()
    }

    pub fn broker(&self, id: i32) -> Option<&Arc<Broker>> {
        self.brokers.get(&id)
    }

    /// Unless the broker is unknown or fenced.
    pub fn live_incarnation(&self, id: i32) -> Option<Incarnation> {
        self.brokers.get(&id).filter(|broker| !broker.fenced).map(|broker| broker.incarnation)
    }

    /// What was set at run time for one broker, or with `None` for all.
    pub fn broker_overrides(&self, broker: Option<i32>) -> &Overrides {
        self.broker_overrides.get(&broker).map_or(&NO_OVERRIDES, |overrides| overrides)
    }

    /// They are kept whether or not the group exists.
    pub fn group_overrides(&self, group: &str) -> &Overrides {
        self.group_overrides.get(group).map_or(&NO_OVERRIDES, |overrides| overrides)
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn existing_topic(&self, name: &str) -> Result<&Arc<Topic>, Refusal> {
        let unknown =
            || Refusal::new(ResponseError::UnknownTopicOrPartition, format!("Topic {name:?} does not exist."));
        self.topic(name).ok_or_else(unknown)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.in_order.values()
    }

    pub fn partition(&self, id: LogId) -> Option<(&Arc<Topic>, &PartitionInfo)> {
        let topic = self.topic_by_id(id.topic)?;
        Some((topic, topic.partitions.get(usize::try_from(id.partition).ok()?)?))
    }

    /// In order of topic name and number.
    pub fn partitions(&self) -> impl Iterator<Item = (&Arc<Topic>, LogId, &PartitionInfo)> {
        self.topics().flat_map(|topic| {
            let numbered = topic.partitions.iter().zip(0..);
            numbered.map(move |(info, partition)| (topic, LogId { topic: topic.id, partition }, info))
        })
    }

    /// In order of name, from `first` on.
    pub fn topics_from<'a>(&'a self, first: &'a str) -> impl Iterator<Item = &'a Arc<Topic>> {
        self.in_order.range::<_, str>((Bound::Included(first), Bound::Unbounded)).map(|(_, topic)| topic)
    }

    pub(super) fn colliding_topic(&self, name: &str) -> Option<&str> {
        self.by_collision_key.get(&collision_key(name)).map(|name| &**name)
    }

    pub(super) fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Of all topics together.
    pub(super) fn override_bytes(&self) -> usize {
        self.override_bytes
    }

    pub(super) fn group_override_bytes(&self) -> usize {
        self.group_override_bytes
    }

    pub(super) fn put_group_overrides(&mut self, group: &str, overrides: Overrides) {
        self.group_override_bytes -= size_of_group_overrides(group, self.group_overrides(group));
        self.group_override_bytes += size_of_group_overrides(group, &overrides);
        if overrides.is_empty() {
            self.group_overrides.remove(group);
        } else {
            self.group_overrides.insert(group.into(), Arc::new(overrides));
        }
    }

    /// Adds the topic, or replaces the one with its id and name.
    pub(super) fn put_topic(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.partition_count += topic.partitions.len();
        self.override_bytes += size_of_overrides(&topic.overrides);
        match self.by_id.insert(topic.id, topic.clone()) {
            Some(former) => self.discount(&former),
            None => drop(self.by_collision_key.insert(collision_key(&topic.name), topic.name.clone())),
        }
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.in_order.insert(topic.name.clone(), topic);
    }

    pub(super) fn remove_topic(&mut self, id: Uuid) -> Option<Arc<Topic>> {
        let topic = self.by_id.remove(&id)?;
        self.discount(&topic);
        self.by_collision_key.remove(&collision_key(&topic.name));
        self.by_name.remove(&topic.name);
        self.in_order.remove(&topic.name)
    }

    fn discount(&mut self, topic: &Topic) {
        self.partition_count -= topic.partitions.len();
        self.override_bytes -= size_of_overrides(&topic.overrides);
    }
}
