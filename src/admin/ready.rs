//! `GET /v1/ready`

use std::rc::Rc;
use std::time::Duration;

use super::reply::{self, Refusal, Reply};
use crate::broker::{Node, Shard};

const SHARD_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn check(node: &Node) -> Result<Reply, Refusal> {
    let trouble = async |shard: Rc<Shard>| {
        shard.partitions.stores().iter().find_map(|store| {
            let error = store.check_writable().err()?;
            Some(format!("{} takes no writes: {error}", store.data_dir().display()))
        })
    };
    let troubles = tokio::time::timeout(SHARD_TIMEOUT, node.on_every_shard(trouble)).await;
    let troubles =
        troubles.map_err(|_| Refusal::unavailable(format!("a shard did not answer in {SHARD_TIMEOUT:?}")))?;
    match troubles.into_iter().flatten().next() {
        Some(trouble) => Err(Refusal::unavailable(trouble)),
        None => Ok(yes()),
    }
}

pub fn yes() -> Reply {
    reply::json(&serde_json::json!({ "ready": true }))
}
