//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup: what is checked before a group sees them.

use std::collections::VecDeque;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::join::Join;
use super::{ClassicGroup, Phase};
use crate::coordinator::{Claim, MAX_STRING_BYTES, Name};
use crate::group::check_group_id;
use crate::group::coordinator::{Groups, with_group};
use crate::group::env::{Caller, Env, Reply, Ticket};
use crate::group::state::Membership;
use crate::group::timers::from_millis;

/// Choosing a protocol takes time in the square of this. Clients offer a handful.
const MAX_PROTOCOLS: usize = 64;

pub fn join_refusal(error: ResponseError) -> JoinGroupResponse {
    JoinGroupResponse::default().with_error_code(error.code()).with_generation_id(-1)
}

pub fn sync_refusal(error: ResponseError) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}

/// The latest member ids that were handed out, with their groups. Asking for one costs a client nothing, so the
/// oldest are withdrawn when there are too many; an owner that does come back is told to ask again.
#[derive(Default)]
pub struct Invitations {
    oldest_first: VecDeque<(Name, Name)>,
    bytes: usize,
}

impl Invitations {
    const MAX_BYTES: usize = 2 << 20;

    fn cost((group, member): &(Name, Name)) -> usize {
        const BOOKKEEPING_BYTES: usize = 400;
        BOOKKEEPING_BYTES + group.len() + member.len()
    }

    fn push(&mut self, invitation: (Name, Name)) {
        self.bytes += Self::cost(&invitation);
        self.oldest_first.push_back(invitation);
    }

    fn pop_excess(&mut self) -> Option<(Name, Name)> {
        let invitation = (self.bytes > Self::MAX_BYTES).then(|| self.oldest_first.pop_front())??;
        self.bytes -= Self::cost(&invitation);
        Some(invitation)
    }
}

impl Groups {
    /// The answer comes as a reply to `ticket`, in this step or a later one.
    pub fn join(&mut self, request: &JoinGroupRequest, caller: &Caller, ticket: Ticket) {
        if let Err(error) = self.try_join(&Join { request, caller, ticket }) {
            self.env.reply(ticket, Reply::Join(join_refusal(error).with_member_id(request.member_id.clone())));
        }
        while let Some((group_id, member_id)) = self.invitations.pop_excess() {
            if let Ok((group, env)) = self.classic(&group_id) {
                group.withdraw_invitation(&member_id, env);
            }
            self.forget_if_blank(&group_id);
        }
    }

    fn try_join(&mut self, join: &Join) -> Result<(), ResponseError> {
        check_join(join.request, &self.env)?;
        let is_member = self.classic(&join.request.group_id).is_ok_and(|(group, _)| join.is_from_member_of(group));
        let claim = if is_member { Claim::Resident } else { Claim::Newcomer };
        self.make_room(&join.request.group_id, claim, join.weight()).map_err(|_| ResponseError::GroupMaxSizeReached)?;
        with_group(&mut self.groups, &join.request.group_id, |group| {
            if group.is_empty()
                && join.request.member_id.is_empty()
                && matches!(group.membership, Membership::Consumer(_))
            {
                group.reset_membership(&mut self.env);
            }
            match &mut group.membership {
                Membership::Classic(classic) => {
                    if let Some(member_id) = classic.join(join, &mut self.env)? {
                        self.invitations.push((classic.id.clone(), member_id));
                    }
                    Ok(())
                }
                Membership::Consumer(consumer) if consumer.is_empty() => Err(ResponseError::UnknownMemberId),
                Membership::Consumer(_) => Err(ResponseError::InconsistentGroupProtocol),
            }
        })
    }

    /// The answer comes as a reply to `ticket`, in this step or a later one.
    pub fn sync(&mut self, request: &SyncGroupRequest, ticket: Ticket) {
        if let Err(error) = self.try_sync(request, ticket) {
            self.env.reply(ticket, Reply::Sync(sync_refusal(error)));
        }
    }

    fn try_sync(&mut self, request: &SyncGroupRequest, ticket: Ticket) -> Result<(), ResponseError> {
        self.classic(&request.group_id)?;
        // Larger assignments cannot be stored, and are not kept.
        let bytes =
            request.assignments.iter().map(|it| it.assignment.len()).sum::<usize>().min(self.env.max_batch_bytes);
        self.make_room(&request.group_id, Claim::Resident, bytes).map_err(|_| ResponseError::PolicyViolation)?;
        self.classic(&request.group_id).and_then(|(group, env)| group.sync(request, ticket, env))
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest) -> Result<(), ResponseError> {
        let (group, env) = self.classic(&request.group_id)?;
        let instance_id = request.group_instance_id.as_deref();
        let id = group.identify_in_generation(&request.member_id, instance_id, request.generation_id)?;
        group.extend_session(&id, env);
        match group.phase {
            Phase::Syncing | Phase::Stable => Ok(()),
            _ => Err(ResponseError::RebalanceInProgress),
        }
    }

    /// One result for each of `leaving`.
    pub fn leave(
        &mut self,
        group_id: &str,
        leaving: &[MemberIdentity],
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        check_group_id(group_id)?;
        let Ok((group, env)) = self.classic(group_id) else {
            return Ok(vec![Err(ResponseError::UnknownMemberId); leaving.len()]);
        };
        let members_before = group.members.len();
        let results = leaving.iter().map(|who| {
            let instance_id = who.group_instance_id.as_deref();
            let id = match group.invited.get(who.member_id.as_str()) {
                Some(id) => id.clone(),
                // An operator removes a static member by its instance id alone.
                None if who.member_id.is_empty() => {
                    instance_id.and_then(|id| group.instances.get(id)).ok_or(ResponseError::UnknownMemberId)?.clone()
                }
                None => group.identify(&who.member_id, instance_id)?,
            };
            group.remove(&id, ResponseError::UnknownMemberId, env);
            Ok(())
        });
        let results = results.collect();
        match group.members.len() < members_before {
            true => group.rebalance(env),
            false => group.finish_joining_if_complete(env),
        }
        self.forget_if_blank(group_id);
        Ok(results)
    }

    fn classic(&mut self, id: &str) -> Result<(&mut ClassicGroup, &mut Env), ResponseError> {
        check_group_id(id)?;
        match self.groups.get_mut(id).map(|group| &mut group.membership) {
            Some(Membership::Classic(group)) => Ok((group, &mut self.env)),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }
}

fn check_join(request: &JoinGroupRequest, env: &Env) -> Result<(), ResponseError> {
    check_group_id(&request.group_id)?;
    let allowed = env.config.min_session_timeout..=env.config.max_session_timeout;
    if request.session_timeout_ms < 0 || !allowed.contains(&from_millis(request.session_timeout_ms)) {
        return Err(ResponseError::InvalidSessionTimeout);
    }
    if request.protocol_type.is_empty() || request.protocols.is_empty() {
        return Err(ResponseError::InconsistentGroupProtocol);
    }
    let names = request.protocols.iter().map(|protocol| &protocol.name);
    let mut strings = names.chain([&request.protocol_type]).chain(&request.group_instance_id);
    if request.protocols.len() > MAX_PROTOCOLS || strings.any(|text| text.len() > MAX_STRING_BYTES) {
        return Err(ResponseError::InvalidRequest);
    }
    // Such a member could never be stored.
    if request.protocols.iter().any(|protocol| protocol.metadata.len() > env.max_batch_bytes) {
        return Err(ResponseError::MessageTooLarge);
    }
    Ok(())
}
