//! The settings in force for one topic.

use std::str::FromStr;

use super::layers::Layers;
use super::setting::items;
use super::{BrokerConfig, Overrides, table};
use crate::record::Codec;

/// Times are in milliseconds, like the timestamps of the records that they are compared with. Those that are not
/// optional can be as large as `i64::MAX`, so add them with `saturating_add`.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    /// `cleanup.policy` contains `compact`.
    pub compact: bool,
    /// `cleanup.policy` contains `delete`.
    pub delete: bool,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    /// `None` means no limit.
    pub retention_ms: Option<i64>,
    /// `None` means no limit.
    pub retention_bytes: Option<u64>,
    pub max_message_bytes: usize,
    /// `None` keeps whatever codec the producer chose.
    pub compression: Option<Codec>,
    /// -1 is the codec's own default.
    pub gzip_level: i32,
    pub zstd_level: i32,
    /// `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub min_insync_replicas: usize,
    pub unclean_leader_election: bool,
    pub write_caching: bool,
    pub flush_messages: u64,
    pub flush_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub delete_retention_ms: i64,
    pub delete_retention_lag_max_ms: i64,
    pub delete_retention_replica_wait_ms: i64,
}

impl TopicConfig {
    /// Each setting comes from the first that has it of: the topic, what was set on this broker while it ran, what
    /// was set for all brokers, the broker's file, and the table.
    pub fn resolve(
        config: &BrokerConfig,
        cluster_defaults: &Overrides,
        broker_overrides: &Overrides,
        topic: &Overrides,
    ) -> Self {
        let values = Values { layers: Layers { config, cluster_defaults, broker_overrides }, topic };
        let policy: String = values.get("cleanup.policy");
        Self {
            compact: items(&policy).any(|item| item == "compact"),
            delete: items(&policy).any(|item| item == "delete"),
            segment_bytes: values.get("segment.bytes"),
            segment_ms: values.get("segment.ms"),
            segment_jitter_ms: values.get("segment.jitter.ms"),
            retention_ms: Some(values.get("retention.ms")).filter(|&ms| ms >= 0),
            retention_bytes: values.get::<i64>("retention.bytes").try_into().ok(),
            max_message_bytes: values.get("max.message.bytes"),
            compression: match values.get::<String>("compression.type").as_str() {
                "uncompressed" => Some(Codec::None),
                "gzip" => Some(Codec::Gzip),
                "snappy" => Some(Codec::Snappy),
                "lz4" => Some(Codec::Lz4),
                "zstd" => Some(Codec::Zstd),
                _ => None,
            },
            gzip_level: values.get("compression.gzip.level"),
            zstd_level: values.get("compression.zstd.level"),
            log_append_time: values.get::<String>("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: values.get("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: values.get("message.timestamp.after.max.ms"),
            min_insync_replicas: values.get("min.insync.replicas"),
            unclean_leader_election: values.get("unclean.leader.election.enable"),
            write_caching: values.get("write.caching"),
            flush_messages: values.get("flush.messages"),
            flush_ms: values.get("flush.ms"),
            min_cleanable_dirty_ratio: values.get("min.cleanable.dirty.ratio"),
            min_compaction_lag_ms: values.get("min.compaction.lag.ms"),
            max_compaction_lag_ms: values.get("max.compaction.lag.ms"),
            delete_retention_ms: values.get("delete.retention.ms"),
            delete_retention_lag_max_ms: values.get("delete.retention.lag.max.ms"),
            delete_retention_replica_wait_ms: values.get("delete.retention.replica.wait.ms"),
        }
    }
}

struct Values<'a> {
    layers: Layers<'a>,
    topic: &'a Overrides,
}

impl Values<'_> {
    fn get<T: FromStr>(&self, name: &str) -> T {
        table::topic_setting(name)
            .and_then(|setting| self.layers.topic_value(setting, self.topic).0.parse().ok())
            .unwrap_or_else(|| panic!("{name} must have a row, with a range that fits"))
    }
}
