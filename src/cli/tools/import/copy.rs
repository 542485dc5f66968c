//! How far the copy of each partition has come, and what the source's answer means for it. Nothing here does I/O.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use uuid::Uuid;

use super::settings::Settings;
use crate::cli::tools::wire::Partition;
use crate::protocol::ImportRequest;
use crate::record::{Batch, BatchError, BatchHeader, batches};

/// How often the source must give an odd answer before we believe it. A deposed leader may give one or two.
const CONFIRMATIONS: u8 = 3;

#[derive(Default)]
pub struct Copies(pub BTreeMap<String, TopicCopy>);

#[derive(Default)]
pub struct TopicCopy {
    /// At the source; nil if that is older than topic ids.
    pub id: Uuid,
    pub origin: u32,
    /// The source's, as they were last carried over.
    pub settings: Settings,
    pub partitions: Vec<PartitionCopy>,
    /// Why it has been given up.
    pub failure: Option<String>,
    pub copied_bytes: u64,
}

/// A log of the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub start: i64,
    pub end: i64,
    pub open_transaction: Option<i64>,
}

#[derive(Default)]
pub struct PartitionCopy {
    pub stored: Extent,
    /// False until the target has been asked, and after an append whose outcome is unknown.
    pub is_known: bool,
    pub source_start: i64,
    pub source_end: i64,
    /// The source's leader epoch of the last batch that was copied.
    epoch: Option<i32>,
    /// Where to stop, once that is decided.
    goal: Option<i64>,
    is_finished: bool,
    silences: u8,
    divergences: u8,
}

/// What the target is to store.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Piece {
    pub log_start: i64,
    pub batches: Bytes,
    /// Whether the source has deleted records that would have followed those copied so far.
    pub skips: bool,
    epoch: Option<i32>,
}

impl Copies {
    pub fn get(&mut self, partition: &Partition) -> Option<&mut PartitionCopy> {
        let topic = self.0.get_mut(&partition.topic).filter(|topic| topic.failure.is_none())?;
        topic.partitions.get_mut(usize::try_from(partition.index).ok()?)
    }

    pub fn healthy(&self) -> impl Iterator<Item = (Partition, &PartitionCopy)> {
        let topics = self.0.iter().filter(|(_, topic)| topic.failure.is_none());
        topics.flat_map(|(name, topic)| (0..).map(|index| Partition::new(name, index)).zip(&topic.partitions))
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (Partition, &PartitionCopy)> {
        self.healthy().filter(|(_, copy)| !copy.is_finished)
    }
}

impl PartitionCopy {
    /// Where to read the source, and the epoch of the batch before, by which the source notices a divergence.
    pub fn position(&self) -> (i64, Option<i32>) {
        (self.stored.end.max(self.source_start), self.epoch.filter(|_| self.stored.end > self.source_start))
    }

    pub fn behind(&self) -> i64 {
        self.source_end.saturating_sub(self.position().0).max(0)
    }

    /// The target is asked again too, since somebody else may have written to it.
    pub fn aim_at(&mut self, end: i64) {
        (self.goal, self.source_end, self.is_known) = (Some(end), end, false);
    }

    pub fn note_found(&mut self, stored: Extent) {
        self.epoch = self.epoch.filter(|_| stored.end == self.stored.end);
        (self.stored, self.is_known) = (stored, true);
    }

    pub fn note_stored(&mut self, piece: &Piece, stored: Extent) {
        self.note_found(stored);
        self.epoch = piece.epoch.or(self.epoch);
        self.check_goal();
    }

    /// The source lacks what was copied last. Returns whether that is certain by now.
    pub fn note_divergence(&mut self) -> bool {
        self.divergences = self.divergences.saturating_add(1);
        self.divergences >= CONFIRMATIONS
    }

    /// `None` if the target needs nothing. `may_be_gap` says that compaction may be why the answer has no records.
    pub fn digest(&mut self, data: &PartitionData, may_be_gap: bool) -> Result<Option<Piece>, BatchError> {
        let records = data.records.clone().unwrap_or_default();
        (self.source_start, self.source_end) = (self.source_start.max(data.log_start_offset), data.high_watermark);
        let is_silent = may_be_gap && records.is_empty() && self.behind() > 0;
        (self.silences, self.divergences) = (if is_silent { self.silences.saturating_add(1) } else { 0 }, 0);

        let (mut len, mut last) = (0, None);
        for batch in batches(&records).take(ImportRequest::MAX_BATCHES) {
            let header = *batch?.header();
            (len, last) = (len + header.size(), Some(header));
        }
        let mut piece = Piece { log_start: self.source_start, ..Piece::default() };
        if let Some(last) = last {
            (piece.batches, piece.epoch) = (records.slice(..len), Some(last.leader_epoch).filter(|&epoch| epoch >= 0));
        } else if self.silences >= CONFIRMATIONS {
            // Or else new records would get offsets that consumers have passed.
            piece.batches = Bytes::copy_from_slice(&BatchHeader::placeholder(self.source_end - 1).encode());
        } else if self.source_start < self.source_end {
            // The batch that is still to come may begin before the source's start.
            piece.log_start = piece.log_start.min(self.stored.end);
        }
        let first = Batch::parse(&piece.batches).map_or(i64::MAX, |first| first.header().base_offset);
        piece.skips = self.stored.end > 0 && first.min(piece.log_start) > self.stored.end;
        if piece.batches.is_empty() && piece.log_start <= self.stored.start {
            self.check_goal();
            return Ok(None);
        }
        Ok(Some(piece))
    }

    fn check_goal(&mut self) {
        self.is_finished = self.goal.is_some_and(|goal| self.stored.end >= goal);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty_answer(start: i64, end: i64) -> PartitionData {
        PartitionData::default().with_log_start_offset(start).with_high_watermark(end)
    }

    fn copied_below(end: i64) -> PartitionCopy {
        PartitionCopy { stored: Extent { end, ..Extent::default() }, ..PartitionCopy::default() }
    }

    #[test]
    fn only_repeated_silence_of_a_compacted_log_is_taken_for_a_gap_at_its_end() {
        let mut copy = copied_below(5);
        for may_be_gap in [false, false, false, true, true, false, true, true] {
            assert_eq!(copy.digest(&empty_answer(0, 9), may_be_gap), Ok(None));
        }
        let piece = copy.digest(&empty_answer(0, 9), true).unwrap().unwrap();
        let header = *Batch::parse(&piece.batches).unwrap().header();
        assert_eq!((header.next_offset(), header.record_count, piece.skips), (9, 0, false));
    }

    #[test]
    fn the_start_passes_the_copy_without_a_batch_only_if_the_source_is_empty() {
        let start_after = |source_end| copied_below(5).digest(&empty_answer(8, source_end), false).unwrap().unwrap();
        assert_eq!((start_after(9).log_start, start_after(9).skips), (5, false));
        assert_eq!((start_after(8).log_start, start_after(8).skips), (8, true));
    }
}
