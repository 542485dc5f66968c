//! `GET /v1/topics/{topic}/keys/{key}`

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::HeaderName;

use super::reply::{self, Refusal, Reply};
use crate::broker::{Found, LookupError, Node};
use crate::cleaner::keys::KeyError;

pub const PARTITION_HEADER: HeaderName = HeaderName::from_static("corelane-partition");
pub const OFFSET_HEADER: HeaderName = HeaderName::from_static("corelane-offset");
pub const TIMESTAMP_HEADER: HeaderName = HeaderName::from_static("corelane-timestamp");

pub async fn get(node: &Node, topic: &str, key: Bytes, query: &str) -> Result<Reply, Refusal> {
    let found = node.look_up(topic.into(), partition_in(query)?, key).await.map_err(|error| refusal(topic, error))?;
    let absent = |why: &str| Refusal::new(StatusCode::NOT_FOUND, format!("the key {why} {topic}"));
    let Found { partition, offset, timestamp, value } = found.ok_or_else(|| absent("is not in"))?;
    let value = value.ok_or_else(|| absent("was deleted from"))?;
    let mut reply = reply::typed("application/octet-stream", value.into());
    reply.headers_mut().extend([
        (PARTITION_HEADER, partition.into()),
        (OFFSET_HEADER, offset.into()),
        (TIMESTAMP_HEADER, hyper::header::HeaderValue::from(timestamp)),
    ]);
    Ok(reply)
}

/// Anything else is refused, since it most likely is part of a key that was not encoded.
fn partition_in(query: &str) -> Result<Option<i32>, Refusal> {
    match query.strip_prefix("partition=").map(str::parse) {
        Some(Ok(partition)) => Ok(Some(partition)),
        None if query.is_empty() => Ok(None),
        _ => Err(Refusal::bad_request("the only parameter is partition=N; write ? in a key as %3F")),
    }
}

fn refusal(topic: &str, error: LookupError) -> Refusal {
    match error {
        LookupError::NoTopic => Refusal::no_topic(topic),
        LookupError::NotCompacted | LookupError::NoPartition { .. } => Refusal::bad_request(error),
        LookupError::Partition { cause: KeyError::Changed | KeyError::Closed, .. }
        | LookupError::Unavailable { .. }
        | LookupError::Broker(_) => Refusal::unavailable(error),
        LookupError::Partition { .. } => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}
