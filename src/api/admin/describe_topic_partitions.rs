use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::reachable::Reachable;
use super::wire::{broker_ids, text};
use crate::api::handler::{Context, Handler};
use crate::cluster::{Topic, validate_topic_name};
use crate::security::acl::{Operation, Resource};

impl Handler for DescribeTopicPartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, cx: &Context) -> DescribeTopicPartitionsResponse {
        let image = cx.image();
        let names: BTreeSet<&str> = self.topics.iter().map(|topic| topic.name.as_str()).collect();
        let start = match &self.cursor {
            None => ("", 0),
            Some(cursor) => {
                let name = cursor.topic_name.as_str();
                match usize::try_from(cursor.partition_index) {
                    Ok(index) if names.is_empty() || names.contains(name) => (name, index),
                    _ => {
                        let topics = names.iter().map(|name| failed(name, ResponseError::InvalidRequest));
                        return DescribeTopicPartitionsResponse::default().with_topics(topics.collect());
                    }
                }
            }
        };
        let limit = usize::try_from(self.response_partition_limit).unwrap_or(0);
        let limit = limit.min(cx.config().max_request_partition_size_limit).max(1);
        let reachable = Reachable { image: &image, listener: cx.listener() };
        let (shown, hidden): (Vec<_>, Vec<_>) =
            names.range(start.0..).copied().partition(|name| cx.admit(name).is_ok());
        let mut response = if names.is_empty() {
            let all = image.topics_from(start.0).map(|topic| &*topic.name);
            page(reachable, all.filter(|name| cx.may(Operation::Describe, Resource::topic(name))), start, limit)
        } else {
            page(reachable, shown.into_iter(), start, limit)
        };
        for topic in &mut response.topics {
            let resource = Resource::topic(topic.name.as_ref().map_or("", |name| name));
            topic.topic_authorized_operations = cx.operations(true, resource);
        }
        response.topics.extend(hidden.into_iter().map(|name| failed(name, ResponseError::TopicAuthorizationFailed)));
        response
    }
}

/// Describes up to `room` partitions, and says where the next page starts.
fn page<'a>(
    reachable: Reachable,
    names: impl Iterator<Item = &'a str>,
    (first_topic, first_index): (&str, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names {
        let Some(topic) = reachable.image.topic(name) else {
            let illegal = validate_topic_name(name).err().map(|refusal| refusal.error);
            response.topics.push(failed(name, illegal.unwrap_or(ResponseError::UnknownTopicOrPartition)));
            continue;
        };
        let count = topic.partitions.len();
        let start = if name == first_topic { first_index.min(count) } else { 0 };
        let end = count.min(start + room);
        if room > 0 {
            response.topics.push(describe(reachable, topic, start..end));
        }
        if end < count {
            let cursor = Cursor::default().with_topic_name(text(name).into()).with_partition_index(end as i32);
            return response.with_next_cursor(Some(cursor));
        }
        room -= end - start;
    }
    response
}

fn named(name: &str) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default().with_name(Some(text(name).into()))
}

fn failed(name: &str, error: ResponseError) -> DescribeTopicPartitionsResponseTopic {
    named(name).with_error_code(error.code())
}

fn describe(reachable: Reachable, topic: &Topic, indexes: Range<usize>) -> DescribeTopicPartitionsResponseTopic {
    let partitions = indexes.map(|index| {
        let partition = &topic.partitions[index];
        DescribeTopicPartitionsResponsePartition::default()
            .with_partition_index(index as i32)
            .with_leader_id(reachable.leader(partition))
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_eligible_leader_replicas(Some(broker_ids(&partition.eligible)))
            .with_offline_replicas(reachable.offline_replicas(partition))
            .with_last_known_elr(Some(Vec::new()))
    });
    named(&topic.name)
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
