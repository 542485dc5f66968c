//! What recovery asks of a checkpoint or a journal entry beyond its checksum: all that the store later relies on.

use super::checkpoint::Summary;
use super::segment::SegmentInfo;
use super::state::{Change, KeptPart, LogState};
use crate::record::BatchHeader;
use crate::runtime::{BLOCK, align_down};

/// No offset or counter ever gets here, and sums of a few such numbers do not overflow.
const MAX_COUNT: u64 = 1 << 61;
const MAX_SEGMENT_BYTES: u64 = 1 << 44;

pub fn is_count(number: u64) -> bool {
    number <= MAX_COUNT
}

fn is_offset(offset: i64) -> bool {
    is_count(offset.unsigned_abs())
}

/// Whether the partition's folder would lie inside the data directory.
pub fn is_topic(name: &str) -> bool {
    !name.contains('/')
}

pub fn is_block_start(position: u64) -> bool {
    position <= MAX_SEGMENT_BYTES && position == align_down(position)
}

impl Summary {
    pub(super) fn makes_sense(&self) -> bool {
        is_count(self.sequence) && [self.start.file, self.start.round].into_iter().all(|it| it > 0 && is_count(it))
    }
}

impl SegmentInfo {
    pub(super) fn makes_sense(&self) -> bool {
        let has_offsets = if self.size == 0 { self.base == self.end } else { self.base < self.end };
        has_offsets && is_offset(self.base) && is_offset(self.end) && self.size <= MAX_SEGMENT_BYTES
    }
}

impl LogState {
    /// The segments are in order. The last may be empty, and then begin after the log's end.
    pub(super) fn makes_sense(&self) -> bool {
        let (facts, infos) = (&self.facts, || self.segments.iter().map(|segment| segment.info.get()));
        is_count(facts.sequence)
            && is_offset(facts.start)
            && is_offset(facts.end)
            && facts.start <= facts.end
            && infos().all(|info| info.size == 0 || info.end <= facts.end)
            && infos().zip(infos().skip(1)).all(|(one, next)| one.sealed && one.size > 0 && one.end <= next.base)
    }

    fn may_begin_at(&self, offset: i64) -> bool {
        let last_end = self.segments.back().map_or(i64::MIN, |last| last.info.get().end);
        is_offset(offset) && offset >= self.facts.end.max(last_end)
    }

    pub(super) fn may_append(&self, header: &BatchHeader) -> bool {
        self.may_begin_at(header.base_offset) && header.last_offset_delta >= 0
    }

    pub(super) fn may_apply(&self, change: &Change) -> bool {
        match *change {
            Change::Create { ref topic } => is_topic(topic),
            Change::Begin { base, .. } => {
                self.may_begin_at(base) && self.segments.back().is_none_or(|last| last.size() > 0)
            }
            Change::Prefix { position, ref bytes, .. } => is_block_start(position) && bytes.len() < BLOCK,
            Change::Start { offset } => is_offset(offset),
            Change::Truncate { end, ref kept, .. } => {
                let fits = |KeptPart { info, last_block }: &KeptPart| {
                    let remainder = info.size - align_down(info.size);
                    info.makes_sense() && info.size > 0 && info.end <= end && last_block.len() as u64 == remainder
                };
                is_offset(end) && kept.as_ref().is_none_or(fits)
            }
            Change::Replace { count, info, .. } => {
                let first = self.segments.partition_point(|segment| segment.info.get().base < info.base);
                let last = count.checked_sub(1).and_then(|more| self.segments.get(first.checked_add(more)?));
                info.makes_sense()
                    && info.sealed
                    && last.is_some_and(|last| info.end <= last.info.get().end)
                    && self.segments[first].info.get().base == info.base
            }
            Change::Seal
            | Change::Delete
            | Change::Swept { .. }
            | Change::Removed
            | Change::Cleaned(_)
            | Change::DropEmpty
            | Change::Committed { .. }
            | Change::Horizon { .. }
            | Change::Epoch { .. }
            | Change::Rank(_) => true,
        }
    }
}
