//! Deleting a log's oldest segments, by `retention.ms` and `retention.bytes`.

use super::Partition;
use crate::config::TopicConfig;
use crate::storage::{SegmentView, StorageError};

impl Partition {
    /// Moves the log start past the segments that have expired. Their files go once that is durable.
    pub fn apply_retention(&self, now_ms: i64) -> Result<(), StorageError> {
        let (config, log) = (self.config(), self.log());
        if !config.delete {
            return Ok(());
        }
        let segments = log.segments();
        let (count, setting) = expired(&segments, &config, now_ms);
        let count = segments[..count].partition_point(|segment| segment.info.end <= self.high_watermark());
        if count == 0 {
            return Ok(());
        }
        let start = segments.get(count).map_or(log.end(), |kept| kept.info.base).min(self.high_watermark());
        log.advance_start(start)?;
        tracing::info!("{}-{} now starts at offset {start}, because of {setting}", log.topic, log.id.partition);
        Ok(())
    }
}

/// How many segments have expired, and by which setting. The active one counts like any other.
fn expired(segments: &[SegmentView], config: &TopicConfig, now_ms: i64) -> (usize, &'static str) {
    let is_old = |segment: &&SegmentView| config.retention_ms.is_some_and(|limit| now_ms - segment.newest_ms > limit);
    let by_time = segments.iter().take_while(is_old).count();

    let mut left: u64 = segments.iter().map(|segment| segment.info.size).sum();
    let is_spare = |segment: &&SegmentView| {
        left -= segment.info.size;
        config.retention_bytes.is_some_and(|limit| left >= limit)
    };
    let by_size = segments.iter().take_while(is_spare).count();
    if by_size > by_time { (by_size, "retention.bytes") } else { (by_time, "retention.ms") }
}
