//! Checking every batch of a segment without its index, and finding the sound ones again after damage.

use std::rc::Rc;

use bytes::Bytes;

use super::segment::{Segment, SegmentInfo};
use super::{Log, MISPLACED, StorageError};
use crate::record::{BatchHeader, HEADER_LEN};
use crate::runtime::{BLOCK, align_down};

const WINDOW_BYTES: u64 = 256 << 10;

/// A batch that has passed its checks.
pub struct SoundBatch {
    pub position: u64,
    pub header: BatchHeader,
    /// With the header.
    pub bytes: Bytes,
}

pub struct Scrub<'a> {
    log: &'a Log,
    segment: Rc<Segment>,
    /// Later appends are left out.
    info: SegmentInfo,
    window: Bytes,
    window_at: u64,
    position: u64,
    /// No batch from `position` on begins below this.
    offset: i64,
    /// Whether `position` is only a guess at the start of a batch.
    is_lost: bool,
}

enum Miss {
    Unreadable(StorageError),
    Unsound(StorageError),
    /// A batch whose end is certain. A record may hold a batch as its value, so none is looked for inside.
    Spoilt {
        error: StorageError,
        end: u64,
    },
}

impl<'a> Scrub<'a> {
    pub(super) fn new(log: &'a Log, segment: Rc<Segment>) -> Self {
        let info = segment.info.get();
        Self { log, segment, info, window: Bytes::new(), window_at: 0, position: 0, offset: info.base, is_lost: false }
    }

    /// The next sound batch, or one error for all that lies before it.
    pub async fn next(&mut self) -> Option<Result<SoundBatch, StorageError>> {
        while self.position + HEADER_LEN as u64 <= self.info.size {
            let error = match self.batch_here().await {
                Ok(Some(batch)) => {
                    self.position += batch.bytes.len() as u64;
                    (self.offset, self.is_lost) = (batch.header.next_offset(), false);
                    return Some(Ok(batch));
                }
                Ok(None) => continue,
                Err(Miss::Unreadable(StorageError::Closed)) => {
                    self.position = self.info.size;
                    return Some(Err(StorageError::Closed));
                }
                // The file has nothing more, but the journal may have had the segment's end.
                Err(Miss::Unreadable(error @ StorageError::Damaged { .. })) => {
                    self.position = self.segment.tail().start().max(self.position + 1);
                    error
                }
                Err(Miss::Unreadable(error)) => {
                    let error = StorageError::damaged(&self.log.segment_path(&self.segment), self.position, error);
                    self.position = align_down(self.position) + BLOCK as u64;
                    error
                }
                Err(Miss::Unsound(error)) => {
                    self.position += 1;
                    error
                }
                Err(Miss::Spoilt { error, end }) => {
                    self.position = end;
                    error
                }
            };
            if !std::mem::replace(&mut self.is_lost, true) {
                return Some(Err(error));
            }
        }
        None
    }

    /// `None` after skipping bytes at which no batch can begin.
    async fn batch_here(&mut self) -> Result<Option<SoundBatch>, Miss> {
        let position = self.position;
        let rest = self.bytes_from(position, HEADER_LEN).await?;
        if self.is_lost {
            let skipped = rest.windows(HEADER_LEN).take_while(|bytes| BatchHeader::parse(bytes).is_err()).count();
            if skipped > 0 {
                self.position += skipped as u64;
                return Ok(None);
            }
        }
        let header = self.log.header_in(&self.segment, &rest, position, self.offset).map_err(Miss::Unsound)?;
        let end = position + header.size() as u64;
        if end > self.info.size || !self.log.is_believable(&self.segment, position, &header).await {
            return Err(self.misplaced());
        }
        let bytes = self.bytes_from(position, header.size()).await?.slice(..header.size());
        let is_last = end + HEADER_LEN as u64 > self.info.size;
        let ends_segment = (end, header.next_offset()) == (self.info.size, self.info.end);
        if let Err(error) = self.log.checked_batch(&self.segment, &bytes, position, self.offset) {
            let is_certain = ends_segment || (!is_last && self.offset_at(end).await == Some(header.next_offset()));
            return Err(if is_certain { Miss::Spoilt { error, end } } else { Miss::Unsound(error) });
        }
        // No checksum covers the offset, so only its neighbours vouch for one that follows a gap.
        let fits = if is_last {
            ends_segment
        } else {
            header.base_offset == self.offset || self.offset_at(end).await.is_none_or(|it| it >= header.next_offset())
        };
        if fits { Ok(Some(SoundBatch { position, header, bytes })) } else { Err(self.misplaced()) }
    }

    async fn offset_at(&mut self, position: u64) -> Option<i64> {
        let bytes = self.bytes_from(position, HEADER_LEN).await.ok()?;
        Some(BatchHeader::parse(&bytes).ok()?.base_offset)
    }

    fn misplaced(&self) -> Miss {
        Miss::Unsound(StorageError::damaged(&self.log.segment_path(&self.segment), self.position, MISPLACED))
    }

    /// At least `len` bytes, which must be inside the segment.
    async fn bytes_from(&mut self, position: u64, len: usize) -> Result<Bytes, Miss> {
        let needed = position + len as u64;
        if position < self.window_at || needed > self.window_at + self.window.len() as u64 {
            let ahead = self.info.size.min(position + WINDOW_BYTES);
            self.log.store().clock.yield_now().await;
            self.window =
                self.log.read_up_to(&self.segment, position..needed, ahead).await.map_err(Miss::Unreadable)?;
            self.window_at = position;
        }
        Ok(self.window.slice((position - self.window_at) as usize..))
    }

    pub(super) async fn first_fault(mut self) -> Option<StorageError> {
        loop {
            if let Err(fault) = self.next().await? {
                return Some(fault);
            }
        }
    }
}
