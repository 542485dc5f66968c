//! Topics that come to be on first use.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::batch::within;
use crate::api::handler::Context;
use crate::cluster::{Layout, MAX_PARTITIONS_PER_REQUEST, NewTopic, OFFSETS_TOPIC, Refusal, Topic, is_internal_topic};
use crate::config::{BrokerConfig, Overrides};

/// A client asks again for what is not there yet. Without a controller, it must still learn who leads its other topics.
const PATIENCE_MS: i32 = 5000;

/// Returns `__consumer_offsets`, after creating it if need be.
pub async fn ensure_offsets_topic(cx: &Context) -> Result<Arc<Topic>, Refusal> {
    if let Some(topic) = cx.image().topic(OFFSETS_TOPIC) {
        return Ok(topic.clone());
    }
    // The controller would refuse too, but clients ask many times a second while a cluster is starting.
    let (needed, brokers) = (cx.config().groups.offsets_topic_replication_factor, cx.image().brokers().count());
    if brokers < needed as usize {
        let problem = format!("offsets.topic.replication.factor is {needed}, but the cluster has {brokers} broker(s).");
        cx.client.complain(format_args!("cannot create {OFFSETS_TOPIC}: {problem}"));
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, problem));
    }
    let created = async { cx.controller().create_topics(vec![offsets_topic(cx.config())], false).await.remove(0) };
    match within(PATIENCE_MS, created).await.flatten() {
        Err(refusal) if refusal.error != ResponseError::TopicAlreadyExists => {
            tracing::warn!("cannot create {OFFSETS_TOPIC}: {refusal}");
            Err(refusal)
        }
        _ => cx.image().existing_topic(OFFSETS_TOPIC).cloned(),
    }
}

/// Creates as many of the missing topics as one request may; the client's retries get the rest. Returns the refusals.
pub(super) async fn create_missing(cx: &Context, names: Vec<&str>) -> Vec<(String, Refusal)> {
    let config = cx.config();
    if names.contains(&OFFSETS_TOPIC) {
        // It logs its failure, and the client is told that the topic is unknown.
        let _ = ensure_offsets_topic(cx).await;
    }
    let (partitions, replication_factor) = (config.num_partitions, config.default_replication_factor);
    // The other internal topics must not be made with an ordinary topic's settings.
    let names = names.into_iter().filter(|name| !is_internal_topic(name));
    let names: Vec<_> = names.take((MAX_PARTITIONS_PER_REQUEST / partitions as usize).max(1)).collect();
    let topics = names.iter().map(|&name| NewTopic {
        name: name.into(),
        layout: Layout::Spread { partitions, replication_factor },
        overrides: Overrides::new(),
    });
    let results = within(PATIENCE_MS, cx.controller().create_topics(topics.collect(), false)).await.unwrap_or_default();
    let refusals = names.into_iter().zip(results).filter_map(|(name, result)| Some((name.to_owned(), result.err()?)));
    let refusals: Vec<_> = refusals.filter(|(_, refusal)| refusal.error != ResponseError::TopicAlreadyExists).collect();
    if let Some((name, refusal)) = refusals.first() {
        tracing::warn!("cannot create topic {name:?} on first use: {refusal}");
    }
    refusals
}

fn offsets_topic(config: &BrokerConfig) -> NewTopic {
    let groups = &config.groups;
    let segment_bytes = groups.offsets_topic_segment_bytes.to_string();
    let overrides =
        [("cleanup.policy", "compact"), ("compression.type", "producer"), ("segment.bytes", &segment_bytes)];
    NewTopic {
        name: OFFSETS_TOPIC.into(),
        layout: Layout::Spread {
            partitions: groups.offsets_topic_partitions,
            replication_factor: groups.offsets_topic_replication_factor,
        },
        overrides: overrides.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
    }
}
