//! What a broker may ask of the active controller, and the replies.
//!
//! Postcard numbers variants by position: add new ones at the end, and change none.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::error::Refusal;
use super::image::{Image, Topic};
use super::operations::{
    ConfigChange, ConfigResource, Draft, Elected, Election, NewPartitions, NewTopic, QuotaChange, Reassignment,
    TopicRef, UserChange,
};
use super::quorum::Urgency;
use crate::config::{BrokerConfig, Overrides, TopicConfig};
use crate::partition::PartitionInfo;
use crate::security::acl::{Acl, Filter};

pub type Outcome = Result<Reply, Refusal>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Change(Change),
    /// Answered as the change would be, which is not made.
    Validate(Change),
    DescribeQuorum,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    CreateTopics(Vec<NewTopic>),
    DeleteTopics(Vec<TopicRef>),
    CreatePartitions(Vec<NewPartitions>),
    AlterConfigs(Vec<(ConfigResource, ConfigChange)>),
    /// The controller gives the broker a block, and the broker gives each caller a block of one.
    AllocateProducerIds,
    ElectLeaders(Election, Option<Vec<(String, i32)>>),
    Reassign(Vec<Reassignment>),
    UnregisterBroker(i32),
    CreateAcls(Vec<Acl>),
    DeleteAcls(Vec<Filter>),
    AlterUsers(Vec<UserChange>),
    AlterQuotas(Vec<QuotaChange>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Topics(Vec<Result<TopicState, Refusal>>),
    Results(Vec<Result<(), Refusal>>),
    ProducerIds(Range<i64>),
    Elected(Vec<Elected>),
    Quorum(QuorumStatus),
    Acls(Vec<Result<Vec<Acl>, Refusal>>),
}

/// A topic without what depends on a node's own settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicState {
    id: Uuid,
    name: Arc<str>,
    partitions: Vec<PartitionInfo>,
    overrides: Overrides,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumStatus {
    pub leader: i32,
    pub term: u64,
    pub commit_index: u64,
    pub voters: Vec<QuorumMember>,
    /// Controllers that do not vote yet, and brokers that are no controllers.
    pub observers: Vec<QuorumMember>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumMember {
    pub node_id: i32,
    /// A controller's. It changes when the disk is replaced.
    pub raft_id: Option<u64>,
    pub last_index: u64,
    /// `None` if the leader has never heard it.
    pub silent_for: Option<Duration>,
    pub address: Option<(String, u16)>,
}

impl Change {
    pub(super) fn urgency(&self) -> Urgency {
        match self {
            // These are the ways out of a full disk.
            Self::DeleteTopics(_) | Self::AlterConfigs(_) => Urgency::Essential,
            _ => Urgency::Ordinary,
        }
    }

    pub(super) fn run(self, draft: &mut Draft) -> Reply {
        let topics = |topics: Vec<Result<Arc<Topic>, Refusal>>| {
            Reply::Topics(topics.into_iter().map(|topic| topic.map(TopicState::from)).collect())
        };
        match self {
            Self::CreateTopics(new) => topics(draft.create_topics(new)),
            Self::DeleteTopics(old) => topics(draft.delete_topics(old)),
            Self::CreatePartitions(new) => Reply::Results(draft.create_partitions(new)),
            Self::AlterConfigs(changes) => {
                let results = draft.alter_configs(changes);
                draft.elect_for_leaderless();
                Reply::Results(results)
            }
            Self::AllocateProducerIds => Reply::ProducerIds(draft.allocate_producer_ids()),
            Self::ElectLeaders(election, partitions) => Reply::Elected(draft.elect_leaders(election, partitions)),
            Self::CreateAcls(acls) => Reply::Results(acls.into_iter().map(|acl| draft.create_acl(acl)).collect()),
            Self::DeleteAcls(filters) => Reply::Acls(draft.delete_acls(filters)),
            Self::AlterUsers(changes) => Reply::Results(changes.into_iter().map(|it| draft.alter_user(it)).collect()),
            Self::AlterQuotas(changes) => Reply::Results(changes.into_iter().map(|it| draft.alter_quota(it)).collect()),
            Self::Reassign(moves) => Reply::Results(draft.reassign(moves)),
            Self::UnregisterBroker(id) => Reply::Results(vec![draft.unregister_broker(id)]),
        }
    }
}

impl From<Arc<Topic>> for TopicState {
    fn from(topic: Arc<Topic>) -> Self {
        let Topic { id, name, partitions, overrides, .. } = Arc::unwrap_or_clone(topic);
        Self { id, name, partitions, overrides }
    }
}

impl TopicState {
    pub(super) fn resolve(self, image: &Image, config: &BrokerConfig) -> Arc<Topic> {
        let Self { id, name, partitions, overrides } = self;
        let config = image.topic_by_id(id).map(|topic| topic.config.clone()).unwrap_or_else(|| {
            let (for_all, for_this) = (image.broker_overrides(None), image.broker_overrides(Some(config.node_id)));
            Arc::new(TopicConfig::resolve(config, for_all, for_this, &overrides))
        });
        Arc::new(Topic { id, name, partitions, overrides, config })
    }
}
