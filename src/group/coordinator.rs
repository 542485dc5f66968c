//! The groups of one partition of `__consumer_offsets`, as a state machine without I/O.
//!
//! A step changes memory at once and leaves the records that say so in its [`Output`]. Should they fail to be
//! stored, the coordinator is ahead of its log: drop it, and load a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::classic::Invitations;
use super::consumer::ConsumerGroup;
use super::env::{Env, Output, Topics};
use super::offsets::Committed;
use super::records::Key;
use super::state::{Group, Membership};
use super::timers::{Timer, Timers};
use super::transactional::OpenTransactions;
use super::weight;
use crate::config::GroupConfig;
use crate::coordinator::{Malformed, Name, Now, Replay, Room};

pub struct Coordinator(Groups);

/// The requests that a coordinator serves. It is lent only by [`Coordinator::step`], so that no caller can change
/// it and overlook the records.
pub struct Groups {
    pub(super) groups: BTreeMap<Name, Group>,
    /// The topics that may have offsets here. Checking them spares most changes of metadata a visit to every group.
    pub(super) committed_topics: BTreeMap<Name, Uuid>,
    pub(super) open: OpenTransactions,
    pub(super) invitations: Invitations,
    pub(super) env: Env,
}

impl Coordinator {
    pub fn step<T>(&mut self, now: Now, input: impl FnOnce(&mut Groups) -> T) -> (T, Output) {
        self.0.env.now = now;
        let answer = input(&mut self.0);
        let Groups { groups, env, .. } = &mut self.0;
        if !groups.is_empty() && !env.timers.is_set(&Timer::Retention) {
            // An interval of zero would never let the shard rest.
            let interval = env.config.offsets_retention_check_interval.max(Duration::from_millis(1));
            env.timers.set(Timer::Retention, now.steady.saturating_add(interval));
        }
        (answer, std::mem::take(&mut env.output))
    }

    /// When [`Groups::run_timers`] next has work, on the steady clock.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.0.env.timers.next_deadline()
    }
}

impl Groups {
    pub fn run_timers(&mut self) {
        while let Some(timer) = self.env.timers.pop_due(self.env.now.steady) {
            let Timer::Group(id, timeout) = timer else {
                self.apply_retention();
                continue;
            };
            match self.groups.get_mut(&id).map(|group| &mut group.membership) {
                Some(Membership::Classic(group)) => group.on_timeout(&timeout, &mut self.env),
                Some(Membership::Consumer(group)) => group.on_timeout(&timeout, &mut self.env),
                None => {}
            }
            self.forget_if_blank(&id);
            self.env.may_split_batch();
        }
    }

    /// Offsets of deleted topics go at once. Members learn of other changes from their next heartbeat.
    pub fn set_metadata(&mut self, topics: Arc<dyn Topics>, max_batch_bytes: usize) {
        self.env.max_batch_bytes = max_batch_bytes;
        self.env.topics = Arc::clone(&topics);
        self.env.topics_version += 1;
        let is_gone = |(name, id): &(&Name, &Uuid)| topics.find(name).is_none_or(|topic| topic.id != **id);
        let gone: BTreeSet<Name> = self.committed_topics.iter().filter(is_gone).map(|(name, _)| name.clone()).collect();
        if !gone.is_empty() {
            self.committed_topics.retain(|name, _| !gone.contains(name));
            self.delete_offsets_if(|topic, _| gone.contains(topic));
        }
    }

    fn delete_offsets_if(&mut self, doomed: impl Fn(&str, &Committed) -> bool) {
        self.groups.retain(|id, group| {
            group.offsets.delete_if(id, &mut self.env, &doomed);
            !group.is_blank()
        });
    }

    fn apply_retention(&mut self) {
        self.groups.retain(|id, group| {
            group.expire_offsets(&mut self.env);
            let awaited = matches!(&group.membership, Membership::Classic(classic) if classic.awaits_members());
            let unused = group.is_empty() && group.offsets.is_empty() && !awaited;
            if unused {
                tracing::debug!("group {id:?} is removed: it has neither members nor offsets");
                group.erase(&mut self.env);
            }
            !unused
        });
    }

    pub(super) fn forget_if_blank(&mut self, id: &str) {
        if self.groups.get(id).is_some_and(Group::is_blank) {
            self.groups.remove(id);
        }
    }
}

/// Runs `change` on a group, which is made if there is none.
pub(super) fn with_group<T>(groups: &mut BTreeMap<Name, Group>, id: &str, change: impl FnOnce(&mut Group) -> T) -> T {
    if let Some(group) = groups.get_mut(id) {
        let result = change(group);
        if group.is_blank() {
            groups.remove(id);
        }
        return result;
    }
    let mut group = Group::new(Name::new(id));
    let result = change(&mut group);
    if !group.is_blank() {
        groups.insert(group.id().clone(), group);
    }
    result
}

/// Rebuilds a coordinator from its log, which compaction may have thinned.
#[derive(Default)]
pub struct Loader {
    groups: BTreeMap<Name, Group>,
    open: OpenTransactions,
}

impl Replay for Loader {
    fn pending(&mut self, producer_id: i64, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        if let (Some((id, Key::Offset { topic, partition })), Some(value)) = (Key::decode(key)?, value) {
            self.open.add(&mut self.groups, producer_id, id, [(topic, partition, Committed::decode(value)?)]);
        }
        Ok(())
    }

    fn marker(&mut self, producer_id: i64, commit: bool) {
        self.open.end(&mut self.groups, producer_id, commit);
    }

    fn record(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        let Some((id, key)) = Key::decode(key)? else { return Ok(()) };
        with_group(&mut self.groups, id, |group| {
            match (key, value, &mut group.membership) {
                (Key::Offset { topic, partition }, Some(value), _) => {
                    group.offsets.insert(topic, partition, Committed::decode(value)?);
                }
                (Key::Offset { topic, partition }, None, _) => drop(group.offsets.remove(topic, partition)),
                (Key::ClassicGroup, Some(value), _) => {
                    group.membership = Membership::Classic(super::classic::decode(group.id().clone(), value)?);
                }
                (Key::ClassicGroup, None, Membership::Classic(_))
                | (Key::GroupEpoch, None, Membership::Consumer(_)) => {
                    group.membership = Group::new(group.id().clone()).membership;
                }
                (Key::ClassicGroup, None, Membership::Consumer(_)) | (_, None, Membership::Classic(_)) => {}
                (_, _, Membership::Consumer(consumer)) => consumer.replay(key, value)?,
                (_, Some(_), Membership::Classic(classic)) => {
                    let mut consumer = ConsumerGroup::new(classic.id.clone());
                    consumer.replay(key, value)?;
                    group.membership = Membership::Consumer(consumer);
                }
            }
            Ok(())
        })
    }
}

impl Loader {
    /// Every member gets a whole session to show up in. The output deletes the offsets of topics that went away
    /// while no coordinator was running.
    pub fn finish(
        self,
        config: GroupConfig,
        max_batch_bytes: usize,
        topics: Arc<dyn Topics>,
        random: fastrand::Rng,
        now: Now,
    ) -> (Coordinator, Output) {
        let env = Env {
            room: Room::new(config.max_state_bytes, weight::of_groups(&self.groups), now.steady),
            config,
            max_batch_bytes,
            topics: Arc::clone(&topics),
            topics_version: 1,
            now,
            timers: Timers::default(),
            random,
            output: Output::default(),
        };
        let groups = Groups {
            groups: self.groups,
            committed_topics: BTreeMap::new(),
            open: self.open,
            invitations: Invitations::default(),
            env,
        };
        let mut coordinator = Coordinator(groups);
        let ((), output) = coordinator.step(now, |groups| {
            groups.delete_offsets_if(|name, committed| {
                topics.find(name).is_none_or(|topic| committed.topic_id.is_some_and(|id| id != topic.id))
            });
            for group in groups.groups.values_mut() {
                match &mut group.membership {
                    Membership::Classic(group) => group.resume(&mut groups.env),
                    Membership::Consumer(group) => group.resume(&mut groups.env),
                }
                let pending = group.offsets.pending.latest().map(|(name, ..)| name);
                let names = group.offsets.topics().map(|(name, _)| name).chain(pending);
                let live = names.filter_map(|name| Some((name.clone(), topics.find(name)?.id)));
                groups.committed_topics.extend(live);
            }
        });
        (coordinator, output)
    }
}
