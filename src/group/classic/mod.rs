//! The classic protocol: members join, one of them assigns, and all fetch their share.

mod join;
mod json;
mod rebalance;
mod requests;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};

use super::env::{Env, Reply, Ticket};
use super::state::{CONSUMER_PROTOCOL_TYPE, InUse};
use super::timers::Timeout;
use super::weight;
use crate::coordinator::Name;
use crate::protocol::decode_subscription;
pub use requests::{Invitations, join_refusal, sync_refusal};
pub use stored::decode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Empty,
    /// A group that was empty waits a little for more members, so that it does not rebalance once for each.
    Gathering {
        until: Duration,
        grew: bool,
    },
    Joining,
    /// Waiting for the leader's assignment.
    Syncing,
    Stable,
}

pub struct ClassicGroup {
    pub id: Name,
    /// Empty until the first member has joined.
    pub protocol_type: Name,
    protocol: Option<Name>,
    phase: Phase,
    phase_since: Option<i64>,
    generation: i32,
    leader: Option<Name>,
    members: BTreeMap<Name, Member>,
    /// Member ids by `group.instance.id`.
    instances: BTreeMap<Name, Name>,
    /// Ids handed out with MEMBER_ID_REQUIRED whose owners have yet to come back.
    invited: BTreeSet<Name>,
    /// Members of this generation that have yet to ask for their share.
    unsynced: BTreeSet<Name>,
}

#[derive(Default)]
struct Member {
    instance_id: Option<Name>,
    client_id: Name,
    host: Name,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    /// Names and metadata, most wanted first.
    protocols: Vec<(Name, Bytes)>,
    assignment: Bytes,
    joining: Option<Ticket>,
    syncing: Option<Ticket>,
    /// It has not been part of a generation yet.
    is_new: bool,
}

impl Member {
    fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| **name == *protocol).map(|(_, metadata)| metadata)
    }

    fn weight(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, metadata)| (&**name, &metadata[..]));
        weight::of_classic_member(&self.client_id, self.instance_id.as_deref(), protocols) + self.assignment.len()
    }

    fn refuse_waiting_requests(&mut self, error: ResponseError, env: &mut Env) {
        if let Some(ticket) = self.joining.take() {
            env.reply(ticket, Reply::Join(join_refusal(error)));
        }
        if let Some(ticket) = self.syncing.take() {
            env.reply(ticket, Reply::Sync(sync_refusal(error)));
        }
    }
}

impl ClassicGroup {
    pub fn new(id: Name) -> Self {
        Self {
            id,
            protocol_type: Name::default(),
            protocol: None,
            phase: Phase::Empty,
            phase_since: None,
            generation: 0,
            leader: None,
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            invited: BTreeSet::new(),
            unsynced: BTreeSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    /// Invitations have a bound of their own.
    pub fn weight(&self) -> usize {
        let names = self.protocol_type.len() + self.protocol.as_deref().map_or(0, str::len);
        names + self.members.values().map(Member::weight).sum::<usize>()
    }

    pub fn awaits_members(&self) -> bool {
        !self.invited.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        self.is_empty() && self.protocol_type.is_empty() && !self.awaits_members()
    }

    pub fn empty_since(&self) -> Option<i64> {
        self.phase_since.filter(|_| self.is_empty())
    }

    pub fn reads_topics(&self) -> bool {
        *self.protocol_type == *CONSUMER_PROTOCOL_TYPE
    }

    pub fn in_use(&self) -> InUse {
        // A rebalance that all have left says nothing of what the group reads, and it does not count as empty yet.
        if !self.is_empty() && (!self.reads_topics() || self.members.is_empty()) {
            return InUse::Unknown;
        }
        let mut topics = BTreeSet::new();
        let all_read = self.members.values().try_for_each(|member| {
            let subscription = decode_subscription(self.metadata_of(member)?.clone()).ok()?;
            topics.extend(subscription.topics.iter().map(|name| Name::new(name)));
            Some(())
        });
        all_read.map_or(InUse::Unknown, |()| InUse::Topics(topics))
    }

    pub fn state_name(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn describe(&self) -> DescribedGroup {
        let stable = self.phase == Phase::Stable;
        let members = self.members.iter().map(|(id, member)| {
            let described = DescribedGroupMember::default()
                .with_member_id(id.wire())
                .with_group_instance_id(member.instance_id.as_ref().map(Name::wire))
                .with_client_id(member.client_id.wire())
                .with_client_host(member.host.wire());
            match self.metadata_of(member).filter(|_| stable) {
                Some(metadata) => {
                    described.with_member_metadata(metadata.clone()).with_member_assignment(member.assignment.clone())
                }
                None => described,
            }
        });
        DescribedGroup::default()
            .with_group_id(GroupId(self.id.wire()))
            .with_group_state(self.state_name().into())
            .with_protocol_type(self.protocol_type.wire())
            .with_protocol_data(self.protocol.as_ref().filter(|_| stable).map(Name::wire).unwrap_or_default())
            .with_members(members.collect())
    }

    pub fn admit_commit(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
        env: &mut Env,
    ) -> Result<(), ResponseError> {
        let member_id = self.identify_in_generation(member_id, instance_id, generation)?;
        if self.phase == Phase::Syncing {
            return Err(ResponseError::RebalanceInProgress);
        }
        self.extend_session(&member_id, env);
        Ok(())
    }

    pub fn resume(&self, env: &mut Env) {
        self.members.keys().for_each(|id| self.extend_session(id, env));
    }

    fn metadata_of<'a>(&self, member: &'a Member) -> Option<&'a Bytes> {
        member.metadata(self.protocol.as_ref()?)
    }

    fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Result<Name, ResponseError> {
        if let Some(instance_id) = instance_id
            && **self.instances.get(instance_id).ok_or(ResponseError::UnknownMemberId)? != *member_id
        {
            return Err(ResponseError::FencedInstanceId);
        }
        self.members.get_key_value(member_id).map(|(id, _)| id.clone()).ok_or(ResponseError::UnknownMemberId)
    }

    pub fn identify_in_generation(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<Name, ResponseError> {
        let member_id = self.identify(member_id, instance_id)?;
        if generation == self.generation { Ok(member_id) } else { Err(ResponseError::IllegalGeneration) }
    }

    fn extend_session(&self, member_id: &Name, env: &mut Env) {
        if let Some(member) = self.members.get(member_id) {
            env.start_timer(&self.id, Timeout::Session(member_id.clone()), member.session_timeout);
        }
    }

    fn insert(&mut self, id: Name, member: Member) {
        if let Some(instance_id) = &member.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, member);
    }

    /// Takes out a member or an invitation. A request of the member's that is waiting gets `error`.
    fn remove(&mut self, id: &Name, error: ResponseError, env: &mut Env) -> Option<Member> {
        env.cancel_timer(&self.id, Timeout::Session(id.clone()));
        self.invited.remove(id);
        self.unsynced.remove(id);
        let mut member = self.members.remove(id)?;
        member.refuse_waiting_requests(error, env);
        if let Some(instance_id) = &member.instance_id {
            self.instances.remove(instance_id);
        }
        self.leader.take_if(|leader| leader == id);
        Some(member)
    }
}
