//! The consumer protocol (KIP-848): the coordinator assigns, and moves each member to its share by heartbeats.
//!
//! The group's epoch rises with each change of members, subscriptions or topics. A target is then computed for
//! that epoch, and each member reaches the epoch once it has given up what the target takes from it.

mod assignor;
mod heartbeat;
mod json;
pub mod pattern;
mod reconcile;
mod requests;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response as described;
use kafka_protocol::messages::{GroupId, TopicName};
use uuid::Uuid;

use super::env::{Env, Viewer};
use super::state::InUse;
use super::timers::Timeout;
use super::weight;
use assignor::Assignor;
pub use json::value_to_json;
use reconcile::{Progress, Stage};

use crate::coordinator::Name;

/// Topic ids and partition numbers.
type Partitions = BTreeSet<(Uuid, i32)>;

/// An assigned partition is in its member's target, in its progress, and among those that are held.
const PARTITION_BYTES: usize = 3 * 40;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member has stopped, and its partitions wait for its return.
const AWAY_EPOCH: i32 = -2;

pub struct ConsumerGroup {
    pub id: Name,
    epoch: i32,
    /// Of the subscribed topics and their sizes, as they were when the epoch last rose.
    topics_hash: i64,
    target_epoch: i32,
    members: BTreeMap<Name, Member>,
    /// Member ids by `group.instance.id`.
    instances: BTreeMap<Name, Name>,
    /// Every partition that some member has been given and has not yet given up.
    held: Partitions,
    /// The topics that each subscribed pattern matches.
    matches: BTreeMap<Name, Vec<Name>>,
    /// As in Kafka, one member's rights limit the matches: here the last to subscribe by pattern. It is not stored.
    viewer: Option<Viewer>,
    /// The version of the topics that `matches` was made from.
    matched_version: u64,
    /// The version of the topics that `topics_hash` was last checked against.
    hashed_version: u64,
}

#[derive(Default)]
struct Member {
    subscription: Subscription,
    target: Partitions,
    progress: Progress,
}

/// All that a member has said about itself.
#[derive(Clone, Default, PartialEq, Eq)]
struct Subscription {
    instance_id: Option<Name>,
    rack_id: Option<Name>,
    client_id: Name,
    host: Name,
    topics: BTreeSet<Name>,
    pattern: Option<Name>,
    rebalance_timeout: Duration,
    assignor: Option<Name>,
}

impl ConsumerGroup {
    pub fn new(id: Name) -> Self {
        Self {
            id,
            epoch: 0,
            topics_hash: 0,
            target_epoch: 0,
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            held: Partitions::new(),
            matches: BTreeMap::new(),
            viewer: None,
            matched_version: 0,
            hashed_version: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn weight(&self) -> usize {
        let members = self.members.iter().map(|(id, Member { subscription: it, .. })| {
            let names = [&it.instance_id, &it.rack_id, &it.pattern].into_iter().flatten().chain([id, &it.client_id]);
            weight::of_consumer_member(names.chain(&it.topics).map(|name| &**name))
        });
        let matches = self.matches.values().flatten().map(|name| weight::of_name(name));
        let partitions = self.held.len().max(self.members.values().map(|member| member.target.len()).sum());
        members.chain(matches).sum::<usize>() + partitions * PARTITION_BYTES
    }

    pub fn in_use(&mut self, env: &Env) -> InUse {
        self.match_patterns(env);
        InUse::Topics(self.subscribed_topics().into_iter().cloned().collect())
    }

    pub fn check_epoch(&self, member_id: &str, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(member_id).ok_or(ResponseError::UnknownMemberId)?;
        if member.progress.epoch == epoch { Ok(()) } else { Err(ResponseError::StaleMemberEpoch) }
    }

    pub fn on_timeout(&mut self, timeout: &Timeout, env: &mut Env) {
        let (id, reason) = match timeout {
            Timeout::Session(id) => (id, "its session timed out"),
            Timeout::Revocation(id) => (id, "it did not give up partitions within its rebalance timeout"),
            Timeout::Rebalance => return,
        };
        tracing::info!("member {id:?} is removed from group {:?}: {reason}", self.id);
        self.expel(id, env);
    }

    pub fn state_name(&self) -> &'static str {
        let has_arrived =
            |member: &Member| member.progress.stage == Stage::Stable && member.progress.epoch == self.target_epoch;
        if self.is_empty() {
            "Empty"
        } else if self.epoch > self.target_epoch {
            "Assigning"
        } else if self.members.values().all(has_arrived) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, env: &Env) -> described::DescribedGroup {
        const CONSUMER_MEMBER_TYPE: i8 = 1;
        let named = |partitions: &Partitions| {
            let topics = by_topic(partitions).into_iter().filter_map(|(id, partitions)| {
                let name = TopicName(env.topics.name_of(id)?.to_owned().into());
                let topic = described::TopicPartitions::default().with_topic_id(id).with_topic_name(name);
                Some(topic.with_partitions(partitions))
            });
            described::Assignment::default().with_topic_partitions(topics.collect())
        };
        let members = self.members.iter().map(|(id, Member { subscription, target, progress })| {
            described::Member::default()
                .with_member_id(id.wire())
                .with_member_type(CONSUMER_MEMBER_TYPE)
                .with_member_epoch(progress.epoch)
                .with_instance_id(subscription.instance_id.as_ref().map(Name::wire))
                .with_rack_id(subscription.rack_id.as_ref().map(Name::wire))
                .with_client_id(subscription.client_id.wire())
                .with_client_host(subscription.host.wire())
                .with_subscribed_topic_names(subscription.topics.iter().map(|name| TopicName(name.wire())).collect())
                .with_subscribed_topic_regex(subscription.pattern.as_ref().map(Name::wire))
                .with_assignment(named(&progress.assigned))
                .with_target_assignment(named(target))
        });
        described::DescribedGroup::default()
            .with_group_id(GroupId(self.id.wire()))
            .with_group_state(self.state_name().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor(env).name().into())
            .with_members(members.collect())
    }

    /// The one that most members ask for; in a tie, the one that the broker lists first.
    fn assignor(&self, env: &Env) -> Assignor {
        let votes = |name: &&String| {
            self.members.values().filter(|member| member.subscription.assignor.as_deref() == Some(name)).count()
        };
        env.config
            .consumer_assignors
            .iter()
            .rev()
            .max_by_key(votes)
            .map_or(Assignor::Uniform, |name| Assignor::named(name))
    }

    /// Brings `matches` up to date with the members and the topics.
    fn match_patterns(&mut self, env: &Env) {
        let mut known = std::mem::take(&mut self.matches);
        if std::mem::replace(&mut self.matched_version, env.topics_version) != env.topics_version {
            known.clear();
        }
        for pattern in self.members.values().filter_map(|member| member.subscription.pattern.as_ref()) {
            self.matches.entry(pattern.clone()).or_insert_with(|| {
                known.remove(pattern).unwrap_or_else(|| pattern::matching(pattern, &*env.topics, self.viewer.as_ref()))
            });
        }
    }

    fn topics_of<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Name> {
        let matched = member.subscription.pattern.as_ref().and_then(|pattern| self.matches.get(pattern));
        member.subscription.topics.iter().chain(matched.into_iter().flatten())
    }

    fn subscribed_topics(&self) -> BTreeSet<&Name> {
        let mut topics = BTreeSet::new();
        topics.extend(self.members.values().flat_map(|member| &member.subscription.topics));
        topics.extend(self.matches.values().flatten());
        topics
    }
}

fn by_topic(partitions: &Partitions) -> Vec<(Uuid, Vec<i32>)> {
    let mut topics: Vec<(Uuid, Vec<i32>)> = Vec::new();
    for &(topic, partition) in partitions {
        match topics.last_mut() {
            Some((last, numbers)) if *last == topic => numbers.push(partition),
            _ => topics.push((topic, vec![partition])),
        }
    }
    topics
}
