use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::coordinator::{ask, home};
use crate::api::coordinator::ask_each;
use crate::api::handler::{Context, Handler};
use crate::group::Groups;

impl Handler for OffsetFetchRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=9;

    async fn handle(self, cx: &Context) -> OffsetFetchResponse {
        if cx.version < 8 {
            return fetch_one(self, cx).await;
        }
        let fetch = move |groups: &mut Groups, asked: &_| groups.fetch_offsets(asked, self.require_stable);
        let answers = ask_each(cx, self.groups, |asked| &asked.group_id, fetch);
        let groups = answers.await.into_iter().map(|(asked, answer)| {
            let group = OffsetFetchResponseGroup::default().with_group_id(asked.group_id);
            match answer {
                Ok(topics) => group.with_topics(topics),
                Err(error) => group.with_error_code(code(error)),
            }
        });
        OffsetFetchResponse::default().with_groups(groups.collect())
    }
}

/// Older clients give up on COORDINATOR_NOT_AVAILABLE from this request.
fn code(error: ResponseError) -> i16 {
    match error {
        ResponseError::CoordinatorNotAvailable => ResponseError::NotCoordinator.code(),
        other => other.code(),
    }
}

/// The versions that name a single group.
async fn fetch_one(request: OffsetFetchRequest, cx: &Context) -> OffsetFetchResponse {
    let topics = request.topics.as_ref().map(|topics| {
        let topics = topics.iter().cloned().map(|topic| {
            OffsetFetchRequestTopics::default().with_name(topic.name).with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    let asked = OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics);
    let response = OffsetFetchResponse::default();
    match ask(cx, home(cx, &asked.group_id), move |groups| groups.fetch_offsets(&asked, request.require_stable)).await {
        Ok(topics) => response.with_topics(topics.into_iter().map(in_old_form).collect()),
        Err(error) if cx.version >= 2 => response.with_error_code(code(error)),
        // Version 1 has no error but those of the partitions.
        Err(error) => {
            let refused =
                OffsetFetchResponsePartition::default().with_committed_offset(-1).with_error_code(code(error));
            let topics = request.topics.into_iter().flatten().map(|topic| {
                let partitions =
                    topic.partition_indexes.iter().map(|index| refused.clone().with_partition_index(*index));
                OffsetFetchResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
            });
            response.with_topics(topics.collect())
        }
    }
}

fn in_old_form(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
