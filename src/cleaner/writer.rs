//! Writing the segment that will replace others.

use std::path::Path;
use std::rc::Rc;

use super::in_flight::InFlight;
use super::workshop::Workshop;
use crate::record::BatchHeader;
use crate::runtime::{AlignedBuf, File, OpenMode};
use crate::storage::{Replacement, StorageError};

pub struct Writer<'a> {
    workshop: &'a Workshop,
    directory: &'a Path,
    replacement: Replacement,
    /// Made by the first write, since an empty replacement needs none.
    file: Option<Rc<dyn File>>,
    chunk: AlignedBuf,
    /// The length at which `chunk` is written.
    chunk_bytes: usize,
    position: u64,
    writes: InFlight<()>,
}

impl<'a> Writer<'a> {
    pub fn new(workshop: &'a Workshop, directory: &'a Path, replacement: Replacement) -> Self {
        let (chunk_bytes, _) = workshop.stride();
        let chunk = AlignedBuf::with_capacity(chunk_bytes);
        Self { workshop, directory, replacement, file: None, chunk, chunk_bytes, position: 0, writes: InFlight::new() }
    }

    pub fn size(&self) -> u64 {
        self.replacement.size()
    }

    pub async fn push(&mut self, header: &BatchHeader, body: &[u8]) -> Result<(), StorageError> {
        self.replacement.observe(header);
        for mut rest in [&header.encode(), body] {
            while let Some(filling) = rest.split_off(..self.chunk_bytes - self.chunk.len()) {
                self.chunk.extend_from_slice(filling);
                (self.chunk_bytes, _) = self.workshop.stride();
                self.write_chunk(AlignedBuf::with_capacity(self.chunk_bytes)).await?;
            }
            self.chunk.extend_from_slice(rest);
        }
        Ok(())
    }

    async fn write_chunk(&mut self, next: AlignedBuf) -> Result<(), StorageError> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.workshop.disk.open(&self.replacement.staged_path(self.directory), OpenMode::Create).await?,
        };
        self.file = Some(file.clone());
        while self.writes.count() >= self.workshop.stride().1 {
            self.writes.oldest().await?;
        }
        let (position, chunk) = (self.position, std::mem::replace(&mut self.chunk, next).freeze());
        let len = chunk.len();
        self.position += len as u64;
        self.writes.start(async move { file.write_at(position, vec![chunk]).await }).await;
        self.workshop.pace(len).await
    }

    /// Makes the file and its name durable.
    pub async fn finish(mut self) -> Result<Replacement, StorageError> {
        if !self.chunk.is_empty() {
            self.chunk.pad_to_block();
            self.write_chunk(AlignedBuf::new()).await?;
        }
        while self.writes.oldest().await?.is_some() {}
        if let Some(file) = &self.file {
            file.set_len(self.size()).await?;
            file.sync().await?;
            self.workshop.disk.sync_dir(self.directory).await?;
        }
        Ok(self.replacement)
    }
}
