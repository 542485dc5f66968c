//! The phases of a classic rebalance, and the timeouts that end them.

use std::cmp::Reverse;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{ClassicGroup, Phase, sync_refusal};
use crate::coordinator::Name;
use crate::group::env::{Env, Reply, Ticket};
use crate::group::timers::Timeout;

impl ClassicGroup {
    /// The members have changed: starts a rebalance, or moves the present one along.
    pub(super) fn rebalance(&mut self, env: &mut Env) {
        match self.phase {
            Phase::Empty => {
                let until = env.now.steady + self.rebalance_timeout();
                self.enter(Phase::Gathering { until, grew: false }, env);
                env.start_timer(&self.id, Timeout::Rebalance, env.config.initial_rebalance_delay);
            }
            Phase::Syncing | Phase::Stable => {
                self.answer_syncs(Err(ResponseError::RebalanceInProgress), env);
                self.unsynced.clear();
                self.enter(Phase::Joining, env);
                env.start_timer(&self.id, Timeout::Rebalance, self.rebalance_timeout());
            }
            Phase::Gathering { .. } | Phase::Joining => {}
        }
        self.finish_joining_if_complete(env);
    }

    pub(super) fn finish_joining_if_complete(&mut self, env: &mut Env) {
        if self.phase == Phase::Joining
            && self.invited.is_empty()
            && self.members.values().all(|member| member.joining.is_some())
        {
            self.finish_joining(env);
        }
    }

    pub fn on_timeout(&mut self, timeout: &Timeout, env: &mut Env) {
        match (timeout, self.phase) {
            (Timeout::Session(id), _) => self.end_session(id, env),
            (Timeout::Rebalance, Phase::Gathering { until, grew: true }) if env.now.steady < until => {
                self.phase = Phase::Gathering { until, grew: false };
                let delay = env.config.initial_rebalance_delay.min(until - env.now.steady);
                env.start_timer(&self.id, Timeout::Rebalance, delay);
            }
            (Timeout::Rebalance, Phase::Gathering { .. } | Phase::Joining) => self.finish_joining(env),
            (Timeout::Rebalance, Phase::Syncing | Phase::Stable) => {
                for id in std::mem::take(&mut self.unsynced) {
                    self.evict(&id, "it did not ask for its assignment within the rebalance timeout", env);
                }
                self.rebalance(env);
            }
            (Timeout::Rebalance, Phase::Empty) | (Timeout::Revocation(_), _) => {}
        }
    }

    fn end_session(&mut self, id: &Name, env: &mut Env) {
        match self.members.get(id) {
            None => self.withdraw_invitation(id, env),
            // It cannot heartbeat while it waits for us. Our answer starts a new session.
            Some(member) if !member.is_new && (member.joining.is_some() || member.syncing.is_some()) => {}
            Some(_) => {
                self.evict(id, "its session timed out", env);
                self.rebalance(env);
            }
        }
    }

    pub(super) fn withdraw_invitation(&mut self, id: &Name, env: &mut Env) {
        if self.invited.contains(id) {
            self.remove(id, ResponseError::UnknownMemberId, env);
            self.finish_joining_if_complete(env);
        }
    }

    fn evict(&mut self, id: &Name, reason: &str, env: &mut Env) {
        tracing::info!("member {id:?} is removed from group {:?}: {reason}", self.id);
        self.remove(id, ResponseError::UnknownMemberId, env);
    }

    fn finish_joining(&mut self, env: &mut Env) {
        let late = self.members.iter().filter(|(_, member)| member.joining.is_none() && member.instance_id.is_none());
        for id in late.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.evict(&id, "it did not rejoin within the rebalance timeout", env);
        }
        let has_joined = |id: &&Name| self.members.get(*id).is_some_and(|member| member.joining.is_some());
        let leader = self.leader.iter().chain(self.members.keys()).find(has_joined).cloned();
        if leader.is_none() && !self.members.is_empty() {
            // Only absent static members are left. Wait until one returns or their sessions end.
            let wait = self.rebalance_timeout().max(Duration::from_secs(1));
            return env.start_timer(&self.id, Timeout::Rebalance, wait);
        }
        self.leader = leader;
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.choose_protocol();
        if self.members.is_empty() {
            self.enter(Phase::Empty, env);
            env.cancel_timer(&self.id, Timeout::Rebalance);
            return env.write(self.record());
        }
        self.enter(Phase::Syncing, env);
        env.start_timer(&self.id, Timeout::Rebalance, self.rebalance_timeout());
        self.unsynced = self.members.keys().cloned().collect();
        let mut waiting = Vec::new();
        for (id, member) in &mut self.members {
            member.is_new = false;
            member.assignment = Bytes::new();
            waiting.extend(member.joining.take().map(|ticket| (id.clone(), ticket)));
        }
        for (id, ticket) in waiting {
            self.extend_session(&id, env);
            env.reply(ticket, Reply::Join(self.joined(&id)));
        }
    }

    /// Each member votes for its favourite among the protocols that all support.
    pub(super) fn choose_protocol(&self) -> Option<Name> {
        let offered = self.members.values().next()?.protocols.iter().map(|(name, _)| name);
        let mut votes: Vec<(&Name, usize)> =
            offered.filter(|name| self.all_support(name)).map(|name| (name, 0)).collect();
        for member in self.members.values() {
            let mut wanted = member.protocols.iter();
            if let Some(choice) = wanted.find_map(|(name, _)| votes.iter().position(|(common, _)| *common == name)) {
                votes[choice].1 += 1;
            }
        }
        votes.into_iter().min_by_key(|(_, count)| Reverse(*count)).map(|(name, _)| name.clone())
    }

    pub(super) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        ticket: Ticket,
        env: &mut Env,
    ) -> Result<(), ResponseError> {
        let instance_id = request.group_instance_id.as_deref();
        let id = self.identify_in_generation(&request.member_id, instance_id, request.generation_id)?;
        if request.protocol_type.as_deref().is_some_and(|asked| *asked != *self.protocol_type)
            || request.protocol_name.as_deref().zip(self.protocol.as_deref()).is_some_and(|(asked, ours)| asked != ours)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if !matches!(self.phase, Phase::Syncing | Phase::Stable) {
            return Err(ResponseError::RebalanceInProgress);
        }
        if self.unsynced.remove(&id) && self.unsynced.is_empty() {
            env.cancel_timer(&self.id, Timeout::Rebalance);
        }
        if self.phase == Phase::Stable {
            self.answer_sync(&id, ticket, Ok(()), env);
            return Ok(());
        }
        if let Some(member) = self.members.get_mut(&id) {
            member.refuse_waiting_requests(ResponseError::RebalanceInProgress, env);
            member.syncing = Some(ticket);
        }
        if self.leader == Some(id) {
            self.adopt_assignment(request, env);
        }
        Ok(())
    }

    fn adopt_assignment(&mut self, request: &SyncGroupRequest, env: &mut Env) {
        for share in &request.assignments {
            if let Some(member) = self.members.get_mut(share.member_id.as_str()) {
                member.assignment = Bytes::copy_from_slice(&share.assignment);
            }
        }
        self.enter(Phase::Stable, env);
        if self.store(env) {
            tracing::info!("group {:?} has {} members in generation {}", self.id, self.members.len(), self.generation);
            self.answer_syncs(Ok(()), env);
        } else {
            self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
            self.answer_syncs(Err(ResponseError::UnknownServerError), env);
            self.rebalance(env);
        }
    }

    fn answer_syncs(&mut self, outcome: Result<(), ResponseError>, env: &mut Env) {
        let waiting = self.members.iter_mut().filter_map(|(id, member)| Some((id.clone(), member.syncing.take()?)));
        for (id, ticket) in waiting.collect::<Vec<_>>() {
            self.answer_sync(&id, ticket, outcome, env);
        }
    }

    fn answer_sync(&self, id: &Name, ticket: Ticket, outcome: Result<(), ResponseError>, env: &mut Env) {
        let response = match outcome {
            Ok(()) => SyncGroupResponse::default()
                .with_protocol_type(Some(self.protocol_type.wire()))
                .with_protocol_name(self.protocol.as_ref().map(Name::wire))
                .with_assignment(self.members.get(id).map(|member| member.assignment.clone()).unwrap_or_default()),
            Err(error) => sync_refusal(error),
        };
        self.extend_session(id, env);
        env.reply(ticket, Reply::Sync(response));
    }

    fn enter(&mut self, phase: Phase, env: &Env) {
        self.phase = phase;
        self.phase_since = Some(env.now.unix_ms);
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }
}
