//! A consumer-protocol group's records, for people to read.

use serde_json::{Value, json};

use super::reconcile::Stage;
use super::stored::{read_partitions, read_progress, read_subscription};
use super::{Partitions, by_topic};
use crate::coordinator::{Malformed, Reader};
use crate::group::json::topic_id;
use crate::group::records::Key;
use crate::group::timers::to_millis;

pub fn value_to_json(key: Key, bytes: &[u8]) -> Result<Value, Malformed> {
    let value = &mut Reader::value(bytes, 0)?;
    Ok(match key {
        Key::Subscription { .. } => {
            let subscription = read_subscription(value)?;
            let topics: Vec<&str> = subscription.topics.iter().map(|topic| &**topic).collect();
            json!({
                "instance_id": subscription.instance_id.as_deref(),
                "rack": subscription.rack_id.as_deref(),
                "client_id": &*subscription.client_id,
                "host": &*subscription.host,
                "topics": topics,
                "pattern": subscription.pattern.as_deref(),
                "rebalance_timeout_ms": to_millis(subscription.rebalance_timeout),
                "assignor": subscription.assignor.as_deref(),
            })
        }
        Key::Target { .. } => json!({"partitions": partitions(&read_partitions(value)?)}),
        Key::Progress { .. } => {
            let progress = read_progress(value)?;
            let state = match progress.stage {
                Stage::Stable => "stable",
                Stage::Revoking => "revoking",
                Stage::Waiting => "waiting",
            };
            json!({
                "epoch": progress.epoch,
                "previous_epoch": progress.previous_epoch,
                "state": state,
                "assigned": partitions(&progress.assigned),
                "revoking": partitions(&progress.revoking),
            })
        }
        _ => json!({"epoch": value.i32()?}),
    })
}

/// Partition numbers by topic id.
fn partitions(partitions: &Partitions) -> Value {
    by_topic(partitions).into_iter().map(|(id, numbers)| (topic_id(id), numbers)).collect()
}
