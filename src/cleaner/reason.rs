//! Saying in words why a log is or is not due.

use super::plan::{Assessment, Cause, OFFSETS_UNKNOWN, Situation, roll_time};

impl Situation<'_> {
    /// `roll_age_ms` is `segment.ms` less this partition's jitter.
    pub fn reason(&self, assessment: &Assessment, roll_age_ms: i64) -> String {
        if let Some((cause, _)) = assessment.due {
            let cause = self.why_due(cause, assessment);
            return format!("due, because {cause}; the cleaner looks for work every log.cleaner.backoff.ms");
        }
        let clauses = [
            (assessment.dirty_bytes > 0).then(|| self.compare_ratio(assessment, "is not above")),
            self.why_uncleanable(roll_age_ms),
            self.why_tombstones_stay(assessment),
        ];
        let clauses: Vec<_> = clauses.into_iter().flatten().collect();
        if clauses.is_empty() { "there is nothing new to compact".into() } else { clauses.join("; ") }
    }

    fn why_due(&self, cause: Cause, assessment: &Assessment) -> String {
        let (lag_ms, retention_ms) = (self.config.max_compaction_lag_ms, self.config.delete_retention_ms);
        match cause {
            Cause::MaxLag => format!("a record has waited longer than max.compaction.lag.ms={lag_ms}"),
            Cause::DirtyRatio => self.compare_ratio(assessment, "is above"),
            Cause::OldDirtyTombstone => format!("a dirty tombstone is older than delete.retention.ms={retention_ms}"),
            Cause::ExpiredTombstone => format!("tombstones have stayed for delete.retention.ms={retention_ms}"),
            Cause::Unsurveyed => {
                format!("dirty records older than delete.retention.ms={retention_ms} may be tombstones")
            }
        }
    }

    fn compare_ratio(&self, assessment: &Assessment, verb: &str) -> String {
        let (ratio, least) = (assessment.dirty_ratio, self.config.min_cleanable_dirty_ratio);
        format!("the dirty ratio, {ratio:.3}, {verb} min.cleanable.dirty.ratio={least}")
    }

    fn why_uncleanable(&self, roll_age_ms: i64) -> Option<String> {
        let view = self.segments.get(self.cleanable().len())?;
        let (config, info) = (self.config, &view.info);
        Some(if !info.sealed {
            let (at_ms, setting) = roll_time(info, config, roll_age_ms);
            format!(
                "the newest records are in the active segment, which rolls {} ({setting}) or at segment.bytes={}",
                self.when(at_ms),
                config.segment_bytes
            )
        } else if let Some(until_ms) = self.too_recent_until_ms(view) {
            let (lag_ms, when) = (config.min_compaction_lag_ms, self.when(until_ms));
            format!(
                "min.compaction.lag.ms={lag_ms} holds back the records from offset {}, and lets go {when}",
                info.base
            )
        } else if self.awaits_transaction && info.end > self.last_stable {
            format!("a transaction that began at offset {} has not ended", self.last_stable)
        } else {
            "a segment that has just rolled is still being written out or replicated".into()
        })
    }

    fn why_tombstones_stay(&self, assessment: &Assessment) -> Option<String> {
        let (retention_ms, lag_ms) = (self.config.delete_retention_ms, self.config.delete_retention_lag_max_ms);
        if let Some(until_ms) = assessment.resting_until_ms {
            let when = self.when(until_ms);
            return Some(format!("tombstones past delete.retention.ms={retention_ms} get their share of I/O {when}"));
        }
        let span = self.cleaning.tombstones.first().filter(|span| span.offsets.start >= self.expire_below())?;
        let expiry_ms = span.compacted_ms.1.saturating_add(retention_ms);
        let wait_ms = self.config.delete_retention_replica_wait_ms;
        let last_wait_ms = expiry_ms.saturating_add(wait_ms);
        Some(if expiry_ms > self.now_ms {
            format!("the oldest tombstones go {} (delete.retention.ms={retention_ms})", self.when(expiry_ms))
        } else if self.replicas_clean_below <= span.offsets.start && last_wait_ms > self.now_ms {
            let when = self.when(last_wait_ms);
            format!(
                "tombstones wait until every replica has compacted them, and go {when} at the latest (delete.retention.replica.wait.ms={wait_ms})"
            )
        } else {
            let awaited = match self.lowest_committed {
                OFFSETS_UNKNOWN => "the consumer groups' offsets to load".into(),
                offset => format!("a consumer group at offset {offset}"),
            };
            let when = self.when(expiry_ms.saturating_add(lag_ms));
            format!("tombstones wait for {awaited}, and go {when} at the latest (delete.retention.lag.max.ms={lag_ms})")
        })
    }

    fn when(&self, at_ms: i64) -> String {
        match at_ms.saturating_sub(self.now_ms).max(0).unsigned_abs().div_ceil(1000) {
            0 => "now".into(),
            seconds @ ..120 => format!("in {seconds} s"),
            seconds @ ..7200 => format!("in {} min", seconds.div_ceil(60)),
            seconds @ ..172_800 => format!("in {} h", seconds.div_ceil(3600)),
            seconds => format!("in {} days", seconds.div_ceil(86_400)),
        }
    }
}
