//! Reading a log: from memory at its end, by splice from sealed segments, and otherwise by checked direct reads.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::MutexGuard;

use super::index::{Index, Point};
use super::segment::{Segment, SegmentInfo};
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
        let (start, first) = self.locate(segment, offset).await?;
        let Some(room) = room_for(&first, limits) else { return Ok(nothing_fits(&first, limits)) };
        if !self.is_believable(segment, start, &first).await {
            return Err(StorageError::damaged(&self.segment_path(segment), start, MISPLACED));
        }
        let (info, store) = (segment.info.get(), self.store());
        store.note_cache_miss(segment);
        let mut end = info.size.min(start + room);
        let committed = info.sealed && segment.durable.get() == info.size && info.end <= limits.below;
        // A client that asks for the same bytes again may have found a wrong checksum, or missed the file's end.
        let (spliced_from, spliced_to) = segment.spliced.get();
        if limits.splice
            && committed
            && !(spliced_from..spliced_to).contains(&start)
            && self.state.borrow().facts.staged.is_empty()
            && end - start >= store.limits.splice_bytes
            && !self.is_damaged(segment)
            && let path = self.segment_path(segment)
            && let Some(file) =
                store.disk.open_for_splice(&path).await.map_err(|error| StorageError::unreadable(&path, error))?
        {
            // Ending on a known boundary spares the client a partial batch, and the next read a search.
            let boundary = segment.index.borrow().last_within(limits.below, end);
            let mut next = info.end;
            if let Some(point) = boundary.filter(|point| end < info.size && point.position > start) {
                (next, end) = (point.offset, point.position);
            }
            segment.spliced.set((start, end));
            let region = FileRegion { file, position: start, len: (end - start) as usize };
            return Ok(Records {
                pieces: Vec::new(),
                region: Some(region),
                more: end < info.size || info.end < limits.below,
                next,
                first_batch: first.size(),
            });
        }
        // With the header after the last batch, which vouches for its offset.
        let ahead = info.size.min(end + HEADER_LEN as u64);
        let bytes = self.read_ahead(segment, start..start + first.size() as u64, ahead).await?;
        let overlaps_next = |header: &BatchHeader, at: usize| {
            BatchHeader::parse(&bytes[at + header.size()..]).is_ok_and(|after| after.base_offset < header.next_offset())
        };
        let (mut next, mut len, wanted) = (first.base_offset, 0, bytes.len().min((end - start) as usize));
        while len + HEADER_LEN <= wanted {
            match self.checked_batch(segment, &bytes[len..wanted], start + len as u64, next) {
                Ok(Some(header)) if header.base_offset > next && overlaps_next(&header, len) => break,
                Ok(Some(header)) if header.base_offset < limits.below => {
                    (next, len) = (header.next_offset(), len + header.size())
                }
                // The batches before the damage are still served; the read that begins at it fails.
                Err(error) if len == 0 => return Err(error),
                _ => break,
            }
        }
        segment.read_hint.set(Some((next, start + len as u64)));
        Ok(Records {
            pieces: vec![bytes.slice(..len)],
            region: None,
            more: next < limits.below,
            next,
            first_batch: first.size(),
        })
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
    pub(super) async fn read_ahead(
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
        self.read_ahead(segment, from..size.min(from + HEADER_LEN as u64), size.min(from + len)).await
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

/// How many bytes a read that begins with `first` may return, unless it may return none.
fn room_for(first: &BatchHeader, limits: ReadLimits) -> Option<u64> {
    let fits = first.base_offset < limits.below && (limits.at_least_one || first.size() <= limits.max_bytes);
    fits.then(|| first.size().max(limits.max_bytes).min(i32::MAX as usize) as u64)
}

fn nothing_fits(first: &BatchHeader, limits: ReadLimits) -> Records {
    Records { more: first.base_offset < limits.below, ..Records::default() }
}

/// Goes from header to header, reading an index interval at a time.
struct Walk<'a> {
    log: &'a Log,
    segment: &'a Rc<Segment>,
    window: Bytes,
    window_at: u64,
    position: u64,
    /// The next batch begins at this offset, unless there is a gap.
    offset: i64,
    /// The position of the batch before.
    previous: Option<u64>,
}

impl<'a> Walk<'a> {
    fn new(log: &'a Log, segment: &'a Rc<Segment>, (offset, position): (i64, u64)) -> Self {
        Self { log, segment, window: Bytes::new(), window_at: position, position, offset, previous: None }
    }

    /// The position and header of the first batch that ends after `offset`.
    async fn find(mut self, offset: i64) -> Result<(u64, BatchHeader), StorageError> {
        loop {
            let (expected, previous) = (self.offset, self.previous);
            let (position, header) = self.next().await?;
            if header.next_offset() <= offset {
                continue;
            }
            // Compaction leaves gaps, but so does damage: to the header before, or to this batch's offset, which no
            // checksum covers. It then overlaps the next.
            if header.base_offset > expected {
                if let Some(at) = previous {
                    let bytes = self.log.read_range(self.segment, at..position).await?;
                    self.log.checked_batch(self.segment, &bytes, at, i64::MIN)?;
                }
                if self.position < self.segment.size() {
                    self.next().await?;
                }
            }
            return Ok((position, header));
        }
    }

    async fn next(&mut self) -> Result<(u64, BatchHeader), StorageError> {
        let position = self.position;
        if position + HEADER_LEN as u64 > self.window_at + self.window.len() as u64 {
            let len = self.log.store().limits.index_interval + HEADER_LEN as u64;
            self.window = self.log.read_window(self.segment, position, len).await?;
            self.window_at = position;
        }
        let bytes = &self.window[(position - self.window_at) as usize..];
        let header = self.log.header_in(self.segment, bytes, position, self.offset)?;
        (self.offset, self.previous) = (header.next_offset(), Some(position));
        self.position += header.size() as u64;
        Ok((position, header))
    }
}
