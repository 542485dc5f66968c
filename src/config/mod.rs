//! Settings: Kafka's names and defaults, and a few of our own.

mod broker;
mod topic;

pub use broker::{BrokerConfig, CleanerConfig, GroupConfig, Listener, PreflightMode};
pub use topic::TopicConfig;

/// Settings by name, as text: what a topic overrides, or the defaults set on a running broker.
pub type Overrides = std::collections::BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}
