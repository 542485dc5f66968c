//! The controllers' quorum.

use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use serde::Serialize;

use crate::cli::tools::wire::{check_message, only, topic_name};
use crate::client::{Cluster, join_address};

#[derive(Serialize)]
pub struct Quorum {
    pub leader: i32,
    pub epoch: i32,
    pub high_watermark: i64,
    pub members: Vec<Member>,
}

#[derive(Serialize)]
pub struct Member {
    pub id: i32,
    pub role: &'static str,
    pub address: Option<String>,
    /// Entries of the metadata log that it lacks, if the leader has heard from it.
    pub lag: Option<i64>,
    /// How long the leader has not heard from it.
    pub silent_ms: Option<i64>,
}

pub fn describe(cluster: &mut Cluster) -> anyhow::Result<Quorum> {
    let log = TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
    let request =
        DescribeQuorumRequest::default().with_topics(vec![log.with_partitions(vec![PartitionData::default()])]);
    let response = cluster.retry(|cluster| cluster.any()?.call(&request))?;
    let action = || "cannot describe the controllers' quorum".into();
    check_message(response.error_code, response.error_message.as_ref(), action)?;
    let log = only(only(response.topics)?.partitions)?;
    check_message(log.error_code, log.error_message.as_ref(), action)?;

    // The leader's own time stands for now, so that our clock does not matter.
    let now = log.current_voters.iter().map(|voter| voter.last_fetch_timestamp).max().unwrap_or(0);
    let member = |state: &ReplicaState, role| {
        let node = response.nodes.iter().find(|node| node.node_id == state.replica_id);
        let listener = node.and_then(|node| node.listeners.first());
        Member {
            id: state.replica_id.0,
            role: if state.replica_id == log.leader_id { "leader" } else { role },
            address: listener.map(|listener| join_address(&listener.host, listener.port.into())),
            lag: (state.log_end_offset >= 0).then(|| log.high_watermark.saturating_sub(state.log_end_offset).max(0)),
            silent_ms: (state.last_fetch_timestamp >= 0).then(|| now.saturating_sub(state.last_fetch_timestamp).max(0)),
        }
    };
    let voters = log.current_voters.iter().map(|state| member(state, "voter"));
    let mut members: Vec<_> = voters.chain(log.observers.iter().map(|state| member(state, "observer"))).collect();
    members.sort_by_key(|member| (member.role == "observer", member.id));
    Ok(Quorum { leader: log.leader_id.0, epoch: log.leader_epoch, high_watermark: log.high_watermark, members })
}
