//! No checksum covers a batch's length, and one flipped bit in it could make a reader load most of a segment.
//! So a long batch is believed only if another begins where it ends.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::Log;
use super::segment::Segment;
use crate::record::{BatchHeader, HEADER_LEN};
use crate::runtime::{BLOCK, File, align_down};

const LONG_BYTES: usize = 4 << 20;

pub const MISPLACED: &str = "a batch's length or offset does not fit its place in the segment";

/// A read that fails proves nothing.
async fn is_believable(
    header: &BatchHeader,
    position: u64,
    segment_size: u64,
    read: impl AsyncFnOnce(Range<u64>) -> Option<Bytes>,
) -> bool {
    let end = position + header.size() as u64;
    let follows = |bytes: Bytes| BatchHeader::parse(&bytes).is_ok_and(|next| next.base_offset >= header.next_offset());
    header.size() <= LONG_BYTES
        || end + HEADER_LEN as u64 > segment_size
        || read(end..end + HEADER_LEN as u64).await.is_none_or(follows)
}

/// For a segment whose file is complete.
pub async fn is_believable_in(file: &dyn File, segment_size: u64, position: u64, header: &BatchHeader) -> bool {
    let read = async |range: Range<u64>| {
        let from = align_down(range.start);
        let bytes = file.read_at(from, 2 * BLOCK).await.ok()?;
        Some(bytes.slice(bytes.len().min((range.start - from) as usize)..))
    };
    is_believable(header, position, segment_size, read).await
}

impl Log {
    pub(super) async fn is_believable(&self, segment: &Rc<Segment>, position: u64, header: &BatchHeader) -> bool {
        is_believable(header, position, segment.size(), async |range| self.read_range(segment, range).await.ok()).await
    }
}
