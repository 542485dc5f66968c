//! Reading a segment's file by itself, with nothing to say where it ends or which offsets it should hold.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::record::{Batch, BatchHeader, HEADER_LEN};
use crate::runtime::BLOCK;
use crate::storage::StorageError;

/// Yields each sound batch with its position, and one fault for all that lies between two.
pub struct SegmentFile {
    path: PathBuf,
    file: File,
    size: u64,
    position: u64,
}

impl SegmentFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { path: path.to_owned(), size: file.metadata()?.len(), file, position: 0 })
    }

    fn read(&self, position: u64, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (self.size - position).min(most as u64) as usize];
        self.file.read_exact_at(&mut bytes, position).map(|()| bytes)
    }

    fn batch_at(&self, position: u64) -> anyhow::Result<Vec<u8>> {
        let size = BatchHeader::parse(&self.read(position, HEADER_LEN)?)?.size();
        ensure!(position + size as u64 <= self.size, "the file ends inside a batch of {size} bytes");
        let bytes = self.read(position, size)?;
        Batch::parse(&bytes)?.verify_crc()?;
        Ok(bytes)
    }

    /// Files are allocated ahead of their contents.
    fn is_blank_from(&self, position: u64) -> bool {
        let is_blank = |at| self.read(at, BLOCK).is_ok_and(|bytes| bytes == [0; BLOCK][..bytes.len()]);
        (position..self.size).step_by(BLOCK).all(is_blank)
    }

    fn first_batch_from(&self, position: u64) -> Option<u64> {
        (position..self.size).step_by(BLOCK).find_map(|start| {
            let bytes = self.read(start, BLOCK + HEADER_LEN - 1).ok()?;
            let mut places = (start..).zip(bytes.windows(HEADER_LEN));
            places.find(|&(at, header)| is_plausible(header) && self.batch_at(at).is_ok()).map(|(at, _)| at)
        })
    }
}

/// Spares a search from reading as much as any bytes claim to be long.
fn is_plausible(bytes: &[u8]) -> bool {
    BatchHeader::parse(bytes).is_ok_and(|header| {
        header.base_offset >= 0
            && (0..0x80).contains(&header.attributes)
            && (0..=i64::from(header.last_offset_delta) + 1).contains(&header.record_count.into())
    })
}

impl Iterator for SegmentFile {
    type Item = Result<(u64, Vec<u8>), StorageError>;

    fn next(&mut self) -> Option<Self::Item> {
        let position = self.position;
        match self.batch_at(position) {
            Ok(bytes) => {
                self.position += bytes.len() as u64;
                Some(Ok((position, bytes)))
            }
            Err(_) if self.is_blank_from(position) => None,
            Err(cause) => {
                self.position = self.first_batch_from(position + 1).unwrap_or(self.size);
                Some(Err(StorageError::damaged(&self.path, position, cause)))
            }
        }
    }
}
