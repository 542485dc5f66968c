//! What compaction keeps.

use super::key_map::KeyMap;
use crate::record::{Batch, BatchError, BatchHeader, Record, Remainder, Rewriter};

pub struct Rules {
    /// The keys of the records that this pass compacts for the first time.
    pub latest: KeyMap,
    pub log_start: i64,
    /// Records from here on are left for a later pass.
    pub mapped_below: i64,
    /// Tombstones below this go. An earlier pass has removed all that they delete.
    pub expire_below: i64,
    /// In order, the ends of the batches that stay even when empty: the last of all, so that readers reach the end,
    /// and each producer's last, so that the log still shows its sequence number.
    pub pinned: Vec<i64>,
}

/// Whether a batch counts depends on how its transaction ended, so it neither replaces records nor loses any.
pub fn is_exempt(header: &BatchHeader) -> bool {
    header.is_control() || header.is_transactional()
}

impl Rules {
    pub fn keeps(&self, record: &Record) -> bool {
        if record.offset >= self.mapped_below {
            return true;
        }
        let is_expired = record.value.is_none() && record.offset < self.expire_below;
        let is_latest = |key| self.latest.latest(key).is_none_or(|latest| latest <= record.offset);
        record.offset >= self.log_start && !is_expired && record.key.is_some_and(is_latest)
    }

    pub fn remainder<'a>(&self, batch: &Batch, rewriter: &'a mut Rewriter) -> Result<Remainder<'a>, BatchError> {
        let header = batch.header();
        if is_exempt(header) || header.base_offset >= self.mapped_below {
            return Ok(Remainder::All);
        }
        Ok(match rewriter.retain(batch, |record| self.keeps(record))? {
            Remainder::Nothing if self.pins_any(header.last_offset(), header.next_offset()) => {
                Remainder::Part { header: header.emptied(), body: &[] }
            }
            remainder => remainder,
        })
    }

    /// Whether a pinned batch has its last offset in `from..to`.
    pub fn pins_any(&self, from: i64, to: i64) -> bool {
        self.pinned.get(self.pinned.partition_point(|&end| end <= from)).is_some_and(|&end| end <= to)
    }
}
