use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};

use super::auto_create::create_missing;
use super::batch;
use super::reachable::Reachable;
use super::wire::{broker_ids, text};
use crate::api::handler::{Context, Handler};
use crate::cluster::{PartitionInfo, Refusal, Topic, TopicRef, is_internal_topic, validate_topic_name};
use crate::security::acl::Resource;

/// Earlier versions have a field for the id, but no way to answer for one that is unknown.
const FIRST_VERSION_WITH_IDS: i16 = 12;
const FIRST_VERSION_WITH_LISTENER_ERROR: i16 = 6;

impl Handler for MetadataRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=13;

    async fn handle(self, cx: &Context) -> MetadataResponse {
        // Version 0 has no null, and asks for all topics with an empty list.
        let wanted = self.topics.filter(|topics| cx.version > 0 || !topics.is_empty()).map(wanted);
        let refusals = match &wanted {
            Some(wanted) if self.allow_auto_topic_creation && cx.config().auto_create_topics => {
                create(cx, wanted).await
            }
            _ => HashMap::new(),
        };
        let image = cx.image();
        let reachable = Reachable { image: &image, listener: cx.listener() };
        let mut topics: Vec<_> = match wanted {
            None => image.topics().map(|topic| describe(reachable, cx.version, topic)).collect(),
            Some(wanted) => wanted.into_iter().map(|one| look_up(reachable, cx.version, one, &refusals)).collect(),
        };
        for topic in &mut topics {
            let resource = Resource::topic(topic.name.as_ref().map_or("", |name| name));
            topic.topic_authorized_operations = cx.operations(self.include_topic_authorized_operations, resource);
        }
        let operations = cx.operations(self.include_cluster_authorized_operations, Resource::CLUSTER);
        MetadataResponse::default()
            .with_brokers(brokers(cx, reachable))
            .with_cluster_id(Some(text(image.cluster_id())))
            .with_controller_id(reachable.controller(cx.config().node_id))
            .with_topics(topics)
            .with_cluster_authorized_operations(operations)
    }
}

fn brokers(cx: &Context, reachable: Reachable) -> Vec<MetadataResponseBroker> {
    let has_just_left = |id| cx.shard().departures.borrow().is_recent(id, Instant::now());
    let listed = reachable.brokers(true).filter(|(broker, _)| !broker.fenced || has_just_left(broker.id));
    let brokers = listed.map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(broker.id))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_ref().map(text))
    });
    brokers.collect()
}

fn wanted(topics: Vec<MetadataRequestTopic>) -> Vec<TopicRef> {
    let wanted = topics.into_iter().map(|topic| match topic.name {
        Some(name) if topic.topic_id.is_nil() => TopicRef::Name(name.to_string()),
        _ => TopicRef::Id(topic.topic_id),
    });
    batch::distinct(wanted, TopicRef::clone)
}

/// Returns why those that are still missing were not created.
async fn create(cx: &Context, wanted: &[TopicRef]) -> HashMap<String, Refusal> {
    let image = cx.image();
    let missing = wanted.iter().filter_map(|topic| match topic {
        TopicRef::Name(name) if image.topic(name).is_none() && validate_topic_name(name).is_ok() => Some(&**name),
        _ => None,
    });
    create_missing(cx, missing.collect()).await.into_iter().collect()
}

fn look_up(
    reachable: Reachable,
    version: i16,
    wanted: TopicRef,
    refusals: &HashMap<String, Refusal>,
) -> MetadataResponseTopic {
    match (wanted.find(reachable.image), wanted) {
        (_, TopicRef::Id(id)) if version < FIRST_VERSION_WITH_IDS => {
            failed(ResponseError::InvalidRequest).with_topic_id(id)
        }
        (Ok(topic), _) => describe(reachable, version, topic),
        (Err(unknown), TopicRef::Id(id)) => failed(unknown.error).with_topic_id(id).with_name(None),
        (Err(unknown), TopicRef::Name(name)) => {
            // A name that can never be is worth telling. Of any other failure, clients expect "unknown", and retry.
            let collides = refusals.get(&name).is_some_and(|why| why.error == ResponseError::InvalidTopicException);
            let illegal = collides || validate_topic_name(&name).is_err();
            failed(if illegal { ResponseError::InvalidTopicException } else { unknown.error })
                .with_is_internal(is_internal_topic(&name))
                .with_name(Some(text(name).into()))
        }
    }
}

fn failed(error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_error_code(error.code())
}

fn describe(reachable: Reachable, version: i16, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().zip(0..);
    let partitions =
        partitions.map(|(one, index)| describe_partition(reachable, version, one).with_partition_index(index));
    MetadataResponseTopic::default()
        .with_name(Some(text(&*topic.name).into()))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

fn describe_partition(reachable: Reachable, version: i16, partition: &PartitionInfo) -> MetadataResponsePartition {
    let (leader, offline) = (reachable.leader(partition), reachable.offline_replicas(partition));
    let (mut replicas, mut isr) = (broker_ids(&partition.replicas), broker_ids(&partition.isr));
    // Clients of version 0 expect an address for every broker that is named.
    let hides_replicas = version == 0 && !offline.is_empty();
    if hides_replicas {
        replicas.retain(|id| !offline.contains(id));
        isr.retain(|id| !offline.contains(id));
    }
    let error = match leader.0 {
        0.. => hides_replicas.then_some(ResponseError::ReplicaNotAvailable),
        _ if partition.leader >= 0 && version >= FIRST_VERSION_WITH_LISTENER_ERROR => {
            Some(ResponseError::ListenerNotFound)
        }
        _ => Some(ResponseError::LeaderNotAvailable),
    };
    MetadataResponsePartition::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_leader_id(leader)
        .with_leader_epoch(partition.leader_epoch)
        .with_replica_nodes(replicas)
        .with_isr_nodes(isr)
        .with_offline_replicas(offline)
}
