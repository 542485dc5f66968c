//! A classic group's record, for people to read.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::ClassicGroup;
use crate::group::timers::to_millis;

impl ClassicGroup {
    /// Subscriptions and assignments are in the clients' own formats, so they stay bytes.
    pub fn to_json(&self) -> Value {
        let members = self.members.iter().map(|(id, member)| {
            json!({
                "id": &**id,
                "instance_id": member.instance_id.as_deref(),
                "client_id": &*member.client_id,
                "host": &*member.host,
                "session_timeout_ms": to_millis(member.session_timeout),
                "rebalance_timeout_ms": to_millis(member.rebalance_timeout),
                "subscription": {"base64": self.metadata_of(member).map(|bytes| BASE64_STANDARD.encode(bytes))},
                "assignment": {"base64": BASE64_STANDARD.encode(&member.assignment)},
            })
        });
        json!({
            "protocol_type": &*self.protocol_type,
            "protocol": self.protocol.as_deref(),
            "generation": self.generation,
            "leader": self.leader.as_deref(),
            "changed_at": self.phase_since,
            "members": members.collect::<Value>(),
        })
    }
}
