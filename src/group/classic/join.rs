//! The ways into a classic group.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{ClassicGroup, Member, Phase, join_refusal};
use crate::coordinator::Name;
use crate::group::env::{Caller, Env, Reply, Ticket};
use crate::group::timers::{Timeout, from_millis};
use crate::group::weight;

/// Old clients join anew each time their request times out. This clears out the attempts that they gave up on.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_ID_PREFIX_CHARS: usize = 255;

pub struct Join<'a> {
    pub request: &'a JoinGroupRequest,
    pub caller: &'a Caller,
    pub ticket: Ticket,
}

impl Join<'_> {
    /// The most that it can add to its group.
    pub(super) fn weight(&self) -> usize {
        let Self { request, caller, .. } = self;
        let protocols = request.protocols.iter().map(|it| (it.name.as_str(), &it.metadata[..]));
        let member = weight::of_classic_member(&caller.client_id, request.group_instance_id.as_deref(), protocols);
        member + request.protocol_type.len()
    }

    pub(super) fn is_from_member_of(&self, group: &ClassicGroup) -> bool {
        group.members.contains_key(self.request.member_id.as_str())
            || self.request.group_instance_id.as_deref().is_some_and(|id| group.instances.contains_key(id))
    }

    fn offers_the_same_as(&self, member: &Member) -> bool {
        let offered = self.request.protocols.iter().map(|protocol| (protocol.name.as_str(), &protocol.metadata));
        offered.eq(member.protocols.iter().map(|(name, metadata)| (&**name, metadata)))
    }

    fn update(&self, member: &mut Member) {
        let Self { request, caller, .. } = self;
        let protocols = request.protocols.iter();
        member.protocols = protocols.map(|it| (Name::new(&it.name), Bytes::copy_from_slice(&it.metadata))).collect();
        member.instance_id = member.instance_id.take().or_else(|| {
            // Only a first join can make a member static.
            request.group_instance_id.as_deref().filter(|_| request.member_id.is_empty()).map(Name::new)
        });
        member.client_id = caller.client_id.clone();
        member.host = caller.host.clone();
        member.session_timeout = from_millis(request.session_timeout_ms);
        member.rebalance_timeout = match caller.version {
            0 => member.session_timeout,
            _ => from_millis(request.rebalance_timeout_ms),
        };
    }
}

impl ClassicGroup {
    /// Returns the id that the caller was told to come back with, if it was.
    pub(super) fn join(&mut self, join: &Join, env: &mut Env) -> Result<Option<Name>, ResponseError> {
        let (member_id, instance_id) = (join.request.member_id.as_str(), join.request.group_instance_id.as_deref());
        let replaced = instance_id.filter(|_| member_id.is_empty()).and_then(|id| self.instances.get(id)).cloned();
        if !self.has_room_for(replaced.as_deref().unwrap_or(member_id), env.config.max_size) {
            // A group that is over a lowered limit sheds those who rejoin last.
            if let Ok(id) = self.identify(member_id, instance_id) {
                self.remove(&id, ResponseError::GroupMaxSizeReached, env);
                self.rebalance(env);
            }
            return Err(ResponseError::GroupMaxSizeReached);
        }
        if !self.is_compatible(join.request) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if member_id.is_empty() {
            let prefix: String =
                instance_id.unwrap_or(&join.caller.client_id).chars().take(MAX_ID_PREFIX_CHARS).collect();
            let id = Name::new(&format!("{prefix}-{}", env.random_uuid()));
            match replaced {
                Some(old_id) => self.replace_static(&old_id, id, join, env),
                None if instance_id.is_none() && join.caller.version >= 4 => {
                    return Ok(Some(self.invite(id, join, env)));
                }
                None => self.add(id, join, env),
            }
        } else if let Some(id) = self.invited.take(member_id) {
            self.add(id, join, env);
        } else {
            let id = self.identify(member_id, instance_id)?;
            self.rejoin(&id, join, env);
        }
        Ok(None)
    }

    fn has_room_for(&self, member_id: &str, max_size: usize) -> bool {
        if self.members.len() < max_size {
            return true;
        }
        let member = self.members.get(member_id);
        match self.phase {
            Phase::Gathering { .. } | Phase::Joining => {
                member.is_some_and(|member| member.joining.is_some())
                    || self.members.values().filter(|member| member.joining.is_some()).count() < max_size
            }
            Phase::Empty | Phase::Syncing | Phase::Stable => member.is_some(),
        }
    }

    fn is_compatible(&self, request: &JoinGroupRequest) -> bool {
        (self.is_empty() || *self.protocol_type == *request.protocol_type)
            && request.protocols.iter().any(|protocol| self.all_support(&protocol.name))
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.metadata(protocol).is_some())
    }

    fn invite(&mut self, id: Name, join: &Join, env: &mut Env) -> Name {
        self.invited.insert(id.clone());
        env.start_timer(&self.id, Timeout::Session(id.clone()), from_millis(join.request.session_timeout_ms));
        env.reply(join.ticket, Reply::Join(join_refusal(ResponseError::MemberIdRequired).with_member_id(id.wire())));
        id
    }

    fn add(&mut self, id: Name, join: &Join, env: &mut Env) {
        let mut member = Member { joining: Some(join.ticket), is_new: true, ..Member::default() };
        join.update(&mut member);
        self.protocol_type = Name::new(&join.request.protocol_type);
        env.start_timer(&self.id, Timeout::Session(id.clone()), NEW_MEMBER_TIMEOUT);
        self.insert(id, member);
        if let Phase::Gathering { grew, .. } = &mut self.phase {
            *grew = true;
        }
        self.rebalance(env);
    }

    fn rejoin(&mut self, id: &Name, join: &Join, env: &mut Env) {
        let is_leader = self.leader.as_ref() == Some(id);
        let Some(member) = self.members.get_mut(id) else { return };
        // A member that merely missed its answer gets it again. The leader of a stable group rejoins to assign anew.
        if join.offers_the_same_as(member)
            && (self.phase == Phase::Syncing || self.phase == Phase::Stable && !is_leader)
        {
            self.extend_session(id, env);
            return env.reply(join.ticket, Reply::Join(self.joined(id)));
        }
        join.update(member);
        member.refuse_waiting_requests(ResponseError::RebalanceInProgress, env);
        member.joining = Some(join.ticket);
        self.rebalance(env);
    }

    /// A static member has restarted. It takes the place of its former self, without a rebalance if it can.
    fn replace_static(&mut self, old_id: &Name, id: Name, join: &Join, env: &mut Env) {
        let former_leader = self.leader.clone();
        if self.unsynced.contains(old_id) {
            self.unsynced.insert(id.clone());
        }
        let Some(mut member) = self.remove(old_id, ResponseError::FencedInstanceId, env) else { return };
        join.update(&mut member);
        self.insert(id.clone(), member);
        self.extend_session(&id, env);
        if self.phase == Phase::Stable && self.choose_protocol() == self.protocol && self.store(env) {
            let mut response = self.joined(&id);
            if join.caller.version >= 9 {
                response.skip_assignment = self.leader.as_ref() == Some(&id);
            } else {
                // These versions cannot tell a leader not to assign, so it must not learn that it leads.
                response.leader = former_leader.unwrap_or_default().wire();
                response.members.clear();
            }
            return env.reply(join.ticket, Reply::Join(response));
        }
        if let Some(member) = self.members.get_mut(&id) {
            member.joining = Some(join.ticket);
        }
        self.rebalance(env);
    }

    pub(super) fn joined(&self, id: &Name) -> JoinGroupResponse {
        let mut response = JoinGroupResponse::default()
            .with_member_id(id.wire())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.wire()))
            .with_protocol_name(Some(self.protocol.clone().unwrap_or_default().wire()))
            .with_leader(self.leader.clone().unwrap_or_default().wire());
        if self.leader.as_ref() == Some(id) {
            let members = self.members.iter().map(|(id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(id.wire())
                    .with_group_instance_id(member.instance_id.as_ref().map(Name::wire))
                    .with_metadata(self.metadata_of(member).cloned().unwrap_or_default())
            });
            response.members = members.collect();
        }
        response
    }
}
