//! Counting what a Fetch response carries.

use kafka_protocol::messages::ApiKey;

use super::Outcome;
use super::session::TopicKey;
use crate::api::handler::Context;
use crate::metrics::{Traffic, count_error, count_traffic};

/// The partitions of one topic.
pub fn count(cx: &Context, partitions: &[(TopicKey, i32, Outcome)]) {
    let mut fetched_bytes = 0;
    for (_, _, outcome) in partitions {
        match outcome {
            Ok(fetched) => fetched_bytes += fetched.records.len() as u64,
            Err(error) => count_error(ApiKey::Fetch, error.code()),
        }
    }
    let id = match &partitions[0].0 {
        _ if fetched_bytes == 0 => None,
        TopicKey::Id(id) => Some(*id),
        TopicKey::Name(name) => cx.shard().with_image(|image| image.topic(name).map(|topic| topic.id)),
    };
    if let Some(id) = id {
        count_traffic(id, Traffic { fetched_bytes, ..Traffic::default() });
    }
}
