//! Traffic and size by topic.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::broker::{ShardReport, TopicReport};
use crate::cluster::Image;
use crate::metrics::Exposition;

const MAX_TOPICS: usize = 2000;

/// Returns how many topics were left out: those with the least traffic.
pub fn write(out: &mut Exposition, image: &Image, reports: &[&ShardReport]) -> usize {
    let mut by_id = FxHashMap::<_, TopicReport>::default();
    for (id, more) in reports.iter().flat_map(|report| &report.topics) {
        by_id.entry(*id).or_default().add(more);
    }
    let mut topics: Vec<_> = by_id.iter().filter_map(|(id, it)| Some((image.topic_by_id(*id)?, it))).collect();
    topics.sort_by_key(|(topic, it)| {
        (!topic.is_internal(), Reverse(it.traffic.produced_bytes + it.traffic.fetched_bytes), &topic.name)
    });
    let omitted = topics.len().saturating_sub(MAX_TOPICS);
    topics.truncate(MAX_TOPICS);

    let each = |value: fn(&TopicReport) -> u64| topics.iter().map(move |(topic, it)| (&topic.name, value(it)));
    out.counter("corelane_topic_produced_bytes_total", "Bytes of batches that producers appended.");
    out.by("topic", each(|it| it.traffic.produced_bytes));
    out.counter("corelane_topic_produced_records_total", "Records in those batches.");
    out.by("topic", each(|it| it.traffic.produced_records));
    out.counter("corelane_topic_fetched_bytes_total", "Bytes of batches in responses to consumers.");
    out.by("topic", each(|it| it.traffic.fetched_bytes));
    out.gauge("corelane_topic_size_bytes", "The size of this broker's replicas.").by("topic", each(|it| it.bytes));
    out.gauge("corelane_topic_dirty_bytes", "What of them could be compacted, and is not yet.");
    out.by("topic", topics.iter().filter(|it| it.0.config.compact).map(|(topic, it)| (&topic.name, it.dirty_bytes)));
    out.gauge("corelane_topic_unstable_records", "Offsets of led partitions that wait for a transaction to end.");
    out.by("topic", each(|it| it.unstable_records));
    omitted
}
