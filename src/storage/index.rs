//! A segment's sparse index by offset and by time, and the file that saves rebuilding it.

use bytes::{Buf, BufMut};

use super::segment::SegmentInfo;
use crate::record::{BatchHeader, crc32c};
use crate::runtime::AlignedBuf;

const MAGIC: &[u8; 8] = b"CLINDEX1";
const POINT_BYTES: usize = 24;
/// Kept in memory for readers that trail the end of an active segment.
const RECENT_POINTS: usize = 64;

/// The start of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub offset: i64,
    pub position: u64,
    /// The largest timestamp in the segment before this batch.
    pub timestamp_before: i64,
}

impl Point {
    /// For a batch that is about to be added to the segment.
    pub fn at_end(info: &SegmentInfo, header: &BatchHeader) -> Self {
        Self { offset: header.base_offset, position: info.size, timestamp_before: info.max_timestamp }
    }
}

/// Every batch from `from` on begins less than one interval after a point, unless the segment is damaged.
#[derive(Debug, Default)]
pub struct Index {
    points: Vec<Point>,
    from: u64,
    /// That of the last point, so that an append need not touch them.
    last_position: Option<u64>,
}

impl Index {
    /// For a segment whose first `size` bytes are not indexed in memory.
    pub fn starting_at(size: u64) -> Self {
        Self::of(Vec::new(), size)
    }

    fn of(points: Vec<Point>, from: u64) -> Self {
        Self { last_position: points.last().map(|last| last.position), points, from }
    }

    pub fn from(&self) -> u64 {
        self.from
    }

    pub fn memory(&self) -> u64 {
        (self.points.len() * POINT_BYTES) as u64
    }

    pub fn observe(&mut self, point: Point, interval: u64) {
        if self.last_position.is_none_or(|last| point.position - last >= interval) {
            self.last_position = Some(point.position);
            self.points.push(point);
        }
    }

    /// The last point that `is_before` accepts; it must accept a prefix of them.
    fn last(&self, is_before: impl FnMut(&Point) -> bool) -> Option<Point> {
        let first = self.points.first().filter(|_| self.from == 0);
        self.points[..self.points.partition_point(is_before)].last().or(first).copied()
    }

    /// Where to start looking for `offset`. `None` if that part of the index is not in memory.
    pub fn by_offset(&self, offset: i64) -> Option<Point> {
        self.last(|point| point.offset <= offset)
    }

    pub fn by_time(&self, timestamp: i64) -> Option<Point> {
        self.last(|point| point.timestamp_before < timestamp)
    }

    pub fn last_within(&self, offset: i64, position: u64) -> Option<Point> {
        self.last(|point| point.offset <= offset && point.position <= position)
    }

    pub fn last_point(&self) -> Option<Point> {
        self.points.last().copied()
    }

    /// For a scan that met damage. A wrong offset shows only at the next batch, so the last point may hold one.
    pub fn doubt_last_point(&mut self, start_of_segment: Point) {
        self.points.pop();
        if self.points.is_empty() {
            self.points.push(start_of_segment);
        }
    }

    /// Gives the next batch a point, so that it is found without passing those before it.
    pub fn point_at_next(&mut self) {
        self.last_position = None;
    }

    /// Completes the index with `earlier`, which covers the segment from its start to `from` or beyond.
    pub fn prepend(&mut self, mut earlier: Index) {
        earlier.points.retain(|point| point.position < self.from);
        earlier.points.append(&mut self.points);
        *self = Self::of(earlier.points, earlier.from);
    }

    /// Forgets points below `saved`, which can be read back from the index file.
    pub fn shrink(&mut self, saved: u64, keep_recent: bool) {
        let recent = self.points.len().saturating_sub(if keep_recent { RECENT_POINTS } else { 0 });
        let forgotten = self.points.partition_point(|point| point.position < saved).min(recent);
        if forgotten > 0 {
            let points = self.points.split_off(forgotten);
            let from = points.first().map_or(saved, |point| point.position);
            *self = Self::of(points, from);
        }
    }
}

/// What an index file says about the first `size` bytes of the segment with that `generation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coverage {
    pub generation: u64,
    pub size: u64,
    pub max_timestamp: i64,
}

impl Index {
    pub const UNSOUND: &str = "it is cut short or has a wrong checksum";

    pub fn encode(&self, coverage: Coverage) -> AlignedBuf {
        assert_eq!(self.from, 0, "a partial index would make readers skip records");
        let mut bytes = MAGIC.to_vec();
        bytes.put_u64_le(coverage.generation);
        bytes.put_u64_le(coverage.size);
        bytes.put_i64_le(coverage.max_timestamp);
        bytes.put_u32_le(self.points.len() as u32);
        for point in &self.points {
            bytes.put_i64_le(point.offset);
            bytes.put_u64_le(point.position);
            bytes.put_i64_le(point.timestamp_before);
        }
        bytes.put_u32_le(crc32c(&bytes));
        let mut file = AlignedBuf::with_capacity(bytes.len());
        file.extend_from_slice(&bytes);
        file.pad_to_block();
        file
    }

    pub fn decode(file: &[u8]) -> Option<(Self, Coverage)> {
        let mut rest = file.strip_prefix(MAGIC)?;
        let coverage = Coverage {
            generation: rest.try_get_u64_le().ok()?,
            size: rest.try_get_u64_le().ok()?,
            max_timestamp: rest.try_get_i64_le().ok()?,
        };
        let count = rest.try_get_u32_le().ok()? as usize;
        let (points, mut trailer) = rest.split_at_checked(count * POINT_BYTES)?;
        let checked = &file[..file.len() - trailer.len()];
        if trailer.try_get_u32_le().ok()? != crc32c(checked) {
            return None;
        }
        let point = |mut bytes: &[u8]| Point {
            offset: bytes.get_i64_le(),
            position: bytes.get_u64_le(),
            timestamp_before: bytes.get_i64_le(),
        };
        let points: Vec<_> = points.chunks_exact(POINT_BYTES).map(point).collect();
        let is_inside = points.is_sorted_by_key(|point| point.position) && points.last()?.position < coverage.size;
        (is_inside && points[0].position == 0).then_some((Self::of(points, 0), coverage))
    }
}
