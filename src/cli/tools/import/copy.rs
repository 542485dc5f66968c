//! How far the copy of each partition has come, and what the source's answer means for it. Nothing here does I/O.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::fetch_response::PartitionData;
use uuid::Uuid;

use super::settings::Settings;
use crate::cli::tools::wire::Partition;
use crate::protocol::{Holdings, ImportRequest};
use crate::record::{Batch, BatchError, BatchHeader, Trace, batches};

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
    /// At the target; nil until it is seen there.
    pub target_id: Uuid,
    /// Its partitions and settings at the target, just before they were last brought into line.
    pub target_shape: Option<(usize, Settings)>,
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
    last: Option<Trace>,
    /// Whether the source has answered since it was last in doubt, and agrees with the copy.
    is_confirmed: bool,
    /// When the connection was opened over which the source was last read.
    connected_at: Option<Instant>,
    /// No record that the target holds was copied before this.
    began_ms: Option<i64>,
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
    has_holes: bool,
    epoch: Option<i32>,
    last: Option<Trace>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the source has another batch than the one that was copied")]
    Diverged,
    #[error(transparent)]
    Batch(#[from] BatchError),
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
    /// Where to read the source, and the epoch of the last batch copied, by which the source notices a divergence.
    pub fn position(&self) -> (i64, Option<i32>) {
        (self.next() - i64::from(self.looks_back()), self.epoch.filter(|_| self.stored.end > self.source_start))
    }

    fn next(&self) -> i64 {
        self.stored.end.max(self.source_start)
    }

    /// The last batch copied, while the source has yet to show that it still has that and not another.
    fn in_doubt(&self) -> Option<Trace> {
        self.last.filter(|_| !self.is_confirmed && self.stored.end > self.source_start)
    }

    /// Until the source seems long enough it is read at the copy's end, where one that is too short gives an error.
    fn looks_back(&self) -> bool {
        self.in_doubt().is_some() && self.source_end >= self.stored.end
    }

    pub fn behind(&self) -> i64 {
        self.source_end.saturating_sub(self.next()).max(0)
    }

    pub fn is_caught_up(&self) -> bool {
        self.is_known && self.is_confirmed && self.behind() == 0
    }

    /// The target is asked again too, since somebody else may have written to it.
    pub fn aim_at(&mut self, end: i64) {
        (self.goal, self.source_end, self.is_known) = (Some(end), end, false);
    }

    /// The source was out of reach, and may come back with other records.
    pub fn doubt(&mut self) {
        self.is_confirmed = false;
    }

    /// Any request may have replaced a lost connection, so the source can have restarted though no fetch failed.
    pub fn note_connection(&mut self, opened_at: Instant) {
        if self.connected_at.replace(opened_at) != Some(opened_at) {
            self.doubt();
        }
    }

    pub fn note_found(&mut self, stored: Extent, holdings: Option<Holdings>, now_ms: i64) {
        if stored.end != self.stored.end {
            (self.epoch, self.is_confirmed) = (None, false);
        }
        self.last = holdings.map(|it| it.last);
        self.began_ms = holdings.map(|it| now_ms.saturating_sub(it.age_ms));
        (self.stored, self.is_known) = (stored, true);
    }

    pub fn note_stored(&mut self, piece: &Piece, stored: Extent, now_ms: i64) {
        (self.stored, self.is_known) = (stored, true);
        (self.epoch, self.last) = (piece.epoch.or(self.epoch), piece.last.or(self.last));
        self.began_ms.get_or_insert(now_ms);
        self.check_goal();
    }

    /// Whether `piece` may have lost a tombstone or marker that records copied before it need. Such a one would be
    /// younger than those records and than their copy, and the source keeps all that are younger than `expired_ms`.
    pub fn may_miss_tombstones(&self, piece: &Piece, expired_ms: i64) -> bool {
        let is_old = |ms| ms <= expired_ms;
        piece.has_holes && self.began_ms.is_some_and(is_old) && self.last.is_some_and(|it| is_old(it.max_timestamp))
    }

    /// The source lacks what was copied last. Returns whether that is certain by now.
    pub fn note_divergence(&mut self) -> bool {
        self.divergences = self.divergences.saturating_add(1);
        self.divergences >= CONFIRMATIONS
    }

    /// `None` if the target needs nothing. `may_be_gap` says that compaction may be why the answer has no records.
    pub fn digest(&mut self, data: &PartitionData, may_be_gap: bool) -> Result<Option<Piece>, Fault> {
        let (mut records, in_doubt, looked_back) =
            (data.records.clone().unwrap_or_default(), self.in_doubt(), self.looks_back());
        (self.source_start, self.source_end) = (self.source_start.max(data.log_start_offset), data.high_watermark);
        let is_silent = may_be_gap && records.is_empty() && self.behind() > 0;
        (self.silences, self.divergences) = (if is_silent { self.silences.saturating_add(1) } else { 0 }, 0);
        if let Some(last) = in_doubt
            && !(looked_back && self.confirm(last, &mut records, may_be_gap)?)
        {
            return Ok(None);
        }
        self.is_confirmed = true;
        if self.silences >= CONFIRMATIONS {
            // Or else new records would get offsets that consumers have passed.
            records = Bytes::copy_from_slice(&BatchHeader::placeholder(self.source_end - 1).encode());
        }
        let piece = self.cut_piece(&records)?;
        if piece.batches.is_empty() && piece.log_start <= self.stored.start {
            self.check_goal();
            return Ok(None);
        }
        Ok(Some(piece))
    }

    /// Takes the batch that was copied last from the start of `records`. Returns false if they do not tell.
    fn confirm(&mut self, last: Trace, records: &mut Bytes, may_be_gap: bool) -> Result<bool, Fault> {
        let first = batches(records).next().transpose()?.map(|batch| (*batch.header(), Trace::of(&batch)));
        match first {
            None => Ok(may_be_gap && self.source_end >= self.stored.end),
            // Compaction has removed it.
            Some((header, _)) if header.base_offset >= self.stored.end => Ok(true),
            Some((header, trace)) if trace.may_be(&last) => {
                self.epoch = epoch_of(&header);
                records.advance(header.size());
                Ok(true)
            }
            Some(_) => Err(Fault::Diverged),
        }
    }

    fn cut_piece(&self, records: &Bytes) -> Result<Piece, BatchError> {
        let mut piece = Piece { log_start: self.source_start, ..Piece::default() };
        let (mut len, mut next, mut last) = (0, self.stored.end, None);
        for batch in batches(records).take(ImportRequest::MAX_BATCHES) {
            let header = last.insert(batch?).header();
            piece.has_holes |= header.base_offset > next || !header.is_whole();
            (len, next) = (len + header.size(), header.next_offset());
        }
        if let Some(last) = last {
            (piece.batches, piece.epoch) = (records.slice(..len), epoch_of(last.header()));
            piece.last = Some(Trace::of(&last));
        } else if self.source_start < self.source_end {
            // The batch that is still to come may begin before the source's start.
            piece.log_start = piece.log_start.min(self.stored.end);
        }
        let first = Batch::parse(&piece.batches).map_or(i64::MAX, |first| first.header().base_offset);
        piece.skips = self.stored.end > 0 && first.min(piece.log_start) > self.stored.end;
        Ok(piece)
    }

    fn check_goal(&mut self) {
        self.is_finished = self.goal.is_some_and(|goal| self.stored.end >= goal);
    }
}

fn epoch_of(header: &BatchHeader) -> Option<i32> {
    Some(header.leader_epoch).filter(|&epoch| epoch >= 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{BatchBuilder, Codec};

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

    fn answer(end: i64, batches: &[&Bytes]) -> PartitionData {
        empty_answer(0, end).with_records(Some(batches.iter().copied().flatten().copied().collect()))
    }

    /// Of one record, whose timestamp is 1000.
    fn batch(offset: i64, value: &[u8]) -> Bytes {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(1000, None, Some(value), &[]);
        [&offset.to_be_bytes()[..], &builder.finish()[8..]].concat().into()
    }

    /// As found at time 5000.
    fn resumed_after(last: &Bytes, age_ms: i64) -> PartitionCopy {
        let (mut copy, last) = (PartitionCopy::default(), Trace::of(&Batch::parse(last).unwrap()));
        copy.note_found(Extent { end: last.next_offset, ..Extent::default() }, Some(Holdings { last, age_ms }), 5000);
        copy
    }

    #[test]
    fn nothing_is_copied_until_the_source_has_shown_the_last_batch_again() {
        let (last, next) = (batch(4, b"last"), batch(5, b"next"));
        let mut copy = resumed_after(&last, 0);
        for (offset, data) in [(5, empty_answer(0, 3)), (5, answer(6, &[&next])), (4, empty_answer(0, 6))] {
            assert_eq!((copy.position().0, copy.digest(&data, false), copy.is_confirmed), (offset, Ok(None), false));
        }
        assert_eq!(copy.digest(&answer(6, &[&last, &next]), false).unwrap().unwrap().batches, next);
        assert_eq!(copy.position().0, 5);
        copy.doubt();
        assert_eq!(copy.digest(&answer(6, &[&batch(4, b"other"), &next]), false), Err(Fault::Diverged));
    }

    #[test]
    fn a_new_connection_must_show_the_last_batch_again() {
        let (last, opened_at) = (batch(4, b"last"), Instant::now());
        let mut copy = resumed_after(&last, 0);
        copy.note_connection(opened_at);
        for data in [empty_answer(0, 5), answer(5, &[&last])] {
            assert_eq!(copy.digest(&data, false), Ok(None));
        }
        copy.note_connection(opened_at);
        assert_eq!((copy.position().0, copy.is_caught_up()), (5, true));
        copy.note_connection(opened_at + std::time::Duration::from_secs(1));
        assert_eq!((copy.position().0, copy.is_caught_up()), (4, false));
    }

    #[test]
    fn tombstones_can_be_missed_only_in_a_hole_after_old_records_that_were_copied_long_ago() {
        let may_miss = |next, age_ms, expired_ms| {
            let copy = resumed_after(&batch(4, b"last"), age_ms);
            copy.may_miss_tombstones(&copy.cut_piece(&batch(next, b"next")).unwrap(), expired_ms)
        };
        assert!(may_miss(6, 3000, 2500));
        assert_eq!([may_miss(5, 3000, 2500), may_miss(6, 2000, 2500), may_miss(6, 4900, 500)], [false; 3]);
    }
}
