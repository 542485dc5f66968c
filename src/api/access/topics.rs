//! Requests about topics. The right is checked before the topic is looked for, so a refusal does not tell that it exists.

use std::collections::HashSet;

use kafka_protocol::ResponseError::{self, TopicAuthorizationFailed, UnknownTopicId, UnknownTopicOrPartition};
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::*;

use super::{Guarded, Rule, denied, take_refused};
use crate::api::handler::{Context, Handler, detached};
use crate::security::acl::Operation::{Alter, ClusterAction, Create, Delete, Describe, DescribeConfigs, Read};
use crate::security::acl::Resource;
use crate::security::acl::ResourceType::Topic;

fn admit_creation(cx: &Context, name: &str) -> Result<(), ResponseError> {
    if cx.may(Create, Resource::CLUSTER) { Ok(()) } else { cx.require(Create, Resource::topic(name)) }
}

impl Guarded for MetadataRequest {
    const RULE: Rule = Rule::Needs(Describe, Topic);

    async fn guard(mut self, cx: &Context) -> MetadataResponse {
        let Some(topics) = self.topics.as_mut().filter(|topics| cx.version > 0 || !topics.is_empty()) else {
            let mut response = self.handle(cx).await;
            response.topics.retain(|it| it.name.as_ref().is_some_and(|name| cx.may(Describe, Resource::topic(name))));
            return response;
        };
        let (image, creates) = (cx.image(), self.allow_auto_topic_creation && cx.config().auto_create_topics);
        let is_by_name = |asked: &MetadataRequestTopic| asked.name.is_some() && asked.topic_id.is_nil();
        let refused = take_refused(topics, |asked| match &asked.name {
            Some(name) if is_by_name(asked) && creates && image.topic(name).is_none() => {
                cx.admit(name).and_then(|()| admit_creation(cx, name))
            }
            Some(name) if is_by_name(asked) => cx.admit(name),
            _ => Ok(()),
        });
        let ids: HashSet<_> = topics.iter().map(|asked| asked.topic_id).filter(|id| !id.is_nil()).collect();
        let is_empty = topics.is_empty();
        let mut response = self.handle(cx).await;
        if is_empty {
            // Version 0 has taken that for all topics.
            response.topics.clear();
        }
        let refusal = MetadataResponseTopic::default().with_error_code(TopicAuthorizationFailed.code());
        for found in response.topics.iter_mut().filter(|found| found.error_code == 0 && ids.contains(&found.topic_id)) {
            if found.name.as_ref().is_some_and(|name| cx.admit(name).is_err()) {
                *found = refusal.clone().with_topic_id(found.topic_id).with_name(None);
            }
        }
        response.topics.extend(refused.into_iter().map(|(asked, _)| refusal.clone().with_name(asked.name)));
        response
    }
}

impl Guarded for DescribeTopicPartitionsRequest {
    const RULE: Rule = Rule::Needs(Describe, Topic);

    /// The handler checks each topic as it fills the page, or its cursor could name a hidden one.
    async fn guard(self, cx: &Context) -> DescribeTopicPartitionsResponse {
        self.handle(cx).await
    }
}

impl Guarded for CreateTopicsRequest {
    const RULE: Rule = Rule::Needs(Create, Topic);

    async fn guard(mut self, cx: &Context) -> CreateTopicsResponse {
        let refused = take_refused(&mut self.topics, |topic| admit_creation(cx, &topic.name));
        let mut response = self.handle(cx).await;
        for made in response.topics.iter_mut().filter(|made| cx.version >= 5 && made.error_code == 0) {
            if !cx.may(DescribeConfigs, Resource::topic(&made.name)) {
                (made.configs, made.num_partitions, made.replication_factor) = (Some(Vec::new()), -1, -1);
                made.topic_config_error_code = TopicAuthorizationFailed.code();
            }
        }
        response.topics.extend(refused.into_iter().map(|(topic, code)| {
            CreatableTopicResult::default().with_name(topic.name).with_error_code(code).with_error_message(denied())
        }));
        response
    }
}

impl Guarded for DeleteTopicsRequest {
    const RULE: Rule = Rule::Needs(Delete, Topic);

    async fn guard(mut self, cx: &Context) -> DeleteTopicsResponse {
        if cx.may(Delete, Resource::CLUSTER) {
            return self.handle(cx).await;
        }
        let image = cx.image();
        let by_name = |name: &str| {
            cx.require(Describe, Resource::topic(name))?;
            cx.admit(name).map_err(|error| image.topic(name).map_or(UnknownTopicOrPartition, |_| error))
        };
        let named = take_refused(&mut self.topic_names, |name| by_name(name));
        let identified = take_refused(&mut self.topics, |topic| match &topic.name {
            Some(name) => by_name(name),
            // The controller may know an id that this broker does not yet, and would delete its topic unchecked.
            None => by_name(&image.topic_by_id(topic.topic_id).ok_or(UnknownTopicId)?.name),
        });
        let mut response = self.handle(cx).await;
        let refusal = |name, code| DeletableTopicResult::default().with_name(name).with_error_code(code);
        response.responses.extend(named.into_iter().map(|(name, code)| refusal(Some(name), code)));
        response.responses.extend(identified.into_iter().map(|(asked, code)| {
            let visible = image.topic_by_id(asked.topic_id).filter(|it| cx.may(Describe, Resource::topic(&it.name)));
            let name = asked.name.or_else(|| visible.map(|topic| detached(&topic.name).into()));
            refusal(name, code).with_topic_id(asked.topic_id)
        }));
        response
    }
}

impl Guarded for CreatePartitionsRequest {
    const RULE: Rule = Rule::Needs(Alter, Topic);

    async fn guard(mut self, cx: &Context) -> CreatePartitionsResponse {
        let refused = take_refused(&mut self.topics, |topic| cx.admit(&topic.name));
        let mut response = self.handle(cx).await;
        response.results.extend(refused.into_iter().map(|(topic, code)| {
            let answer = CreatePartitionsTopicResult::default().with_name(topic.name);
            answer.with_error_code(code).with_error_message(denied())
        }));
        response
    }
}

impl Guarded for DeleteRecordsRequest {
    const RULE: Rule = Rule::Needs(Delete, Topic);

    async fn guard(mut self, cx: &Context) -> DeleteRecordsResponse {
        let refused = take_refused(&mut self.topics, |topic| cx.admit(&topic.name));
        let mut response = self.handle(cx).await;
        response.topics.extend(refused.into_iter().map(|(topic, code)| {
            let answer = DeleteRecordsPartitionResult::default().with_error_code(code).with_low_watermark(-1);
            let partitions = topic.partitions.iter().map(|it| answer.clone().with_partition_index(it.partition_index));
            DeleteRecordsTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
        }));
        response
    }
}

impl Guarded for ListOffsetsRequest {
    const RULE: Rule = Rule::Needs(Describe, Topic);

    async fn guard(mut self, cx: &Context) -> ListOffsetsResponse {
        let refused = take_refused(&mut self.topics, |topic| cx.admit(&topic.name));
        let mut response = self.handle(cx).await;
        response.topics.extend(refused.into_iter().map(|(topic, code)| {
            let answer = ListOffsetsPartitionResponse::default().with_error_code(code);
            let partitions = topic.partitions.iter().map(|it| answer.clone().with_partition_index(it.partition_index));
            ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        }));
        response
    }
}

impl Guarded for OffsetForLeaderEpochRequest {
    const RULE: Rule = Rule::Needs(Describe, Topic);

    async fn guard(mut self, cx: &Context) -> OffsetForLeaderEpochResponse {
        let is_broker = cx.may(ClusterAction, Resource::CLUSTER);
        let refused = take_refused(&mut self.topics, |topic| if is_broker { Ok(()) } else { cx.admit(&topic.topic) });
        let mut response = self.handle(cx).await;
        response.topics.extend(refused.into_iter().map(|(topic, code)| {
            let answer = EpochEndOffset::default().with_error_code(code);
            let partitions = topic.partitions.iter().map(|it| answer.clone().with_partition(it.partition));
            OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
        }));
        response
    }
}

impl Guarded for DescribeProducersRequest {
    const RULE: Rule = Rule::Needs(Read, Topic);

    async fn guard(mut self, cx: &Context) -> DescribeProducersResponse {
        let refused = take_refused(&mut self.topics, |topic| cx.admit(&topic.name));
        let mut response = self.handle(cx).await;
        response.topics.extend(refused.into_iter().map(|(topic, code)| {
            let answer = PartitionResponse::default().with_error_code(code).with_error_message(denied());
            let partitions = topic.partition_indexes.iter().map(|&index| answer.clone().with_partition_index(index));
            TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        }));
        response
    }
}
