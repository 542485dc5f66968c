//! Whether a log is due for the cleaner, and for what. Nothing here does I/O.

use super::task::{Task, Work};
use crate::config::TopicConfig;
use crate::storage::{Cleaning, Log, SegmentInfo, SegmentView};

/// Work that only tombstones ask for goes through at most this much of a log per second, on average. Otherwise a
/// trickle of deletions would have a large log rewritten without pause.
const TOMBSTONE_BYTES_PER_MS: u64 = (8 << 20) / 1000;

/// A segment expires by its newest record, so one that went on absorbing newer segments would never expire.
/// Merging therefore stays within this share of `retention.ms`.
const PERIODS_PER_RETENTION: i64 = 4;

/// Stands for the groups' offsets while they are not known. It is below any, so tombstones that can wait do.
pub const OFFSETS_UNKNOWN: i64 = -1;

/// A log and its surroundings at one moment.
pub struct Situation<'a> {
    pub segments: Vec<SegmentView>,
    pub log_start: i64,
    pub cleaning: Cleaning,
    /// All below this is committed, and its transactions have ended.
    pub last_stable: i64,
    /// Whether it is a transaction that holds that back.
    pub awaits_transaction: bool,
    pub config: &'a TopicConfig,
    /// The lowest offset that a consumer group has committed; `i64::MAX` without one.
    pub lowest_committed: i64,
    /// Every replica has compacted below this.
    pub replicas_clean_below: i64,
    pub now_ms: i64,
}

/// In rising order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Unsurveyed,
    ExpiredTombstone,
    OldDirtyTombstone,
    DirtyRatio,
    MaxLag,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assessment {
    pub clean_bytes: u64,
    pub dirty_bytes: u64,
    pub uncleanable_bytes: u64,
    pub dirty_ratio: f64,
    pub due: Option<(Cause, Task)>,
    /// When tombstones that are due otherwise will be within their budget.
    pub resting_until_ms: Option<i64>,
    /// What compacting on demand would do, if anything.
    pub on_demand: Option<Task>,
}

impl<'a> Situation<'a> {
    pub fn of(log: &Log, high_watermark: i64, config: &'a TopicConfig, lowest_committed: i64, now_ms: i64) -> Self {
        let unstable = log.first_unstable(high_watermark).filter(|&first| first < high_watermark);
        let (segments, log_start, cleaning) = (log.segments(), log.start(), log.cleaning());
        Self {
            segments,
            log_start,
            cleaning,
            last_stable: unstable.unwrap_or(high_watermark),
            awaits_transaction: unstable.is_some(),
            config,
            lowest_committed,
            replicas_clean_below: i64::MAX,
            now_ms,
        }
    }

    pub fn assess(&self) -> Assessment {
        let (cleanable, dirty_from) = (self.cleanable(), self.dirty_from());
        let size = |view: &SegmentView| view.info.size;
        let clean_bytes: u64 = self.segments.iter().map(|view| bytes_below(&view.info, dirty_from)).sum();
        let dirty_bytes: u64 = cleanable.iter().map(|view| size(view) - bytes_below(&view.info, dirty_from)).sum();
        let dirty_ratio = dirty_bytes as f64 / (clean_bytes + dirty_bytes).max(1) as f64;
        let mut assessment = Assessment {
            clean_bytes,
            dirty_bytes,
            uncleanable_bytes: self.segments.iter().map(size).sum::<u64>() - clean_bytes - dirty_bytes,
            dirty_ratio,
            due: None,
            resting_until_ms: None,
            on_demand: None,
        };
        let Some(last) = cleanable.last().filter(|_| self.config.compact) else { return assessment };
        let (below, segment_bytes) = (last.info.end, self.config.segment_bytes);
        let retention_ms = self.config.retention_ms.filter(|_| self.config.delete);
        let period_ms = retention_ms.map_or(i64::MAX, |ms| (ms / PERIODS_PER_RETENTION).max(1));
        let expire_below = self.expire_below().min(below);
        let task = Task { work: Work::Compact, below, expire_below, segment_bytes, period_ms };
        assessment.on_demand = Some(task);

        let mut dirty = cleanable.iter().filter(|view| view.info.end > dirty_from);
        if dirty.any(|view| self.has_passed(oldest_ms(&view.info), self.config.max_compaction_lag_ms)) {
            assessment.due = Some((Cause::MaxLag, task));
        } else if dirty_ratio > self.config.min_cleanable_dirty_ratio {
            assessment.due = Some((Cause::DirtyRatio, task));
        } else {
            self.assess_tombstones(task, &mut assessment);
        }
        assessment
    }

    fn assess_tombstones(&self, task: Task, assessment: &mut Assessment) {
        let (cleaning, cleanable) = (&self.cleaning, self.cleanable());
        let is_old = |written_ms| self.has_passed(written_ms, self.config.delete_retention_ms);
        let mut candidates = Vec::new();
        if assessment.dirty_bytes > 0 && cleaning.dirty_tombstone_ms.is_some_and(is_old) {
            candidates.push((Cause::OldDirtyTombstone, task, assessment.clean_bytes + assessment.dirty_bytes));
        }
        if let Some(first) = cleaning.tombstones.first().map(|span| span.offsets.start)
            && first < task.expire_below
        {
            let touched = cleanable.iter().filter(|view| view.info.end > first && view.info.base < task.expire_below);
            let bytes = touched.map(|view| view.info.size).sum();
            candidates.push((Cause::ExpiredTombstone, Task { work: Work::Expire, ..task }, bytes));
        }
        for (cause, task, bytes) in candidates {
            let rest_ms = (bytes / TOMBSTONE_BYTES_PER_MS) as i64;
            match cleaning.last_cleaned_ms.filter(|&cleaned_ms| !self.has_passed(cleaned_ms, rest_ms)) {
                Some(cleaned_ms) => assessment.resting_until_ms = Some(cleaned_ms + rest_ms),
                None => return assessment.due = Some((cause, task)),
            }
        }
        // Producing does not look for tombstones, so segments that stay dirty this long are read once to find them.
        let surveyed_below = cleaning.surveyed_below.max(self.dirty_from());
        if let Some(view) =
            cleanable.iter().rfind(|view| view.info.end > surveyed_below && is_old(oldest_ms(&view.info)))
        {
            assessment.due = Some((Cause::Unsurveyed, Task { work: Work::Survey, below: view.info.end, ..task }));
        }
    }

    pub(super) fn dirty_from(&self) -> i64 {
        self.cleaning.clean_below.max(self.log_start)
    }

    /// The segments, from the first, that the cleaner may touch.
    pub(super) fn cleanable(&self) -> &[SegmentView] {
        let is_free = |view: &&SegmentView| {
            view.file.is_some() && view.info.end <= self.last_stable && self.too_recent_until_ms(view).is_none()
        };
        &self.segments[..self.segments.iter().take_while(is_free).count()]
    }

    /// When `min.compaction.lag.ms` will let go of a segment, if it holds it now.
    pub(super) fn too_recent_until_ms(&self, view: &SegmentView) -> Option<i64> {
        let (lag_ms, newest_ms) = (self.config.min_compaction_lag_ms, view.newest_ms);
        let is_held = lag_ms > 0 && view.info.end > self.dirty_from() && !self.has_passed(newest_ms, lag_ms);
        is_held.then(|| newest_ms.saturating_add(lag_ms))
    }

    /// Tombstones below this have stayed long enough.
    pub(super) fn expire_below(&self) -> i64 {
        let end_of_older_than = |age_ms| {
            let older = self.cleaning.tombstones.iter().take_while(|span| self.has_passed(span.compacted_ms.1, age_ms));
            older.last().map_or(0, |span| span.offsets.end)
        };
        let retention_ms = self.config.delete_retention_ms;
        let waiting_for = |offset: i64, longest_ms| {
            end_of_older_than(retention_ms).min(offset).max(end_of_older_than(retention_ms.saturating_add(longest_ms)))
        };
        let for_groups = waiting_for(self.lowest_committed, self.config.delete_retention_lag_max_ms);
        for_groups.min(waiting_for(self.replicas_clean_below, self.config.delete_retention_replica_wait_ms))
    }

    pub(super) fn has_passed(&self, since_ms: i64, duration_ms: i64) -> bool {
        self.now_ms.saturating_sub(since_ms) >= duration_ms
    }
}

/// When a compacted topic's active segment is sealed without waiting for another record, and the setting that says so.
pub fn roll_time(active: &SegmentInfo, config: &TopicConfig, roll_age_ms: i64) -> (i64, &'static str) {
    let (age_ms, setting) = match config.max_compaction_lag_ms {
        lag_ms if lag_ms < roll_age_ms => (lag_ms, "max.compaction.lag.ms"),
        _ => (roll_age_ms, "segment.ms"),
    };
    (active.created_ms.saturating_add(age_ms), setting)
}

/// The age of a segment's oldest record is not kept, but it is at least the age of both of these.
fn oldest_ms(info: &SegmentInfo) -> i64 {
    if info.max_timestamp < 0 { info.created_ms } else { info.created_ms.min(info.max_timestamp) }
}

/// An estimate if `offset` is inside the segment, and then never all of it.
fn bytes_below(info: &SegmentInfo, offset: i64) -> u64 {
    let offsets_below = offset.max(info.base).min(info.end) - info.base;
    (i128::from(info.size) * i128::from(offsets_below) / i128::from(info.end - info.base).max(1)) as u64
}
