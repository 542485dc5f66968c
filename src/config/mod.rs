//! Settings: Kafka's names and defaults, and a few of our own. `table` holds the facts; the rest applies them.

mod access;
mod alter;
mod broker;
mod client;
mod describe;
mod given;
mod group;
mod layers;
mod limits;
mod listeners;
mod load;
mod notice;
mod properties;
mod quorum;
#[cfg(test)]
mod reference;
mod replication;
mod setting;
mod support;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod transactions;
mod transport;

pub use access::{AccessConfig, SaslConfig, refuse_secret_arguments};
pub use alter::{AlterError, Alteration, Operation, Scope, alter, validate_topic};
pub use broker::{BrokerConfig, CleanerConfig, GroupConfig, Listener, PreflightMode};
pub use client::ClientSecurity;
pub use describe::{ConfigEntry, describe_broker, describe_cluster_defaults, describe_group, describe_topic};
#[cfg(any(test, fuzzing))]
pub use layers::ConfigSource;
pub use limits::{Capacity, LimitsConfig};
pub use load::{ConfigError, load, load_for_inspection};
pub use notice::{Notice, why_without_effect};
pub use quorum::{ControllerAddress, QuorumConfig};
pub use replication::ReplicationConfig;
pub use topic::TopicConfig;
pub use transactions::TransactionConfig;
pub use transport::TransportConfig;

/// Settings by name, as text: what a topic or a group overrides, or the defaults set on a running broker.
pub type Overrides = std::collections::BTreeMap<String, String>;
