//! Who is in a group and what each of them reads, under either group protocol.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest};

use crate::cli::tools::assignment::{PROTOCOL_TYPE, decode_assignment};
use crate::cli::tools::wire::{Partition, group_id};
use crate::client::{Cluster, Error, Result, check};

#[derive(serde::Serialize)]
pub struct Membership {
    pub state: String,
    pub protocol: &'static str,
    pub assignor: String,
    pub members: Vec<Member>,
}

#[derive(serde::Serialize)]
pub struct Member {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<Partition>,
}

/// `None` if the group does not exist.
pub fn membership(cluster: &mut Cluster, group: &str) -> Result<Option<Membership>> {
    cluster.retry(|cluster| match found(consumer(cluster, group))? {
        None => found(classic(cluster, group)),
        membership => Ok(membership),
    })
}

/// Each request knows only the groups of its own protocol, and an older broker knows only one request.
fn found(outcome: Result<Option<Membership>>) -> Result<Option<Membership>> {
    match outcome {
        Err(Error::Unsupported { .. })
        | Err(Error::Refused { error: ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion, .. }) => {
            Ok(None)
        }
        outcome => outcome,
    }
}

fn consumer(cluster: &mut Cluster, group: &str) -> Result<Option<Membership>> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
    let Some(answer) = cluster.coordinator(group)?.call(&request)?.groups.pop() else { return Ok(None) };
    check(answer.error_code, || format!("cannot describe group {group:?}"))?;
    let members = answer.members.into_iter().map(|member| Member {
        id: member.member_id.to_string(),
        instance_id: member.instance_id.map(|id| id.to_string()),
        client_id: member.client_id.to_string(),
        host: member.client_host.trim_start_matches('/').into(),
        partitions: (member.assignment.topic_partitions.iter())
            .flat_map(|topic| topic.partitions.iter().map(|&index| Partition::new(&topic.topic_name, index)))
            .collect(),
    });
    Ok(Some(Membership {
        state: answer.group_state.to_string(),
        protocol: "consumer",
        assignor: answer.assignor_name.to_string(),
        members: members.collect(),
    }))
}

fn classic(cluster: &mut Cluster, group: &str) -> Result<Option<Membership>> {
    let request = DescribeGroupsRequest::default().with_groups(vec![group_id(group)]);
    let Some(answer) = cluster.coordinator(group)?.call(&request)?.groups.pop() else { return Ok(None) };
    check(answer.error_code, || format!("cannot describe group {group:?}"))?;
    // Kafka Connect and others use groups too, to share out things that are not partitions.
    let consumers = answer.protocol_type.as_str() == PROTOCOL_TYPE;
    let members = answer.members.into_iter().map(|member| Member {
        id: member.member_id.to_string(),
        instance_id: member.group_instance_id.map(|id| id.to_string()),
        client_id: member.client_id.to_string(),
        host: member.client_host.trim_start_matches('/').into(),
        partitions: decode_assignment(&member.member_assignment).filter(|_| consumers).unwrap_or_default(),
    });
    let membership = Membership {
        state: answer.group_state.to_string(),
        protocol: "classic",
        assignor: answer.protocol_data.to_string(),
        members: members.collect(),
    };
    Ok(Some(membership).filter(|membership| membership.state != "Dead"))
}
