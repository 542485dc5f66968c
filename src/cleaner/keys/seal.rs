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
use crate::record::{BatchHeader, HEADER_LEN, batches};
use crate::runtime::{BLOCK, Clock, Disk, align_down};
use crate::storage::{Aborted, MISPLACED, is_believable_in};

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
        let mut checked = (0, info.base);
        while let Some(position) = layers.cursor().position.filter(|&position| position < info.size) {
            if workspace.entry_memory.available() == 0 {
                layers.spill(workspace).await?;
            }
            let bytes = self.read_batches(workspace, &file, position).await?;
            checked = self.check_offsets(&bytes, position, checked)?;
            let scanned = scan(&bytes, layers.cursor(), &self.aborted, self.hasher, self.limits.step_entries());
            layers.add(workspace, scanned.map_err(|error| self.damaged(position, error))?);
            workspace.clock.yield_now().await;
        }
        layers.write_out(workspace, &self.output, self.subject).await
    }

    /// No checksum covers a batch's offset, and the index would give a wrong one a checksum of its own. `checked` and
    /// the result are the position up to which all is in order, and the least offset there.
    fn check_offsets(&self, bytes: &[u8], mut position: u64, mut checked: (u64, i64)) -> Result<(u64, i64), KeyError> {
        for batch in batches(bytes).map_while(Result::ok) {
            let (header, end) = (batch.header(), position + batch.bytes().len() as u64);
            if position == checked.0 {
                if header.base_offset < checked.1 || !(checked.1..self.subject.1.end).contains(&header.last_offset()) {
                    return Err(self.damaged(position, MISPLACED));
                }
                checked = (end, header.next_offset());
            }
            position = end;
        }
        Ok(checked)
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
            let header = BatchHeader::parse(&bytes).map_err(|error| self.damaged(position, error))?;
            if header.size() <= len {
                return Ok(bytes);
            }
            len = header.size();
            let open = workspace.open(file).await?;
            if len > left || !is_believable_in(&*open, self.subject.1.size, position, &header).await {
                return Err(self.damaged(position, MISPLACED));
            }
        }
    }

    fn damaged(&self, position: u64, cause: impl std::fmt::Display) -> KeyError {
        KeyError::Failed(format!("{} is damaged at or after byte {position}: {cause}", self.segment.display()))
    }
}
