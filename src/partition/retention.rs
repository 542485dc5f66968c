//! Deleting a log's oldest segments, by `retention.ms` and `retention.bytes`.

use super::Partition;
use crate::config::TopicConfig;
use crate::storage::{SegmentInfo, StorageError};

impl Partition {
    /// Moves the log start past the segments that have expired. Their files go once that is durable.
    pub fn apply_retention(&self, now_ms: i64) -> Result<(), StorageError> {
        let (config, log) = (self.config(), self.log());
        if !config.delete {
            return Ok(());
        }
        let segments: Vec<_> = log.segments().into_iter().map(|view| view.info).collect();
        let (count, setting) = expired(&segments, &config, log.last_append_ms(), now_ms);
        let count = segments[..count].partition_point(|segment| segment.end <= self.high_watermark());
        if count == 0 {
            return Ok(());
        }
        let start = segments.get(count).map_or(log.end(), |kept| kept.base).min(self.high_watermark());
        log.advance_start(start)?;
        tracing::info!("{}-{} now starts at offset {start}, because of {setting}", log.topic, log.id.partition);
        Ok(())
    }
}

/// How many segments have expired, and by which setting. The active one counts like any other.
fn expired(segments: &[SegmentInfo], config: &TopicConfig, last_append_ms: i64, now_ms: i64) -> (usize, &'static str) {
    let newest_ms = |index: usize| match segments[index].max_timestamp {
        // Records without timestamps were all written before the next segment began.
        ..0 => segments.get(index + 1).map_or(last_append_ms, |next| next.created_ms),
        timestamp => timestamp,
    };
    let is_old = |&index: &usize| config.retention_ms.is_some_and(|limit| now_ms - newest_ms(index) > limit);
    let by_time = (0..segments.len()).take_while(is_old).count();

    let mut left: u64 = segments.iter().map(|segment| segment.size).sum();
    let is_spare = |segment: &&SegmentInfo| {
        left -= segment.size;
        config.retention_bytes.is_some_and(|limit| left >= limit)
    };
    let by_size = segments.iter().take_while(is_spare).count();
    if by_size > by_time { (by_size, "retention.bytes") } else { (by_time, "retention.ms") }
}
