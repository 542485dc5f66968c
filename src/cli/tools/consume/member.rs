//! Membership of a group, by the classic protocol, which every broker has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use crate::cli::tools::assignment::{self, ASSIGNOR, PROTOCOL_TYPE};
use crate::cli::tools::commits;
use crate::cli::tools::wire::{Offsets, Partition, group_id, text};
use crate::client::{Cluster, Error, Options, Result, check};

const SESSION_TIMEOUT_MS: i32 = 30_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A rebalance waits for the slowest member, and most clients allow themselves five minutes.
const REBALANCE_WAIT: Duration = Duration::from_secs(330);
/// Later versions only add leaving for many members at once.
const SINGLE_MEMBER_LEAVE: i16 = 2;

pub struct Member<'a> {
    group: &'a str,
    topics: &'a [String],
    id: StrBytes,
    generation: i32,
    last_heartbeat: Instant,
}

/// Whether the error only means that the member must join again.
pub fn is_rebalance(error: &Error) -> bool {
    use ResponseError::{IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
    matches!(
        error,
        Error::Refused { error: RebalanceInProgress | IllegalGeneration | UnknownMemberId | MemberIdRequired, .. }
    )
}

impl<'a> Member<'a> {
    pub fn new(group: &'a str, topics: &'a [String]) -> Self {
        Self { group, topics, id: StrBytes::default(), generation: -1, last_heartbeat: Instant::now() }
    }

    pub fn group(&self) -> &str {
        self.group
    }

    /// Takes part in a rebalance, and returns this member's partitions in order.
    pub fn join(&mut self, cluster: &mut Cluster) -> Result<Vec<Partition>> {
        loop {
            match cluster.retry(|cluster| self.try_join(cluster)) {
                Err(Error::Refused { error: ResponseError::UnknownMemberId, .. }) => self.id = StrBytes::default(),
                Err(error) if is_rebalance(&error) => {}
                Err(Error::Refused { error: error @ ResponseError::InconsistentGroupProtocol, action }) => {
                    let action = format!(
                        "{action}, whose members do not all use group.protocol=classic and offer the {ASSIGNOR} assignor"
                    );
                    return Err(Error::Refused { action, error });
                }
                outcome => return outcome,
            }
        }
    }

    /// Sends a heartbeat if one is due.
    pub fn heartbeat(&mut self, cluster: &mut Cluster) -> Result<()> {
        if self.last_heartbeat.elapsed() < HEARTBEAT_INTERVAL {
            return Ok(());
        }
        self.last_heartbeat = Instant::now();
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(self.group))
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation);
        cluster.retry(|cluster| {
            let response = cluster.coordinator(self.group)?.call(&request)?;
            check(response.error_code, || format!("cannot stay in group {:?}", self.group))
        })
    }

    pub fn commit(&self, cluster: &mut Cluster, positions: &Offsets) -> Result<()> {
        commits::write_offsets(cluster, self.group, Some((&self.id, self.generation)), positions)
    }

    /// A courtesy: if it fails, the session ends by itself.
    pub fn leave(&self, cluster: &mut Cluster) {
        let request = LeaveGroupRequest::default().with_group_id(group_id(self.group)).with_member_id(self.id.clone());
        if !self.id.is_empty() && cluster.any().is_ok() {
            let _ = cluster.coordinator(self.group).and_then(|broker| broker.call_up_to(&request, SINGLE_MEMBER_LEAVE));
        }
    }

    fn try_join(&mut self, cluster: &mut Cluster) -> Result<Vec<Partition>> {
        let group = self.group;
        let action = || format!("cannot join group {group:?}");
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text(ASSIGNOR))
            .with_metadata(assignment::encode_subscription(self.topics));
        let join = JoinGroupRequest::default()
            .with_group_id(group_id(group))
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(SESSION_TIMEOUT_MS)
            .with_protocol_type(text(PROTOCOL_TYPE))
            .with_protocols(vec![protocol]);
        let joined = self.call_patiently(cluster, &join)?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id.clone();
        }
        check(joined.error_code, action)?;
        self.generation = joined.generation_id;

        let sync = SyncGroupRequest::default()
            .with_group_id(group_id(group))
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(PROTOCOL_TYPE)))
            .with_protocol_name(Some(text(ASSIGNOR)))
            .with_assignments(if joined.leader == self.id { share_out(cluster, &joined)? } else { Vec::new() });
        let synced = self.call_patiently(cluster, &sync)?;
        check(synced.error_code, action)?;
        let mut partitions = assignment::decode_assignment(&synced.assignment).ok_or_else(|| Error::Refused {
            action: format!("{}: its leader sent an unreadable assignment", action()),
            error: ResponseError::InvalidRequest,
        })?;
        partitions.sort();
        Ok(partitions)
    }

    fn call_patiently<R: Request>(&self, cluster: &mut Cluster, request: &R) -> Result<R::Response> {
        let coordinator = cluster.coordinator(self.group)?;
        coordinator.set_timeout(REBALANCE_WAIT)?;
        let response = coordinator.call(request)?;
        coordinator.set_timeout(Options::default().request_timeout)?;
        Ok(response)
    }
}

/// The leader's work. The other members may read other topics than ours.
fn share_out(cluster: &mut Cluster, joined: &JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>> {
    let subscriptions: BTreeMap<String, BTreeSet<String>> = (joined.members.iter())
        .map(|member| {
            (member.member_id.to_string(), assignment::decode_subscription(&member.metadata).unwrap_or_default())
        })
        .collect();
    let topics: BTreeSet<&str> = subscriptions.values().flatten().map(String::as_str).collect();
    let found = cluster.metadata(Some(&Vec::from_iter(topics)), false)?.topics.into_iter();
    let counts = found.filter_map(|topic| Some((topic.name?.to_string(), topic.partitions.len()))).collect();
    let shares = assignment::assign(&subscriptions, &counts).into_iter().map(|(id, partitions)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(text(id))
            .with_assignment(assignment::encode_assignment(&partitions))
    });
    Ok(shares.collect())
}
