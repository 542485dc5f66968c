//! ConsumerGroupHeartbeat: what is checked before a group sees it.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::heartbeat::describes_member;
use super::{AWAY_EPOCH, ConsumerGroup, JOIN_EPOCH, pattern};
use crate::coordinator::{Claim, MAX_STRING_BYTES};
use crate::group::Refusal;
use crate::group::coordinator::{Groups, with_group};
use crate::group::env::{Caller, Env};
use crate::group::state::Membership;
use crate::group::weight::{self, Full};

impl Groups {
    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        caller: &Caller,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        check_fields(request, caller.version)?;
        check_subscription(request, &self.env)?;
        self.make_room_for_member(request, caller)?;
        let (id, env) = (request.group_id.as_str(), &mut self.env);
        with_group(&mut self.groups, id, |group| {
            let is_empty = group.is_empty();
            match &mut group.membership {
                Membership::Consumer(consumer) => consumer.heartbeat(request, caller, env),
                Membership::Classic(_) if request.member_epoch != JOIN_EPOCH => {
                    Err(Refusal::not_found(format!("Consumer group {id} not found.")))
                }
                Membership::Classic(_) if !is_empty => Err(Refusal::not_found(format!(
                    "Group {id} has members with group.protocol=classic, and a group cannot mix protocols: stop them \
                     before starting members with group.protocol=consumer."
                ))),
                Membership::Classic(_) => {
                    group.reset_membership(env);
                    let mut consumer = ConsumerGroup::new(group.id().clone());
                    let response = consumer.heartbeat(request, caller, env)?;
                    group.membership = Membership::Consumer(consumer);
                    Ok(response)
                }
            }
        })
    }

    fn make_room_for_member(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        caller: &Caller,
    ) -> Result<(), Refusal> {
        let is_known = |group: &ConsumerGroup| {
            group.members.contains_key(request.member_id.as_str())
                || request.instance_id.as_deref().is_some_and(|id| group.instances.contains_key(id))
        };
        let is_newcomer = request.member_epoch == JOIN_EPOCH && {
            let membership = self.groups.get(request.group_id.as_str()).map(|group| &group.membership);
            !matches!(membership, Some(Membership::Consumer(group)) if is_known(group))
        };
        let topics = request.subscribed_topic_names.iter().flatten().map(|name| &name.0);
        let names = [&request.instance_id, &request.rack_id, &request.subscribed_topic_regex].into_iter().flatten();
        let names = names.chain(topics).chain([&request.member_id]).map(|name| name.as_str());
        let bytes = match request.member_epoch >= JOIN_EPOCH && describes_member(request) {
            true => weight::of_consumer_member(names.chain([&*caller.client_id])),
            false => 0,
        };
        let claim = if is_newcomer { Claim::Newcomer } else { Claim::Resident };
        self.make_room(&request.group_id, claim, bytes).map_err(|Full(why)| {
            Refusal::new(ResponseError::GroupMaxSizeReached, format!("The group cannot grow: {why}."))
        })
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::invalid(otherwise)) }
}

fn check_fields(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), Refusal> {
    let is_joining = request.member_epoch == JOIN_EPOCH;
    // From version 1 on, clients make up their own ids.
    let member_id = (version >= 1 || !is_joining || !request.member_id.is_empty()).then_some(&request.member_id);
    let ids = [
        ("group id", Some(&request.group_id.0)),
        ("member id", member_id),
        ("instance id", request.instance_id.as_ref()),
        ("rack id", request.rack_id.as_ref()),
    ];
    for (what, id) in ids {
        if id.is_some_and(|id| id.trim().is_empty() || id.len() > MAX_STRING_BYTES) {
            return Err(Refusal::invalid(format!("The {what} is blank, or longer than {MAX_STRING_BYTES} bytes.")));
        }
    }
    require(request.member_epoch >= AWAY_EPOCH, "The member epoch is below -2.")?;
    require(
        request.member_epoch != AWAY_EPOCH || request.instance_id.is_some(),
        "Only a member with an instance id can leave with epoch -2.",
    )?;
    if is_joining {
        require(request.rebalance_timeout_ms != -1, "A joining member must give its rebalance timeout.")?;
        require(
            request.topic_partitions.as_ref().is_some_and(Vec::is_empty),
            "A joining member must give an empty list of partitions.",
        )?;
        require(
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some(),
            "A joining member must give topic names or a regular expression.",
        )?;
    }
    Ok(())
}

fn check_subscription(request: &ConsumerGroupHeartbeatRequest, env: &Env) -> Result<(), Refusal> {
    let offered = &env.config.consumer_assignors;
    if let Some(asked) = request.server_assignor.as_deref()
        && !offered.iter().any(|name| name == asked)
    {
        let message = format!("group.consumer.assignors offers {}, and not {asked}.", offered.join(" and "));
        return Err(Refusal::new(ResponseError::UnsupportedAssignor, message));
    }
    let names = request.subscribed_topic_names.as_deref().unwrap_or_default();
    require(
        names.iter().all(|name| name.len() <= MAX_STRING_BYTES)
            && names.iter().map(|name| name.len() + 1).sum::<usize>() <= env.max_batch_bytes,
        "The subscribed topic names do not fit in max.message.bytes of __consumer_offsets.",
    )?;
    let problem = match request.subscribed_topic_regex.as_deref() {
        None | Some("") => return Ok(()),
        Some(text) if text.len() > MAX_STRING_BYTES => format!("it is longer than {MAX_STRING_BYTES} bytes"),
        Some(text) => match pattern::check(text) {
            Ok(()) => return Ok(()),
            Err(problem) => problem,
        },
    };
    Err(Refusal::new(ResponseError::InvalidRegularExpression, format!("Cannot use the regular expression: {problem}")))
}
