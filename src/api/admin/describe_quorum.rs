use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse, describe_quorum_request};
use uuid::Uuid;

use super::wire::text;
use crate::api::handler::{Context, Handler};
use crate::cluster::{QuorumMember, QuorumStatus};
use crate::runtime::now_ms;

const METADATA_TOPIC: &str = "__cluster_metadata";
const FIRST_VERSION_WITH_NODES: i16 = 2;

impl Handler for DescribeQuorumRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, cx: &Context) -> DescribeQuorumResponse {
        let response = DescribeQuorumResponse::default().with_error_message(None);
        if !is_about_the_metadata_log(&self) {
            return response.with_topics(self.topics.into_iter().map(unknown).collect());
        }
        let status = match cx.controller().describe_quorum().await {
            Ok(status) => status,
            Err(refusal) => {
                return response.with_error_code(refusal.error.code()).with_error_message(Some(text(refusal.message)));
            }
        };
        let log = TopicData::default().with_topic_name(text(METADATA_TOPIC).into());
        let nodes = if cx.version >= FIRST_VERSION_WITH_NODES { nodes(cx, &status) } else { Vec::new() };
        response.with_topics(vec![log.with_partitions(vec![describe(&status, cx.version)])]).with_nodes(nodes)
    }
}

fn is_about_the_metadata_log(request: &DescribeQuorumRequest) -> bool {
    let [topic] = &request.topics[..] else { return false };
    topic.topic_name.as_str() == METADATA_TOPIC && matches!(&topic.partitions[..], [only] if only.partition_index == 0)
}

fn unknown(topic: describe_quorum_request::TopicData) -> TopicData {
    let partitions = topic.partitions.iter().map(|partition| {
        let answer = PartitionData::default().with_partition_index(partition.partition_index);
        answer.with_error_code(UnknownTopicOrPartition.code())
    });
    TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
}

/// Raft counts entries from 1, so the last one's index is what Kafka calls the end offset.
fn describe(status: &QuorumStatus, version: i16) -> PartitionData {
    let now = now_ms();
    let state = |member: &QuorumMember| {
        let heard = member.silent_for.map(|silence| now - silence.as_millis() as i64);
        let directory = member.raft_id.filter(|_| version >= FIRST_VERSION_WITH_NODES);
        ReplicaState::default()
            .with_replica_id(BrokerId(member.node_id))
            .with_replica_directory_id(directory.map_or(Uuid::nil(), |id| Uuid::from_u64_pair(id, id)))
            .with_log_end_offset(heard.map_or(-1, |_| member.last_index as i64))
            .with_last_fetch_timestamp(heard.unwrap_or(-1))
            .with_last_caught_up_timestamp(heard.filter(|_| member.last_index >= status.commit_index).unwrap_or(-1))
    };
    PartitionData::default()
        .with_error_message(None)
        .with_leader_id(BrokerId(status.leader))
        .with_leader_epoch(status.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(status.commit_index as i64)
        .with_current_voters(status.voters.iter().map(state).collect())
        .with_observers(status.observers.iter().map(state).collect())
}

fn nodes(cx: &Context, status: &QuorumStatus) -> Vec<Node> {
    let nodes = status.voters.iter().filter_map(|voter| {
        let (host, port) = voter.address.as_ref()?;
        let name = text(cx.config().controller_listener.as_ref().map_or("CONTROLLER", |listener| &listener.name));
        let listener = Listener::default().with_name(name).with_host(text(host)).with_port(*port);
        Some(Node::default().with_node_id(BrokerId(voter.node_id)).with_listeners(vec![listener]))
    });
    nodes.collect()
}
