//! Finding batches in a segment by their headers.

use std::rc::Rc;

use bytes::Bytes;

use super::segment::Segment;
use super::{Log, StorageError};
use crate::record::{BatchHeader, HEADER_LEN};

/// Goes from header to header, reading an index interval at a time.
pub(super) struct Walk<'a> {
    log: &'a Log,
    segment: &'a Rc<Segment>,
    window: Bytes,
    window_at: u64,
    pub(super) position: u64,
    /// The next batch begins at this offset, unless there is a gap.
    offset: i64,
    /// The position of the batch before.
    previous: Option<u64>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(log: &'a Log, segment: &'a Rc<Segment>, (offset, position): (i64, u64)) -> Self {
        Self { log, segment, window: Bytes::new(), window_at: position, position, offset, previous: None }
    }

    /// With the bytes at its start, which spares it a read.
    pub(super) fn having(self, window: Bytes) -> Self {
        Self { window, ..self }
    }

    /// The position and header of the first batch that ends after `offset`.
    pub(super) async fn find(mut self, offset: i64) -> Result<(u64, BatchHeader), StorageError> {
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

    pub(super) async fn next(&mut self) -> Result<(u64, BatchHeader), StorageError> {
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
