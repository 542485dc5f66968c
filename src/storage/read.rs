//! Reading a log: from memory at its end, and otherwise by checked direct reads or by splice.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::MutexGuard;

use super::index::{Index, Point};
use super::segment::{Segment, SegmentInfo};
use super::walk::Walk;
use super::{Log, MISPLACED, ReadError, StorageError, Store};
use crate::record::{Batch, BatchHeader, HEADER_LEN};
use crate::runtime::{BLOCK, FileRegion, align_down, align_up};

/// For this long after an append, another is expected.
const WRITING_MS: i64 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// Only batches that begin below this offset are returned.
    pub below: i64,
    pub max_bytes: usize,
    /// Whether the first batch is returned even if it is larger than `max_bytes`.
    pub at_least_one: bool,
    /// Whether the caller can send a file region. It may end inside a batch, and its checksums are not verified.
    pub splice: bool,
}

/// Batches of one segment.
#[derive(Clone, Debug, Default)]
pub struct Records {
    pub pieces: Vec<Bytes>,
    /// Stands in place of `pieces`.
    pub region: Option<FileRegion>,
    /// Whether a further read would find more below the same limit.
    pub more: bool,
    /// Where a further read would begin. For a region, or after `cut_to`, it may be further on.
    pub next: i64,
    first_batch: usize,
}

impl Records {
    pub fn len(&self) -> usize {
        self.region.as_ref().map_or_else(|| self.pieces.iter().map(Bytes::len).sum(), |region| region.len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Keeps at most `limit` bytes, which may end inside a batch as in Kafka, or none if the first batch is larger.
    pub fn cut_to(&mut self, limit: usize) {
        if self.len() <= limit {
            return;
        }
        self.more = true;
        let mut left = if self.first_batch <= limit { limit } else { 0 };
        self.region = self.region.take().filter(|_| left > 0).map(|region| FileRegion { len: left, ..region });
        self.pieces.retain_mut(|piece| {
            piece.truncate(left);
            left -= piece.len();
            !piece.is_empty()
        });
    }

    /// The bytes of a read that did not allow splicing.
    pub fn into_bytes(mut self) -> Bytes {
        if self.pieces.len() == 1 { self.pieces.remove(0) } else { self.pieces.concat().into() }
    }
}

impl Store {
    /// While producers write, large reads go one at a time, since a round would wait behind all of them.
    async fn turn_to_read(&self, bytes: u64) -> Option<MutexGuard<'_, ()>> {
        let is_writing = self.appended_ms.get().is_some_and(|ms| self.clock.now_ms() - ms < WRITING_MS);
        if is_writing && bytes > self.limits.piece_bytes() { Some(self.read_lane.lock().await) } else { None }
    }
}

impl Log {
    fn segment_to_read(&self, offset: i64, limits: ReadLimits) -> Result<Option<Rc<Segment>>, ReadError> {
        let state = self.state.borrow();
        if state.facts.deleted {
            return Err(StorageError::Closed.into());
        }
        if !(state.facts.start..=state.facts.end).contains(&offset) {
            return Err(ReadError::OutOfRange);
        }
        Ok(if offset < limits.below { state.segment_for(offset).cloned() } else { None })
    }

    /// Reads from the batch that holds `offset`, or the next after it. `None` if that needs the disk.
    pub fn read_from_memory(&self, offset: i64, limits: ReadLimits) -> Option<Result<Records, ReadError>> {
        let segment = match self.segment_to_read(offset, limits) {
            Ok(Some(segment)) => segment,
            Ok(None) => return Some(Ok(Records { next: limits.below, ..Records::default() })),
            Err(error) => return Some(Err(error)),
        };
        if !limits.at_least_one && limits.max_bytes < HEADER_LEN {
            return Some(Ok(Records { more: true, ..Records::default() }));
        }
        let tail = segment.tail();
        let header_at = |position| BatchHeader::parse(&tail.copy::<HEADER_LEN>(position)).expect("it was appended");
        let mut start = search_start(&segment, offset)
            .map(|(_, position)| position)
            .filter(|&position| (tail.start().max(segment.trusted_from.get())..segment.size()).contains(&position))?;
        let mut first = header_at(start);
        while first.next_offset() <= offset {
            start += first.size() as u64;
            first = header_at(start);
        }
        let Some(room) = room_for(&first, limits) else { return Some(Ok(nothing_fits(&first, limits))) };
        let skip =
            segment.index.borrow().last_within(limits.below, start + room).filter(|point| point.position > start);
        let (mut next, mut end) = skip.map_or((offset, start), |point| (point.offset, point.position));
        while end < segment.size() {
            let header = header_at(end);
            if header.base_offset >= limits.below || end + header.size() as u64 > start + room {
                break;
            }
            (next, end) = (header.next_offset(), end + header.size() as u64);
        }
        segment.read_hint.set(Some((next, end)));
        Some(Ok(Records {
            pieces: tail.share(start..end),
            region: None,
            more: next < limits.below,
            next,
            first_batch: first.size(),
        }))
    }

    pub async fn read(self: &Rc<Self>, offset: i64, limits: ReadLimits) -> Result<Records, ReadError> {
        loop {
            if let Some(result) = self.read_from_memory(offset, limits) {
                return result;
            }
            let Some(segment) = self.segment_to_read(offset, limits)? else { return Ok(Records::default()) };
            let result = self.read_from_file(&segment, offset, limits).await;
            // The file of a retired segment may be gone, or be another's by now.
            if !segment.retired.get() {
                return Ok(result.inspect_err(|error| self.report_damage(error))?);
            }
        }
    }

    async fn read_from_file(
        self: &Rc<Self>,
        segment: &Rc<Segment>,
        offset: i64,
        limits: ReadLimits,
    ) -> Result<Records, StorageError> {
        let store = self.store();
        let follows_closely = store.follows_closely(segment, offset);
        let ahead = store.read_ahead.bytes_for(segment, offset).await;
        let located = match &ahead {
            Some((from, bytes)) => Walk::new(self, segment, (offset, *from)).having(bytes.clone()).find(offset).await,
            None => self.locate(segment, offset).await,
        };
        // What was read ahead serves once, so that a reader who meets damage in it gets a new read the next time.
        let (start, first) = located.inspect_err(|_| store.read_ahead.forget(segment, offset))?;
        let Some(room) = room_for(&first, limits) else { return Ok(nothing_fits(&first, limits)) };
        store.read_ahead.forget(segment, offset);
        if !self.is_believable(segment, start, &first).await {
            return Err(StorageError::damaged(&self.segment_path(segment), start, MISPLACED));
        }
        store.note_cache_miss(segment);
        let (info, is_for_splicing) = (segment.info.get(), segment.is_for_splicing(start, limits));
        if is_for_splicing
            && let Some((region, next)) = self.region(segment, start..info.size.min(start + room)).await?
        {
            let more = start + (region.len as u64) < info.size || info.end < limits.below;
            return Ok(Records { pieces: Vec::new(), region: Some(region), more, next, first_batch: first.size() });
        }
        let first_end = start + first.size() as u64;
        let mut end = self.end_of_whole_batches(segment, start, room).max(first_end);
        let bytes = match ahead {
            Some((from, bytes))
                if from == start && start + bytes.len() as u64 >= with_next_header(segment, first_end) =>
            {
                // The reader may ask for more than it did before.
                if start + (bytes.len() as u64) < with_next_header(segment, end) {
                    end = first_end.max(start + (bytes.len() - HEADER_LEN) as u64);
                }
                bytes
            }
            _ => self.read_up_to(segment, start..first_end, with_next_header(segment, end)).await?,
        };
        let (next, len) = self.sound_batches(segment, &bytes, start..end, first.base_offset..limits.below)?;
        let resume_at = start + len as u64;
        segment.read_hint.set(Some((next, resume_at)));
        segment.read_ms.set(store.clock.now_ms());
        if follows_closely
            && !is_for_splicing
            && let Ok(following) = BatchHeader::parse(&bytes[len..])
            && let Some(room) = room_for(&following, limits)
        {
            let end = self.end_of_whole_batches(segment, resume_at, room);
            store.read_ahead_of(self, segment, next, resume_at..with_next_header(segment, end));
        }
        // A response is charged for its length, so it must not keep a much larger buffer alive.
        let pieces =
            vec![if len < bytes.len() / 2 { Bytes::copy_from_slice(&bytes[..len]) } else { bytes.slice(..len) }];
        Ok(Records { pieces, region: None, more: next < limits.below, next, first_batch: first.size() })
    }

    /// Verifies the batches in `range`, with which `bytes` begin, for as long as they begin among `offsets`. Gives the
    /// offset after the last that passed, and the length of all that did.
    fn sound_batches(
        &self,
        segment: &Segment,
        bytes: &[u8],
        range: Range<u64>,
        offsets: Range<i64>,
    ) -> Result<(i64, usize), StorageError> {
        let overlaps_next = |header: &BatchHeader, at: usize| {
            BatchHeader::parse(&bytes[at + header.size()..]).is_ok_and(|after| after.base_offset < header.next_offset())
        };
        let (mut next, mut len, wanted) = (offsets.start, 0, bytes.len().min((range.end - range.start) as usize));
        while len + HEADER_LEN <= wanted {
            match self.checked_batch(segment, &bytes[len..wanted], range.start + len as u64, next) {
                Ok(Some(header)) if header.base_offset > next && overlaps_next(&header, len) => break,
                Ok(Some(header)) if header.base_offset < offsets.end => {
                    (next, len) = (header.next_offset(), len + header.size())
                }
                // The batches before the damage are still served; the read that begins at it fails.
                Err(error) if len == 0 => return Err(error),
                _ => break,
            }
        }
        Ok((next, len))
    }

    /// No batch that fits into `room` after `start` ends later. The index spares a read most of one that does not fit.
    fn end_of_whole_batches(&self, segment: &Segment, start: u64, room: u64) -> u64 {
        let end = segment.size().min(start + room);
        let last_point = segment.index.borrow().last_within(i64::MAX, end);
        match last_point.filter(|point| end < segment.size() && point.position > start) {
            Some(point) => end.min(point.position + self.store().limits.index_interval),
            None => end,
        }
    }

    /// The verified header of the batch that begins `bytes`, or `None` if the batch is not all there.
    pub(super) fn checked_batch(
        &self,
        segment: &Segment,
        bytes: &[u8],
        position: u64,
        least_offset: i64,
    ) -> Result<Option<BatchHeader>, StorageError> {
        let header = self.header_in(segment, bytes, position, least_offset)?;
        if header.size() > bytes.len() {
            return Ok(None);
        }
        let damaged = |cause: String| StorageError::damaged(&self.segment_path(segment), position, cause);
        Batch::parse(bytes).and_then(|batch| batch.verify_crc()).map_err(|error| damaged(error.to_string()))?;
        Ok(Some(header))
    }

    /// The position and header of the first batch that ends after `offset`.
    async fn locate(self: &Rc<Self>, segment: &Rc<Segment>, offset: i64) -> Result<(u64, BatchHeader), StorageError> {
        let from = match search_start(segment, offset) {
            Some(place) => place,
            None => self.point_in(segment, |index| index.by_offset(offset)).await.map(|it| (it.offset, it.position))?,
        };
        Walk::new(self, segment, from).find(offset).await
    }

    /// Describes the part of `segment` before the first batch that ends after `offset`, and gives that batch's offset.
    pub(super) async fn part_before(
        self: &Rc<Self>,
        segment: &Rc<Segment>,
        offset: i64,
    ) -> Result<(SegmentInfo, i64), StorageError> {
        let (cut, first_dropped) = self.locate(segment, offset).await?;
        let from = self.point_in(segment, |index| index.by_offset(first_dropped.base_offset - 1)).await?;
        let whole = segment.info.get();
        let mut part =
            SegmentInfo { end: whole.base, size: from.position, max_timestamp: from.timestamp_before, ..whole };
        let mut walk = Walk::new(self, segment, (from.offset, from.position));
        while part.size < cut {
            part.extend(&walk.next().await?.1);
        }
        // What is kept gets journaled, so it must not rest on a damaged header.
        if part.size != cut || walk.find(offset).await?.0 != cut {
            return Err(StorageError::damaged(&self.segment_path(segment), cut, "the batches before do not lead here"));
        }
        Ok((part, first_dropped.base_offset))
    }

    /// Shows `visit` the header of each batch that has one of `offsets`. The segments must not change meanwhile.
    pub(super) async fn visit_headers(
        self: &Rc<Self>,
        mut offsets: Range<i64>,
        mut visit: impl FnMut(&BatchHeader),
    ) -> Result<(), StorageError> {
        while !offsets.is_empty() {
            let Some(segment) = self.state.borrow().segment_for(offsets.start).cloned() else { break };
            // It may be the damaged one that a cut is about to remove.
            if segment.info.get().base >= offsets.end {
                break;
            }
            let (position, first) = self.locate(&segment, offsets.start).await?;
            let mut walk = Walk::new(self, &segment, (first.base_offset, position));
            while !offsets.is_empty() && walk.position < segment.size() {
                let (_, header) = walk.next().await?;
                if header.base_offset < offsets.end {
                    visit(&header);
                }
                offsets.start = header.next_offset();
            }
        }
        Ok(())
    }

    async fn point_in(
        self: &Rc<Self>,
        segment: &Rc<Segment>,
        find: impl Fn(&Index) -> Option<Point>,
    ) -> Result<Point, StorageError> {
        loop {
            if let Some(point) = find(&segment.index.borrow()) {
                return Ok(point);
            }
            self.load_index(segment).await?;
        }
    }

    /// Bytes of a segment, from its file as far as the tail does not hold them.
    pub(super) async fn read_range(&self, segment: &Rc<Segment>, range: Range<u64>) -> Result<Bytes, StorageError> {
        if segment.retired.get() {
            return Err(StorageError::Closed);
        }
        let split = segment.tail().start().clamp(range.start, range.end);
        let mut pieces = if split < range.end { segment.tail().share(split..range.end) } else { Vec::new() };
        if range.start < split {
            let from = align_down(range.start);
            let store = self.store();
            let file = store.segment_file(self, segment).await?;
            let _turn = store.turn_to_read(split - from).await;
            let stored = file.read_at(from, (align_up(split) - from) as usize).await.inspect_err(|error| {
                // The client may try again, while a bad sector is mended like any damage.
                self.announce_damage(segment, &StorageError::damaged(&self.segment_path(segment), from, error));
            })?;
            let stored_end = from + stored.len() as u64;
            if stored_end < split {
                let cause = format!("the file ends here, and should have {} bytes", segment.written.get());
                return Err(StorageError::damaged(&self.segment_path(segment), stored_end, cause));
            }
            pieces.insert(0, stored.slice((range.start - from) as usize..(split - from) as usize));
        }
        Ok(Records { pieces, ..Records::default() }.into_bytes())
    }

    /// The bytes of `needed`, and those up to `ahead` that can be read: a fault may lie between.
    pub(super) async fn read_up_to(
        &self,
        segment: &Rc<Segment>,
        needed: Range<u64>,
        ahead: u64,
    ) -> Result<Bytes, StorageError> {
        let mut more = ahead.saturating_sub(needed.end);
        loop {
            match self.read_range(segment, needed.start..needed.end + more).await {
                Err(_) if more > 0 => more = if more > BLOCK as u64 { more / 4 } else { 0 },
                read => return read,
            }
        }
    }

    /// From a header on, at most `len` bytes.
    pub(super) async fn read_window(&self, segment: &Rc<Segment>, from: u64, len: u64) -> Result<Bytes, StorageError> {
        let size = segment.size();
        self.read_up_to(segment, from..size.min(from + HEADER_LEN as u64), size.min(from + len)).await
    }

    pub fn max_timestamp(&self) -> Option<i64> {
        self.state.borrow().segments.iter().map(|segment| segment.info.get().max_timestamp).max()
    }

    /// The offset of the first batch that ends after `from` and has a timestamp of at least `timestamp`.
    pub async fn first_batch_since(
        self: &Rc<Self>,
        timestamp: i64,
        mut from: i64,
    ) -> Result<Option<i64>, StorageError> {
        loop {
            let candidate = |segment: &&Rc<Segment>| {
                let info = segment.info.get();
                info.end > from && info.max_timestamp >= timestamp
            };
            let Some(segment) = self.state.borrow().segments.iter().find(candidate).cloned() else { return Ok(None) };
            match self.search_by_time(&segment, timestamp, from).await {
                _ if segment.retired.get() => {}
                Ok(None) => from = segment.info.get().end,
                found => return found,
            }
        }
    }

    async fn search_by_time(
        self: &Rc<Self>,
        segment: &Rc<Segment>,
        timestamp: i64,
        from: i64,
    ) -> Result<Option<i64>, StorageError> {
        let by_time = self.point_in(segment, |index| index.by_time(timestamp)).await?.position;
        let position = by_time.max(segment.index.borrow().by_offset(from).map_or(0, |point| point.position));
        let mut walk = Walk::new(self, segment, (segment.info.get().base, position));
        while walk.position < segment.size() {
            let (_, header) = walk.next().await?;
            if header.next_offset() > from && header.max_timestamp >= timestamp {
                return Ok(Some(header.base_offset));
            }
        }
        Ok(None)
    }
}

/// The least offset and the position of a batch at or before that for `offset`, if one is known without the disk.
fn search_start(segment: &Segment, offset: i64) -> Option<(i64, u64)> {
    match segment.read_hint.get() {
        Some((hinted, position)) if hinted == offset => Some((hinted, position)),
        hint => {
            let indexed = segment.index.borrow().by_offset(offset)?;
            let nearer = hint.filter(|&(hinted, position)| hinted < offset && position >= indexed.position);
            Some(nearer.unwrap_or((indexed.offset, indexed.position)))
        }
    }
}

/// The header after a batch vouches for that batch's offset, which no checksum covers.
fn with_next_header(segment: &Segment, end: u64) -> u64 {
    segment.size().min(end + HEADER_LEN as u64)
}

/// How many bytes a read that begins with `first` may return, unless it may return none.
fn room_for(first: &BatchHeader, limits: ReadLimits) -> Option<u64> {
    let fits = first.base_offset < limits.below && (limits.at_least_one || first.size() <= limits.max_bytes);
    fits.then(|| first.size().max(limits.max_bytes).min(i32::MAX as usize) as u64)
}

fn nothing_fits(first: &BatchHeader, limits: ReadLimits) -> Records {
    Records { more: first.base_offset < limits.below, ..Records::default() }
}
