//! Topics that come to be on first use.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::batch::within;
use crate::api::handler::Context;
use crate::cluster::{
    Layout, MAX_PARTITIONS_PER_REQUEST, NewTopic, OFFSETS_TOPIC, Refusal, TRANSACTIONS_TOPIC, Topic, is_internal_topic,
};
use crate::config::{BrokerConfig, Overrides};

/// A client asks again for what is not there yet. Without a controller, it must still learn who leads its other topics.
const PATIENCE_MS: i32 = 5000;

/// Returns `__consumer_offsets`, after creating it if need be.
pub async fn ensure_offsets_topic(cx: &Context) -> Result<Arc<Topic>, Refusal> {
    ensure(cx, OFFSETS_TOPIC, offsets_topic).await
}

pub async fn ensure_transactions_topic(cx: &Context) -> Result<Arc<Topic>, Refusal> {
    ensure(cx, TRANSACTIONS_TOPIC, transactions_topic).await
}

async fn ensure(cx: &Context, name: &str, describe: fn(&BrokerConfig) -> NewTopic) -> Result<Arc<Topic>, Refusal> {
    if let Some(topic) = cx.image().topic(name) {
        return Ok(topic.clone());
    }
    let (topic, brokers) = (describe(cx.config()), cx.image().brokers().count());
    // The controller would refuse too, but clients ask many times a second while a cluster is starting.
    if let Layout::Spread { replication_factor: needed, .. } = topic.layout
        && brokers < needed as usize
    {
        let stem = if name == OFFSETS_TOPIC { "offsets.topic" } else { "transaction.state.log" };
        let problem = format!("{stem}.replication.factor is {needed}, but the cluster has {brokers} broker(s).");
        cx.client.complain(format_args!("cannot create {name}: {problem}"));
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, problem));
    }
    let created = async { cx.controller().create_topics(vec![topic], false).await.remove(0) };
    match within(PATIENCE_MS, created).await.flatten() {
        Err(refusal) if refusal.error != ResponseError::TopicAlreadyExists => {
            tracing::warn!("cannot create {name}: {refusal}");
            Err(refusal)
        }
        _ => cx.image().existing_topic(name).cloned(),
    }
}

/// Creates as many of the missing topics as one request may; the client's retries get the rest. Returns the refusals.
pub(super) async fn create_missing(cx: &Context, names: Vec<&str>) -> Vec<(String, Refusal)> {
    let config = cx.config();
    if names.contains(&OFFSETS_TOPIC) {
        // It logs its failure, and the client is told that the topic is unknown.
        let _ = ensure_offsets_topic(cx).await;
    }
    if names.contains(&TRANSACTIONS_TOPIC) {
        let _ = ensure_transactions_topic(cx).await;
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

fn transactions_topic(config: &BrokerConfig) -> NewTopic {
    let config = &config.transactions;
    let overrides = [
        ("cleanup.policy", "compact"),
        ("compression.type", "uncompressed"),
        ("min.insync.replicas", &config.topic_min_isr.to_string()),
        ("segment.bytes", &config.topic_segment_bytes.to_string()),
        ("unclean.leader.election.enable", "false"),
        // A transaction that its coordinator has forgotten would stay open for ever.
        ("write.caching", "false"),
    ];
    NewTopic {
        name: TRANSACTIONS_TOPIC.into(),
        layout: Layout::Spread {
            partitions: config.topic_partitions,
            replication_factor: config.topic_replication_factor,
        },
        overrides: overrides.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
    }
}
