use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};

use super::auto_create::create_missing;
use super::wire::{broker_ids, text};
use super::{authorized, batch};
use crate::api::handler::{Context, Handler};
use crate::cluster::{Image, Topic, TopicRef, is_internal_topic, validate_topic_name};

/// Earlier versions have a field for the id, but no way to answer for one that is unknown.
const FIRST_VERSION_WITH_IDS: i16 = 12;

impl Handler for MetadataRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=13;

    async fn handle(self, cx: &Context) -> MetadataResponse {
        // Version 0 has no null, and asks for all topics with an empty list.
        let mut topics = match self.topics.filter(|topics| cx.version > 0 || !topics.is_empty()) {
            None => cx.image().topics().map(|topic| describe(topic)).collect(),
            Some(topics) => look_up(cx, topics, self.allow_auto_topic_creation).await,
        };
        let operations = authorized::if_asked(self.include_topic_authorized_operations, authorized::ON_TOPIC);
        topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = operations);
        let operations = authorized::if_asked(self.include_cluster_authorized_operations, authorized::ON_CLUSTER);
        let image = cx.image();
        MetadataResponse::default()
            .with_brokers(brokers(&image, cx.listener()))
            .with_cluster_id(Some(text(image.cluster_id())))
            .with_controller_id(BrokerId(cx.config().node_id))
            .with_topics(topics)
            .with_cluster_authorized_operations(operations)
    }
}

fn brokers(image: &Image, listener: &str) -> Vec<MetadataResponseBroker> {
    let reachable = image.brokers().filter_map(|broker| Some((broker, broker.endpoint(listener)?)));
    let brokers = reachable.map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(broker.id))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_ref().map(text))
    });
    brokers.collect()
}

async fn look_up(cx: &Context, topics: Vec<MetadataRequestTopic>, may_create: bool) -> Vec<MetadataResponseTopic> {
    let wanted = topics.into_iter().map(|topic| match topic.name {
        Some(name) if topic.topic_id.is_nil() => TopicRef::Name(name.to_string()),
        _ => TopicRef::Id(topic.topic_id),
    });
    let wanted = batch::distinct(wanted, TopicRef::clone);
    let mut refusals = HashMap::new();
    if may_create && cx.config().auto_create_topics {
        let image = cx.image();
        let missing = wanted.iter().filter_map(|topic| match topic {
            TopicRef::Name(name) if image.topic(name).is_none() && validate_topic_name(name).is_ok() => Some(&**name),
            _ => None,
        });
        refusals.extend(create_missing(cx, missing.collect()).await);
    }
    let image = cx.image();
    let answer = |wanted: TopicRef| match (wanted.find(&image), wanted) {
        (_, TopicRef::Id(id)) if cx.version < FIRST_VERSION_WITH_IDS => {
            failed(ResponseError::InvalidRequest).with_topic_id(id)
        }
        (Ok(topic), _) => describe(topic),
        (Err(unknown), TopicRef::Id(id)) => failed(unknown.error).with_topic_id(id).with_name(None),
        (Err(unknown), TopicRef::Name(name)) => {
            // A name that can never be is worth telling. Of any other failure, clients expect "unknown", and retry.
            let collides = refusals.get(&name).is_some_and(|why| why.error == ResponseError::InvalidTopicException);
            let illegal = collides || validate_topic_name(&name).is_err();
            failed(if illegal { ResponseError::InvalidTopicException } else { unknown.error })
                .with_is_internal(is_internal_topic(&name))
                .with_name(Some(text(name).into()))
        }
    };
    wanted.into_iter().map(answer).collect()
}

fn failed(error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_error_code(error.code())
}

fn describe(topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(BrokerId(partition.leader))
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&*topic.name).into()))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
