//! `GET` and `POST /v1/topics/{topic}/compaction`

use std::sync::Arc;

use hyper::StatusCode;
use serde::{Deserialize, Serialize};

use super::reply::{self, Refusal, Reply};
use crate::broker::Node;
use crate::cleaner::{CompactionError, CompactionStatus};
use crate::cluster::Topic;

#[derive(Serialize, Deserialize)]
pub struct CompactionReport {
    pub partitions: Vec<CompactionStatus>,
}

pub async fn status(node: &Node, name: &str) -> Result<Reply, Refusal> {
    let topic = topic(node, name).await?;
    let partitions = node.on_shard(0, async move |shard| shard.compaction_report(&topic).await).await;
    Ok(reply::json(&CompactionReport { partitions }))
}

pub async fn run(node: &Node, name: &str) -> Result<Reply, Refusal> {
    let topic = topic(node, name).await?;
    let outcome = node.on_shard(0, async move |shard| shard.compact_everywhere(&topic).await).await;
    // If the topic was deleted meanwhile, that is the reason for any failure.
    let report = status(node, name).await?;
    match outcome.map_err(Refusal::unavailable)? {
        Ok(()) => Ok(report),
        Err(error @ CompactionError::NotCompacted) => Err(Refusal::bad_request(error)),
        Err(error @ CompactionError::Disabled { .. }) => Err(Refusal::new(StatusCode::CONFLICT, error)),
        Err(error) => Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error)),
    }
}

async fn topic(node: &Node, name: &str) -> Result<Arc<Topic>, Refusal> {
    let image = node.on_shard(0, async |shard| shard.image()).await;
    image.topic(name).cloned().ok_or_else(|| Refusal::no_topic(name))
}
