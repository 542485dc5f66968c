//! The settings in force for one topic.

use super::Codec;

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
    pub lz4_level: i32,
    pub zstd_level: i32,
    /// `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub min_insync_replicas: usize,
    pub write_caching: bool,
    pub flush_messages: u64,
    pub flush_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub delete_retention_ms: i64,
    pub delete_retention_lag_max_ms: i64,
}
