//! Handing a reader a region of a segment's file, which goes to its socket through the page cache.
//!
//! That pays only if others find the bytes there. For a lone reader, direct reads are faster and cost less.

use std::ops::Range;

use super::segment::Segment;
use super::{Log, ReadLimits, StorageError};
use crate::runtime::FileRegion;

/// What a segment's file has served to readers that can take a region.
#[derive(Clone, Copy, Debug, Default)]
pub struct Served {
    /// Where the last read began.
    from: Option<u64>,
    /// Whether a read has failed to move on: it had a second reader, or its bytes did not fit the response.
    is_shared: bool,
    /// The bytes that were last sent unchecked.
    spliced: (u64, u64),
}

impl Segment {
    /// Counts a read that begins at `start`, and says whether the segment is now one to splice from.
    pub(super) fn is_for_splicing(&self, start: u64, limits: ReadLimits) -> bool {
        if !limits.splice {
            return false;
        }
        let (info, before) = (self.info.get(), self.served.get());
        let is_shared = before.is_shared || Some(start) <= before.from;
        self.served.set(Served { from: Some(start), is_shared, ..before });
        is_shared && info.sealed && self.durable.get() == info.size && info.end <= limits.below
    }
}

impl Log {
    /// The start of `range` and the offset after it, or one further on. `None` if it has to be read.
    pub(super) async fn region(
        &self,
        segment: &Segment,
        Range { start, mut end }: Range<u64>,
    ) -> Result<Option<(FileRegion, i64)>, StorageError> {
        let (store, info, (spliced_from, spliced_to)) =
            (self.store(), segment.info.get(), segment.served.get().spliced);
        // A client that asks for the same bytes again may have found a wrong checksum, or missed the file's end.
        if (spliced_from..spliced_to).contains(&start)
            || !self.state.borrow().facts.staged.is_empty()
            || end - start < store.limits.splice_bytes
            || self.is_damaged(segment)
        {
            return Ok(None);
        }
        let path = self.segment_path(segment);
        let opened = store.disk.open_for_splice(&path).await;
        let Some(file) = opened.map_err(|error| StorageError::unreadable(&path, error))? else { return Ok(None) };
        // Ending on a known boundary spares the client a partial batch, and the next read a search.
        let boundary = segment.index.borrow().last_within(info.end, end);
        let mut next = info.end;
        if let Some(point) = boundary.filter(|point| end < info.size && point.position > start) {
            (next, end) = (point.offset, point.position);
        }
        segment.served.set(Served { spliced: (start, end), ..segment.served.get() });
        Ok(Some((FileRegion { file, position: start, len: (end - start) as usize }, next)))
    }
}
