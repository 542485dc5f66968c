//! Indexing a sealed segment from its file, on the cleaner shard.

use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use super::entry::KeyHasher;
use super::layers::Layers;
use super::run::Subject;
use super::scan::{Cursor, scan};
use super::workspace::LazyFile;
use super::{KeyError, KeyLimits, Workspace};
use crate::record::{BatchHeader, HEADER_LEN};
use crate::runtime::{BLOCK, Clock, Disk, align_down};
use crate::storage::Aborted;

/// The owner checks afterwards that the log still has the segment, and then gives `output` its name.
pub struct SealJob {
    pub(super) subject: Subject,
    pub(super) aborted: Aborted,
    pub(super) segment: PathBuf,
    pub(super) output: PathBuf,
    pub(super) data_dir: PathBuf,
    pub(super) hasher: KeyHasher,
    pub(super) limits: KeyLimits,
}

impl SealJob {
    pub async fn run(self, disk: Rc<dyn Disk>, clock: Rc<dyn Clock>) -> Result<(), KeyError> {
        let workspace = Workspace::new(disk, clock, self.limits, None);
        let result = self.index(&workspace).await;
        workspace.empty_trash().await;
        result
    }

    async fn index(&self, workspace: &Workspace) -> Result<(), KeyError> {
        let (file, (_, info, _)) = (LazyFile::new(self.segment.clone()), self.subject);
        let layers = Layers::new(self.hasher, &self.data_dir, Cursor { offset: info.base, position: Some(0) });
        while let Some(position) = layers.cursor().position.filter(|&position| position < info.size) {
            if workspace.entry_memory.available() == 0 {
                layers.spill(workspace).await?;
            }
            let bytes = self.read_batches(workspace, &file, position).await?;
            let scanned = scan(&bytes, layers.cursor(), &self.aborted, self.hasher, self.limits.step_entries());
            layers.add(workspace, scanned.map_err(|error| self.damaged(position, error))?);
            workspace.clock.yield_now().await;
        }
        layers.write_out(workspace, &self.output, self.subject).await
    }

    /// At least one whole batch.
    async fn read_batches(&self, workspace: &Workspace, file: &LazyFile, position: u64) -> Result<Bytes, KeyError> {
        let (start, left) = (align_down(position), (self.subject.1.size - position) as usize);
        let skipped = (position - start) as usize;
        let mut len = self.limits.step_bytes.max(HEADER_LEN).min(left);
        loop {
            let bytes = workspace.read(file, start, (skipped + len).next_multiple_of(BLOCK)).await?;
            if bytes.len() < skipped + len {
                return Err(self.damaged(position, "the file ends too soon"));
            }
            let bytes = bytes.slice(skipped..skipped + len);
            match BatchHeader::parse(&bytes).map_err(|error| self.damaged(position, error))?.size() {
                size if size <= len => return Ok(bytes),
                size if size <= left => len = size,
                _ => return Err(self.damaged(position, "a batch runs past the segment's end")),
            }
        }
    }

    fn damaged(&self, position: u64, cause: impl std::fmt::Display) -> KeyError {
        KeyError::Failed(format!("{} is damaged at or after byte {position}: {cause}", self.segment.display()))
    }
}
