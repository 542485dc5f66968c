//! The disk, memory and descriptors that one thread's key indexes share.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;

use super::cache::{Cache, Slot};
use super::entry::{ENTRY_BYTES, KeyHasher};
use crate::runtime::{Budget, Clock, Disk, Event, File, Helper, OpenMode};

/// In each data directory, for index files that mean nothing to the next process.
const SCRATCH: &str = "__lookup";

#[derive(Clone, Copy, Debug)]
pub struct KeyLimits {
    /// Entries that are not in a file yet: this much on the owner, and as much on the cleaner while it works for it.
    pub entry_bytes: usize,
    pub filter_bytes: usize,
    pub open_files: usize,
    /// How much of a log is indexed in one step.
    pub step_bytes: usize,
}

impl KeyLimits {
    pub fn new(memory_bytes: usize, open_files: usize) -> Self {
        let entry_bytes = (memory_bytes * 3 / 16).max(256 << 10);
        Self { entry_bytes, filter_bytes: memory_bytes * 5 / 8, open_files, step_bytes: (entry_bytes / 8).min(1 << 20) }
    }

    /// A compressed batch can hold millions of keys, so a step may end inside one.
    pub(super) fn step_entries(&self) -> usize {
        self.entry_bytes / 4 / ENTRY_BYTES
    }
}

pub struct Workspace {
    pub(super) disk: Rc<dyn Disk>,
    pub(super) clock: Rc<dyn Clock>,
    pub(super) limits: KeyLimits,
    pub(super) hasher: KeyHasher,
    pub(super) entry_memory: Rc<Budget>,
    pub(super) summaries: Cache<[u8]>,
    files: Cache<dyn File>,
    decoder: Option<Helper>,
    trash: Rc<Trash>,
}

/// Scratch files that nobody uses any more.
#[derive(Default)]
struct Trash {
    paths: RefCell<Vec<PathBuf>>,
    added: Event,
}

/// A file that is open while the workspace has a descriptor for it.
pub struct LazyFile {
    pub path: PathBuf,
    open: Rc<Slot<dyn File>>,
    /// Where the path goes when this is dropped, if the file is scratch.
    trash: Option<Rc<Trash>>,
}

impl LazyFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, open: Slot::empty(), trash: None }
    }
}

impl Drop for LazyFile {
    fn drop(&mut self) {
        if let Some(trash) = &self.trash {
            trash.paths.borrow_mut().push(std::mem::take(&mut self.path));
            trash.added.notify();
        }
    }
}

impl Workspace {
    /// Without a `decoder`, all work is done on the calling thread.
    pub fn new(disk: Rc<dyn Disk>, clock: Rc<dyn Clock>, limits: KeyLimits, decoder: Option<Helper>) -> Self {
        Self {
            disk,
            clock,
            limits,
            hasher: KeyHasher::random(),
            entry_memory: Budget::new(limits.entry_bytes),
            summaries: Cache::new(limits.filter_bytes),
            files: Cache::new(limits.open_files),
            decoder,
            trash: Rc::default(),
        }
    }

    pub(super) async fn open(&self, file: &LazyFile) -> io::Result<Rc<dyn File>> {
        if let Some(open) = file.open.get() {
            return Ok(open);
        }
        let open = self.disk.open(&file.path, OpenMode::Existing).await?;
        self.files.fill(&file.open, open.clone(), 1);
        Ok(open)
    }

    pub(super) async fn read(&self, file: &LazyFile, position: u64, len: usize) -> io::Result<Bytes> {
        self.open(file).await?.read_at(position, len).await
    }

    /// A new name in the data directory's scratch space. Whatever gets that name is removed once it is dropped.
    pub(super) async fn scratch_file(&self, data_dir: &Path) -> io::Result<LazyFile> {
        let directory = data_dir.join(SCRATCH);
        self.disk.create_dir(&directory).await?;
        let path = directory.join(format!("{:032x}", fastrand::u128(..)));
        Ok(LazyFile { path, open: Slot::empty(), trash: Some(self.trash.clone()) })
    }

    pub(super) async fn empty_trash(&self) {
        for path in self.trash.paths.take() {
            if let Err(error) = self.disk.remove(&path).await {
                tracing::warn!("{error}");
            }
        }
    }

    pub(super) async fn keep_trash_empty(&self) {
        loop {
            self.trash.added.wait_until(|| !self.trash.paths.borrow().is_empty()).await;
            self.empty_trash().await;
        }
    }

    /// Keeps a `heavy` job off the shard.
    pub(super) async fn compute<T: Send + 'static>(&self, heavy: bool, job: impl FnOnce() -> T + Send + 'static) -> T {
        match &self.decoder {
            Some(decoder) if heavy => decoder.run(job).await,
            _ => job(),
        }
    }
}

/// Blocks. For the start and the end of the process.
pub fn remove_scratch(data_dirs: &[PathBuf]) {
    for path in data_dirs.iter().map(|directory| directory.join(SCRATCH)) {
        match std::fs::remove_dir_all(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot remove {}: {error}", path.display());
            }
            _ => {}
        }
    }
}
