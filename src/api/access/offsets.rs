//! Requests about a group's offsets, which need a right to the group and one to each topic.

use kafka_protocol::ResponseError::{self, TopicAuthorizationFailed};
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;

use super::{Guarded, Rule, take_refused};
use crate::api::handler::{Context, Handler};
use crate::security::acl::Operation::{Delete, Describe, Read, Write};
use crate::security::acl::Resource;
use crate::security::acl::ResourceType::{Group, TransactionalId};

fn admit_topic(cx: &Context, to_group: Result<(), ResponseError>, topic: &str) -> Result<(), ResponseError> {
    to_group.and_then(|()| cx.require(Read, Resource::topic(topic)))
}

impl Guarded for OffsetCommitRequest {
    const RULE: Rule = Rule::Needs(Read, Group);

    async fn guard(mut self, cx: &Context) -> OffsetCommitResponse {
        let admitted = cx.admit(&self.group_id);
        let refused = take_refused(&mut self.topics, |topic| admit_topic(cx, admitted, &topic.name));
        let mut response = if self.topics.is_empty() { Default::default() } else { self.handle(cx).await };
        response.topics.extend(refused.into_iter().map(|(topic, code)| {
            let answer = OffsetCommitResponsePartition::default().with_error_code(code);
            let partitions = topic.partitions.iter().map(|it| answer.clone().with_partition_index(it.partition_index));
            OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        }));
        response
    }
}

impl Guarded for TxnOffsetCommitRequest {
    const RULE: Rule = Rule::Needs(Write, TransactionalId);

    async fn guard(mut self, cx: &Context) -> TxnOffsetCommitResponse {
        let admitted =
            cx.admit(&self.transactional_id).and_then(|()| cx.require(Read, Resource::group(&self.group_id)));
        let refused = take_refused(&mut self.topics, |topic| admit_topic(cx, admitted, &topic.name));
        let mut response = if self.topics.is_empty() { Default::default() } else { self.handle(cx).await };
        response.topics.extend(refused.into_iter().map(|(topic, code)| {
            let answer = TxnOffsetCommitResponsePartition::default().with_error_code(code);
            let partitions = topic.partitions.iter().map(|it| answer.clone().with_partition_index(it.partition_index));
            TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        }));
        response
    }
}

impl Guarded for OffsetDeleteRequest {
    const RULE: Rule = Rule::Needs(Delete, Group);

    async fn guard(mut self, cx: &Context) -> OffsetDeleteResponse {
        if let Err(error) = cx.admit(&self.group_id) {
            return OffsetDeleteResponse::default().with_error_code(error.code());
        }
        let refused = take_refused(&mut self.topics, |topic| cx.require(Read, Resource::topic(&topic.name)));
        let mut response = self.handle(cx).await;
        response.topics.extend(refused.into_iter().map(|(topic, code)| {
            let answer = OffsetDeleteResponsePartition::default().with_error_code(code);
            let partitions = topic.partitions.iter().map(|it| answer.clone().with_partition_index(it.partition_index));
            OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        }));
        response
    }
}

impl Guarded for OffsetFetchRequest {
    const RULE: Rule = Rule::Needs(Describe, Group);

    /// A hidden topic is refused if it was named, and left out otherwise.
    async fn guard(mut self, cx: &Context) -> OffsetFetchResponse {
        if cx.version < 8 {
            return fetch_one(self, cx).await;
        }
        let refused = take_refused(&mut self.groups, |group| cx.admit(&group.group_id));
        // The first mention of a group is the one that is answered.
        let lists = self.groups.iter().rev().map(|group| (group.group_id.clone(), group.topics.is_none()));
        let wants_all: std::collections::HashMap<_, _> = lists.collect();
        let mut response = self.handle(cx).await;
        let hidden = OffsetFetchResponsePartitions::default().with_committed_offset(-1);
        let hidden = hidden.with_error_code(TopicAuthorizationFailed.code());
        for group in &mut response.groups {
            if wants_all.get(&group.group_id) != Some(&false) {
                group.topics.retain(|topic| cx.may(Describe, Resource::topic(&topic.name)));
            }
            for topic in group.topics.iter_mut().filter(|it| cx.require(Describe, Resource::topic(&it.name)).is_err()) {
                topic
                    .partitions
                    .iter_mut()
                    .for_each(|it| *it = hidden.clone().with_partition_index(it.partition_index));
            }
        }
        response.groups.extend(refused.into_iter().map(|(group, code)| {
            OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_error_code(code)
        }));
        response
    }
}

/// The versions that name a single group.
async fn fetch_one(mut request: OffsetFetchRequest, cx: &Context) -> OffsetFetchResponse {
    let admitted = cx.admit(&request.group_id);
    // Version 1 has no error but those of the partitions.
    if let (Err(error), 2..) = (admitted, cx.version) {
        return OffsetFetchResponse::default().with_error_code(error.code());
    }
    let refused = request.topics.as_mut().map(|topics| {
        take_refused(topics, |topic| admitted.and_then(|()| cx.require(Describe, Resource::topic(&topic.name))))
    });
    let mut response = if admitted.is_ok() { request.handle(cx).await } else { Default::default() };
    response.topics.retain(|topic| refused.is_some() || cx.may(Describe, Resource::topic(&topic.name)));
    response.topics.extend(refused.into_iter().flatten().map(|(topic, code)| {
        let answer = OffsetFetchResponsePartition::default().with_committed_offset(-1).with_error_code(code);
        let partitions = topic.partition_indexes.iter().map(|&index| answer.clone().with_partition_index(index));
        OffsetFetchResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    }));
    response
}
