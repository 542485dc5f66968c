//! Reading a sealed segment from start to end, checking every batch.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::{Buf, Bytes};

use super::in_flight::InFlight;
use super::workshop::Workshop;
use crate::record::{Batch, BatchError, BatchHeader, HEADER_LEN};
use crate::runtime::{BLOCK, File, OpenMode};
use crate::storage::{MISPLACED, SegmentInfo, StorageError, is_believable_in};

/// A segment whose file is complete.
#[derive(Clone, Debug)]
pub struct Input {
    pub info: SegmentInfo,
    pub path: PathBuf,
}

/// A batch that has passed its checks, and where it is.
pub struct Checked<'a> {
    pub batch: Batch<'a>,
    path: &'a Path,
    position: u64,
}

impl Checked<'_> {
    pub fn damaged(&self, cause: BatchError) -> StorageError {
        StorageError::damaged(self.path, self.position, cause)
    }
}

pub struct Reader<'a> {
    workshop: &'a Workshop,
    input: &'a Input,
    file: Rc<dyn File>,
    /// Each gives what it read, and how much of the segment that should be.
    reads: InFlight<(Bytes, usize)>,
    requested: u64,
    received: u64,
    /// What has been received and not yet used.
    chunk: Bytes,
    /// Gathers a batch that lies in more than one chunk.
    joined: Vec<u8>,
    /// The bytes of the last batch that are still at the start of `chunk`.
    lent: usize,
    position: u64,
    next_offset: i64,
}

impl<'a> Reader<'a> {
    pub async fn open(workshop: &'a Workshop, input: &'a Input) -> Result<Self, StorageError> {
        let opened = workshop.disk.open(&input.path, OpenMode::Existing).await;
        Ok(Self {
            workshop,
            input,
            file: opened.map_err(|error| StorageError::unreadable(&input.path, error))?,
            reads: InFlight::new(),
            requested: 0,
            received: 0,
            chunk: Bytes::new(),
            joined: Vec::new(),
            lent: 0,
            position: 0,
            next_offset: input.info.base,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Checked<'_>>, StorageError> {
        let (Input { info, path }, position) = (self.input, self.position);
        if position == info.size {
            return Ok(None);
        }
        self.chunk.advance(std::mem::take(&mut self.lent));
        self.joined.clear();
        if self.chunk.len() < HEADER_LEN {
            self.gather(HEADER_LEN).await?;
        }
        let start = if self.joined.is_empty() { &self.chunk[..] } else { &self.joined };
        let header = BatchHeader::parse(start).map_err(|error| StorageError::damaged(path, position, error))?;
        self.check_place(&header).await?;
        (self.position, self.next_offset) = (position + header.size() as u64, header.next_offset());
        let bytes = if self.joined.is_empty() && header.size() <= self.chunk.len() {
            self.lent = header.size();
            &self.chunk[..]
        } else {
            self.gather(header.size()).await?;
            &self.joined
        };
        let batch = Batch::parse(bytes).and_then(|batch| batch.verify_crc().map(|()| batch));
        Ok(Some(Checked {
            batch: batch.map_err(|error| StorageError::damaged(path, position, error))?,
            path,
            position,
        }))
    }

    /// No checksum covers a batch's length or base offset.
    async fn check_place(&self, header: &BatchHeader) -> Result<(), StorageError> {
        let Input { info, path } = self.input;
        let end = self.position + header.size() as u64;
        let is_in_order = (self.next_offset..info.end).contains(&header.base_offset)
            && (header.base_offset..info.end).contains(&header.last_offset());
        let fits = end <= info.size && (end == info.size) == (header.next_offset() == info.end);
        if is_in_order && fits && is_believable_in(&*self.file, info.size, self.position, header).await {
            return Ok(());
        }
        Err(StorageError::damaged(path, self.position, MISPLACED))
    }

    async fn gather(&mut self, len: usize) -> Result<(), StorageError> {
        while self.joined.len() < len {
            if self.chunk.is_empty() {
                self.chunk = self.next_chunk().await?;
            }
            let taken = self.chunk.len().min(len - self.joined.len());
            self.joined.extend_from_slice(&self.chunk[..taken]);
            self.chunk.advance(taken);
        }
        Ok(())
    }

    async fn next_chunk(&mut self) -> Result<Bytes, StorageError> {
        let (Input { info, path }, (chunk_bytes, depth)) = (self.input, self.workshop.stride());
        while self.reads.count() < depth && self.requested < info.size {
            let (file, position) = (self.file.clone(), self.requested);
            let len = (info.size - position).min(chunk_bytes as u64) as usize;
            self.reads
                .start(async move { Ok((file.read_at(position, len.next_multiple_of(BLOCK)).await?, len)) })
                .await;
            self.requested += len as u64;
            self.workshop.pace(len).await?;
        }
        let read = self.reads.oldest().await.map_err(|error| StorageError::damaged(path, self.received, error))?;
        let (chunk, expected) = read.unwrap_or_default();
        if expected == 0 || chunk.len() < expected {
            let cause = format!("the file ends inside a batch; it should have {} bytes", info.size);
            return Err(StorageError::damaged(path, self.received + chunk.len() as u64, cause));
        }
        self.received += expected as u64;
        self.workshop.watch.advance(expected as u64);
        Ok(chunk.slice(..expected))
    }
}
