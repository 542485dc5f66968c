//! One heartbeat's effect on a group: admit the member, update the target, and move the member towards it.

use std::collections::BTreeMap;

use base64::Engine;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response};

use super::assignor::Topic;
use super::reconcile::{Progress, Stage};
use super::{AWAY_EPOCH, ConsumerGroup, JOIN_EPOCH, LEAVE_EPOCH, Member, Partitions, Subscription, by_topic, stored};
use crate::coordinator::Name;
use crate::group::Refusal;
use crate::group::env::{Caller, Env};
use crate::group::timers::{Timeout, from_millis, to_millis};

pub(super) fn describes_member(request: &Request) -> bool {
    request.rebalance_timeout_ms != -1
        || request.subscribed_topic_names.is_some()
        || [&request.rack_id, &request.subscribed_topic_regex, &request.server_assignor] != [&None; 3]
}

impl Subscription {
    /// A heartbeat leaves out what has not changed.
    fn update(&mut self, request: &Request, caller: &Caller) {
        self.client_id = caller.client_id.clone();
        self.host = caller.host.clone();
        if let Some(rack_id) = &request.rack_id {
            self.rack_id = Some(Name::new(rack_id));
        }
        if request.rebalance_timeout_ms != -1 {
            self.rebalance_timeout = from_millis(request.rebalance_timeout_ms);
        }
        // A joining member describes itself in full, whatever it said in an earlier life.
        if request.member_epoch == JOIN_EPOCH {
            (self.topics, self.pattern, self.assignor) = Default::default();
        }
        if let Some(names) = &request.subscribed_topic_names {
            self.topics = names.iter().map(|name| Name::new(name)).collect();
        }
        if let Some(text) = &request.subscribed_topic_regex {
            self.pattern = (!text.is_empty()).then(|| Name::new(text));
        }
        if let Some(name) = &request.server_assignor {
            self.assignor = Some(Name::new(name));
        }
    }
}

impl ConsumerGroup {
    pub(super) fn heartbeat(&mut self, request: &Request, caller: &Caller, env: &mut Env) -> Result<Response, Refusal> {
        let owned: Option<Partitions> = request.topic_partitions.as_ref().map(|topics| {
            topics.iter().flat_map(|topic| topic.partitions.iter().map(|number| (topic.topic_id, *number))).collect()
        });
        let (id, is_new) = match request.member_epoch {
            JOIN_EPOCH => self.admit(request, env)?,
            LEAVE_EPOCH | AWAY_EPOCH => return self.leave(request, env),
            _ => (self.identify_in_epoch(request, owned.as_ref())?, false),
        };
        let resubscribed = self.update_subscription(&id, request, caller, env);
        let has_new_viewer = self.adopt_viewer(&id, caller, is_new || resubscribed);
        // New topics would enlarge every group that subscribes to them, so they wait until there is room.
        let sees_new_topics = self.hashed_version != env.topics_version && !env.room.is_overdrawn();
        if is_new || resubscribed || has_new_viewer || sees_new_topics {
            self.review(is_new || resubscribed, env);
        }
        if self.epoch > self.target_epoch {
            self.assign(env);
        }
        let reassigned = self.reconcile(&id, owned.as_ref(), env);
        env.start_timer(&self.id, Timeout::Session(id.clone()), env.consumer_session_timeout(&self.id));

        let progress = &self.members.get(&id).ok_or(ResponseError::UnknownMemberId)?.progress;
        // Clients send every field after an error, when they may have missed an answer.
        let is_full = request.rebalance_timeout_ms != -1
            && (request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some())
            && owned.is_some();
        let assignment = (reassigned || is_full || progress.epoch != request.member_epoch).then(|| {
            let topics = by_topic(&progress.assigned).into_iter();
            let topics =
                topics.map(|(id, numbers)| TopicPartitions::default().with_topic_id(id).with_partitions(numbers));
            Assignment::default().with_topic_partitions(topics.collect())
        });
        Ok(Response::default()
            .with_member_id(Some(id.wire()))
            .with_member_epoch(progress.epoch)
            .with_heartbeat_interval_ms(to_millis(env.consumer_heartbeat_interval(&self.id)))
            .with_assignment(assignment))
    }

    /// The id of a joining member, and whether the group has grown by it.
    fn admit(&mut self, request: &Request, env: &mut Env) -> Result<(Name, bool), Refusal> {
        let id = match request.member_id.as_str() {
            "" => Name::new(&base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(env.random_uuid())),
            chosen => Name::new(chosen),
        };
        let instance_id = request.instance_id.as_deref();
        if let Some(member) = self.members.get(&id) {
            if member.subscription.instance_id.as_deref() != instance_id {
                return Err(Refusal::invalid(format!("Member {id:?} joined with another instance id.")));
            }
            return Ok((id, false));
        }
        if let Some(former_id) = instance_id.and_then(|instance_id| self.instances.get(instance_id)).cloned() {
            if self.check_epoch(&former_id, AWAY_EPOCH).is_err() {
                let message = format!("Member {former_id:?} is still using this instance id.");
                return Err(Refusal::new(ResponseError::UnreleasedInstanceId, message));
            }
            let member = self.remove(&former_id, env).unwrap_or_default();
            env.write(stored::target(&self.id, &id, &member.target));
            self.insert(id.clone(), member);
            return Ok((id, false));
        }
        if self.members.len() >= env.config.consumer_max_size {
            let message = format!("The group is full: group.consumer.max.size is {}.", env.config.consumer_max_size);
            return Err(Refusal::new(ResponseError::GroupMaxSizeReached, message));
        }
        let mut member = Member::default();
        member.subscription.instance_id = instance_id.map(Name::new);
        self.insert(id.clone(), member);
        Ok((id, true))
    }

    fn identify(&self, request: &Request) -> Result<(&Name, &Member), Refusal> {
        let unknown = || {
            let message = format!("Member {} is not in group {}.", request.member_id, &*self.id);
            Refusal::new(ResponseError::UnknownMemberId, message)
        };
        if let Some(instance_id) = request.instance_id.as_deref()
            && **self.instances.get(instance_id).ok_or_else(unknown)? != *request.member_id
        {
            let message = format!("Another member has taken over instance id {instance_id}.");
            return Err(Refusal::new(ResponseError::FencedInstanceId, message));
        }
        self.members.get_key_value(request.member_id.as_str()).ok_or_else(unknown)
    }

    fn identify_in_epoch(&self, request: &Request, owned: Option<&Partitions>) -> Result<Name, Refusal> {
        let (id, Member { progress, .. }) = self.identify(request)?;
        // The answer that raised its epoch may have been lost. That is harmless if it claims nothing of others'.
        let missed_an_answer = request.member_epoch == progress.previous_epoch
            && request.member_epoch < progress.epoch
            && owned.is_some_and(|owned| owned.is_subset(&progress.assigned));
        if request.member_epoch == progress.epoch || missed_an_answer {
            return Ok(id.clone());
        }
        let message = format!(
            "The member is in epoch {}, not {}: it must give up its partitions and join again.",
            progress.epoch, request.member_epoch
        );
        Err(Refusal::new(ResponseError::FencedMemberEpoch, message))
    }

    fn leave(&mut self, request: &Request, env: &mut Env) -> Result<Response, Refusal> {
        let (id, member) = self.identify(request)?;
        let id = id.clone();
        if request.member_epoch == AWAY_EPOCH {
            let assigned = member.progress.assigned.clone();
            self.set_progress(&id, Progress { epoch: AWAY_EPOCH, assigned, ..Progress::default() }, env);
        } else {
            self.expel(&id, env);
        }
        Ok(Response::default().with_member_id(Some(id.wire())).with_member_epoch(request.member_epoch))
    }

    pub(super) fn expel(&mut self, id: &Name, env: &mut Env) {
        if self.remove(id, env).is_some() {
            self.review(true, env);
        }
    }

    pub(super) fn insert(&mut self, id: Name, member: Member) {
        self.held.extend(member.progress.holdings());
        self.instances.extend(member.subscription.instance_id.clone().map(|instance_id| (instance_id, id.clone())));
        self.members.insert(id, member);
    }

    fn remove(&mut self, id: &Name, env: &mut Env) -> Option<Member> {
        let member = self.members.remove(id)?;
        stored::erase_member(&self.id, id, env);
        env.cancel_timer(&self.id, Timeout::Session(id.clone()));
        env.cancel_timer(&self.id, Timeout::Revocation(id.clone()));
        for partition in member.progress.holdings() {
            self.held.remove(partition);
        }
        if let Some(instance_id) = &member.subscription.instance_id {
            self.instances.remove(instance_id);
        }
        Some(member)
    }

    /// Whether the target may have to change.
    fn update_subscription(&mut self, id: &Name, request: &Request, caller: &Caller, env: &mut Env) -> bool {
        let Some(Member { subscription, .. }) = self.members.get_mut(id) else { return false };
        if !describes_member(request) {
            return false;
        }
        let before = subscription.clone();
        subscription.update(request, caller);
        if *subscription != before || request.member_epoch == JOIN_EPOCH {
            env.write(stored::subscription(&self.id, id, subscription));
        }
        (&subscription.topics, &subscription.pattern, &subscription.assignor)
            != (&before.topics, &before.pattern, &before.assignor)
    }

    /// Whether the patterns have to be matched again.
    fn adopt_viewer(&mut self, id: &Name, caller: &Caller, has_subscribed: bool) -> bool {
        let has_pattern = || self.members.get(id).is_some_and(|member| member.subscription.pattern.is_some());
        let adopts = caller.viewer.is_some() && (self.viewer.is_none() || (has_subscribed && has_pattern()));
        if adopts {
            self.viewer = caller.viewer.clone();
            self.matches.clear();
        }
        adopts
    }

    /// Starts a new epoch if the members or their topics have changed.
    fn review(&mut self, members_changed: bool, env: &mut Env) {
        self.match_patterns(env);
        let topics = self.subscribed_topics().into_iter().filter_map(|name| env.topics.find(name));
        // Topic ids are random, so a weighted sum tells any two sets of them apart.
        let hash = topics.fold(0u64, |hash, topic| {
            let (high, low) = topic.id.as_u64_pair();
            hash.wrapping_add(((high ^ low) | 1).wrapping_mul(topic.partitions.unsigned_abs().into()))
        });
        self.hashed_version = env.topics_version;
        if members_changed || self.topics_hash != hash.cast_signed() {
            self.topics_hash = hash.cast_signed();
            self.epoch = self.epoch.saturating_add(1);
            env.write(self.epoch_record());
        }
    }

    fn assign(&mut self, env: &mut Env) {
        // Static members keep their place in the order when they come back under a new member id.
        let mut members: Vec<(&Name, &Member)> = self.members.iter().collect();
        members.sort_by_key(|(_, it)| (it.subscription.instance_id.is_none(), &it.subscription.instance_id));
        let mut topics = BTreeMap::new();
        for (index, (_, member)) in members.iter().enumerate() {
            for found in self.topics_of(member).filter_map(|name| env.topics.find(name)) {
                let topic =
                    topics.entry(found.id).or_insert(Topic { partitions: found.partitions, subscribers: Vec::new() });
                if topic.subscribers.last() != Some(&index) {
                    topic.subscribers.push(index);
                }
            }
        }
        let previous: Vec<&Partitions> = members.iter().map(|(_, member)| &member.target).collect();
        let targets = self.assignor(env).assign(&topics, &previous);
        let ids: Vec<Name> = members.into_iter().map(|(id, _)| id.clone()).collect();
        for (id, target) in ids.iter().zip(targets) {
            if let Some(member) = self.members.get_mut(id).filter(|member| member.target != target) {
                env.write(stored::target(&self.id, id, &target));
                member.target = target;
                // Half a target is never used: the target's epoch comes last, and without it all is assigned anew.
                env.may_split_batch();
            }
        }
        self.target_epoch = self.epoch;
        env.room.charge(self.weight());
        env.write(self.target_epoch_record());
        tracing::info!("group {:?} has {} members in epoch {}", self.id, self.members.len(), self.epoch);
    }

    /// Whether the member's partitions have changed.
    fn reconcile(&mut self, id: &Name, owned: Option<&Partitions>, env: &mut Env) -> bool {
        let Some(Member { progress, target, .. }) = self.members.get(id) else { return false };
        let Some(next) = progress.advance(self.target_epoch, target, owned, &self.held) else { return false };
        let reassigned = next.assigned != progress.assigned;
        self.set_progress(id, next, env);
        reassigned
    }

    fn set_progress(&mut self, id: &Name, next: Progress, env: &mut Env) {
        let Some(member) = self.members.get_mut(id) else { return };
        for partition in member.progress.holdings() {
            self.held.remove(partition);
        }
        self.held.extend(next.holdings());
        env.write(stored::progress(&self.id, id, &next));
        let timeout = Timeout::Revocation(id.clone());
        match next.stage {
            Stage::Revoking => env.start_timer(&self.id, timeout, member.subscription.rebalance_timeout),
            Stage::Stable | Stage::Waiting => env.cancel_timer(&self.id, timeout),
        }
        member.progress = next;
    }
}
