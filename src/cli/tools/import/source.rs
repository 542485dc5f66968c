//! Reading the source's batches as they are stored, up to the high watermark.

use std::collections::HashMap;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::copy::Copies;
use crate::cli::tools::wire::{Partition, by_topic};
use crate::client::{Connection, Result, check};

/// The first that takes the epoch of the last batch read, and the last that names topics.
const FETCH_BY_NAME: i16 = 12;
/// By id, a topic that is made anew under its name cannot pass for the old one.
const FETCH_BY_ID: i16 = 13;
const PARTITION_BYTES: i32 = 2 << 20;
/// With one batch more, this is all that the command holds of the records at a time.
const RESPONSE_BYTES: i32 = 8 << 20;

pub struct Fetched {
    pub partitions: Vec<(Partition, PartitionData)>,
    /// Whether it has no records, though neither its size nor a quota nor a redirection stood in the way.
    pub is_silent: bool,
}

/// A full response leaves out the last partitions, so each `turn` puts another first.
pub fn fetch(leader: &mut Connection, copies: &Copies, led: &[Partition], turn: usize) -> Result<Fetched> {
    let has_ids = led.iter().all(|partition| !copies.0[&partition.topic].id.is_nil());
    let version = leader.version_up_to::<FetchRequest>(if has_ids { FETCH_BY_ID } else { FETCH_BY_NAME })?;
    let entry = |partition: &Partition| {
        let (offset, epoch) = copies.0[&partition.topic].partitions[partition.index as usize].position();
        FetchPartition::default()
            .with_partition(partition.index)
            .with_fetch_offset(offset)
            .with_last_fetched_epoch(epoch.filter(|_| version >= FETCH_BY_NAME).unwrap_or(-1))
            .with_partition_max_bytes(PARTITION_BYTES)
    };
    let mut topics = Vec::from_iter(by_topic(led, entry).map(|(name, entries)| {
        FetchTopic::default().with_topic_id(copies.0[name.as_str()].id).with_topic(name).with_partitions(entries)
    }));
    let laps = turn / topics.len().max(1);
    rotate(&mut topics, turn);
    topics.iter_mut().for_each(|topic| rotate(&mut topic.partitions, laps));
    let names: HashMap<_, _> = topics.iter().map(|topic| (topic.topic_id, topic.topic.clone())).collect();
    let request = FetchRequest::default().with_max_bytes(RESPONSE_BYTES).with_topics(topics);
    let response = leader.call_version(&request, version)?;
    check(response.error_code, || format!("cannot read from the source at {}", leader.address()))?;

    let mut partitions = Vec::new();
    for topic in response.responses {
        let name = names.get(&topic.topic_id).filter(|_| version >= FETCH_BY_ID).unwrap_or(&topic.topic);
        partitions.extend(topic.partitions.into_iter().map(|data| (Partition::new(name, data.partition_index), data)));
    }
    let is_empty = |data: &PartitionData| {
        data.records.as_ref().is_none_or(|records| records.is_empty()) && data.preferred_read_replica.0 < 0
    };
    let is_silent = response.throttle_time_ms == 0 && partitions.iter().all(|(_, data)| is_empty(data));
    Ok(Fetched { partitions, is_silent })
}

fn rotate<T>(items: &mut [T], turn: usize) {
    items.rotate_left(turn % items.len().max(1));
}
