//! What compaction keeps.
//!
//! The first pass over a transaction carries out its marker: aborted records go, and committed ones stop being
//! transactional. No replica that copies them afterwards needs the marker, which can then expire as a tombstone does.

use super::key_map::KeyMap;
use crate::record::{Batch, BatchError, Record, Remainder, Rewriter};
use crate::storage::Aborted;

pub struct Rules<'a> {
    /// The keys of the records that this pass compacts for the first time.
    pub latest: KeyMap,
    pub log_start: i64,
    /// Records from here on are left for a later pass.
    pub mapped_below: i64,
    /// Tombstones below this go. An earlier pass has removed all that they delete.
    pub expire_below: i64,
    /// In order, the ends of the batches that stay even when empty: the last of all, so that readers reach the end,
    /// and each producer's last batch and marker, so that the log still shows its sequence number and epoch.
    pub pinned: Vec<i64>,
    pub aborted: &'a Aborted,
    /// In order, the offsets of the markers that go.
    pub spent_markers: Vec<i64>,
}

impl Rules<'_> {
    pub fn keeps(&self, record: &Record) -> bool {
        if record.offset >= self.mapped_below {
            return true;
        }
        let is_expired = record.value.is_none() && record.offset < self.expire_below;
        let is_latest = |key| self.latest.latest(key).is_none_or(|latest| latest <= record.offset);
        record.offset >= self.log_start && !is_expired && record.key.is_some_and(is_latest)
    }

    pub fn remainder<'a>(&self, batch: &Batch<'a>, rewriter: &'a mut Rewriter) -> Result<Remainder<'a>, BatchError> {
        let header = batch.header();
        if header.is_control() || header.base_offset >= self.mapped_below {
            let is_spent = self.drops_marker(header.base_offset, header.next_offset());
            return Ok(if is_spent { Remainder::Nothing } else { Remainder::All });
        }
        let remainder = match self.aborted.includes(header) {
            true => Remainder::Nothing,
            false => rewriter.retain(batch, |record| self.latest.prefetch(record.key), |record| self.keeps(record))?,
        };
        Ok(match remainder {
            Remainder::Nothing if self.pins_any(header.last_offset(), header.next_offset()) => {
                Remainder::Part { header: header.emptied(), body: &[] }
            }
            remainder => remainder,
        })
    }

    /// Whether a marker in `from..to` goes.
    pub fn drops_marker(&self, from: i64, to: i64) -> bool {
        let spent = &self.spent_markers;
        spent.get(spent.partition_point(|&offset| offset < from)).is_some_and(|&offset| offset < to)
    }

    /// Whether a pinned batch has its last offset in `from..to`.
    pub fn pins_any(&self, from: i64, to: i64) -> bool {
        self.pinned.get(self.pinned.partition_point(|&end| end <= from)).is_some_and(|&end| end <= to)
    }
}
