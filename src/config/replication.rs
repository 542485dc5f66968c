//! The settings of replication between brokers.

use std::time::Duration;

use super::given::Given;
use super::{ConfigError, Listener};
use crate::security::Protocol;

const SELECTORS: &str = "org.apache.kafka.common.replica.";

#[derive(Clone, Debug)]
pub struct ReplicationConfig {
    /// The name of the listener at which brokers reach each other.
    pub listener: String,
    pub lag_time_max: Duration,
    pub fetch_max_bytes: usize,
    pub high_watermark_checkpoint_interval: Duration,
    /// Whether consumers are sent to a replica in their own rack.
    pub rack_aware_reads: bool,
}

impl ReplicationConfig {
    pub(super) fn new(given: &Given, listeners: &[Listener]) -> Result<Self, ConfigError> {
        let rack_aware_reads = match given.text("replica.selector.class") {
            "" => false,
            class if class.strip_prefix(SELECTORS) == Some("RackAwareReplicaSelector") => true,
            _ => {
                let why = format_args!("expected {SELECTORS}RackAwareReplicaSelector, or nothing");
                return Err(given.invalid("replica.selector.class", why));
            }
        };
        Ok(Self {
            listener: inter_broker_listener(given, listeners)?,
            lag_time_max: given.millis("replica.lag.time.max.ms"),
            fetch_max_bytes: given.get("replica.fetch.max.bytes"),
            high_watermark_checkpoint_interval: given.millis("replica.high.watermark.checkpoint.interval.ms"),
            rack_aware_reads,
        })
    }
}

fn inter_broker_listener(given: &Given, listeners: &[Listener]) -> Result<String, ConfigError> {
    const NAME: &str = "inter.broker.listener.name";
    let named = |name: &str| listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    const PROTOCOL: &str = "security.inter.broker.protocol";
    let protocol = Protocol::from_name(given.text(PROTOCOL));
    let found = match given.text(NAME) {
        "" if let Some(protocol) = protocol => {
            named(protocol.name()).or(listeners.iter().find(|it| it.protocol == protocol)).or(listeners.first())
        }
        "" => named("PLAINTEXT").or(listeners.first()),
        name => named(name),
    };
    match found {
        Some(listener) if !given.text(PROTOCOL).is_empty() && protocol != Some(listener.protocol) => {
            let why =
                format_args!("brokers would reach each other at {}, which uses {}", listener.name, listener.protocol);
            Err(given.invalid(PROTOCOL, why))
        }
        None if !listeners.is_empty() => Err(given.invalid(NAME, "expected one of the listeners for clients")),
        found => Ok(found.map(|listener| listener.name.clone()).unwrap_or_default()),
    }
}
