//! The records of `__consumer_offsets`, for people to read.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::{Value, json};
use uuid::Uuid;

use super::offsets::Committed;
use super::records::Key;
use super::{classic, consumer};
use crate::coordinator::{Malformed, Name};

/// The key, and the value unless it is a tombstone. `None` for a kind of record that this coordinator never writes.
pub fn record_to_json(key: &[u8], value: Option<&[u8]>) -> Result<Option<(Value, Option<Value>)>, Malformed> {
    let Some((group, key)) = Key::decode(key)? else { return Ok(None) };
    let decode = |bytes: &[u8]| match key {
        Key::Offset { .. } => Committed::decode(bytes).map(offset),
        Key::ClassicGroup => classic::decode(Name::new(group), bytes).map(|group| group.to_json()),
        _ => consumer::value_to_json(key, bytes),
    };
    let mut named = match key {
        Key::Offset { topic, partition } => json!({"type": "offset", "topic": topic, "partition": partition}),
        Key::ClassicGroup => json!({"type": "classic_group"}),
        Key::GroupEpoch => json!({"type": "group_epoch"}),
        Key::TargetEpoch => json!({"type": "target_epoch"}),
        Key::Subscription { member } => json!({"type": "member_subscription", "member": member}),
        Key::Target { member } => json!({"type": "member_target", "member": member}),
        Key::Progress { member } => json!({"type": "member_assignment", "member": member}),
    };
    named["group"] = group.into();
    Ok(Some((named, value.map(decode).transpose()?)))
}

fn offset(committed: Committed) -> Value {
    json!({
        "offset": committed.offset,
        "leader_epoch": committed.leader_epoch,
        "metadata": &*committed.metadata,
        "committed_at": committed.committed_at,
        "expires_at": committed.expires_at,
        "topic_id": committed.topic_id.map(topic_id),
    })
}

/// As Kafka's tools write it.
pub(super) fn topic_id(id: Uuid) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(id)
}
