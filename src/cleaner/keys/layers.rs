//! One segment's index: sorted layers that never change, so that lookups go on while they are merged.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::entry::{ENTRY_BYTES, Entry, KeyHasher};
use super::merge::merge;
use super::run::{Run, Subject};
use super::scan::{Cursor, Scanned};
use super::writer::RunWriter;
use super::{KeyError, Workspace};
use crate::runtime::Reservation;

/// Layers in memory are joined up to this size, which is too little work to yield for.
const SMALL_ENTRIES: usize = 4096;
/// This many files of about the same size are merged.
const TIER_FILES: usize = 8;
/// The most files in one merge. Each takes a buffer.
const FAN_IN: usize = 32;

pub enum Entries {
    Memory { sorted: Vec<Entry>, _memory: Reservation },
    File(Run),
}

pub struct Layer {
    pub entries: Entries,
    /// Every entry's offset is below this.
    end: i64,
    merging: Cell<bool>,
}

impl Layer {
    fn new(entries: Entries, end: i64) -> Rc<Self> {
        Rc::new(Self { entries, end, merging: Cell::new(false) })
    }

    /// The entries, if they are in memory and no merge has taken them.
    fn idle_in_memory(&self) -> Option<&[Entry]> {
        match &self.entries {
            Entries::Memory { sorted, .. } if !self.merging.get() => Some(sorted),
            _ => None,
        }
    }

    fn idle_file_entries(&self) -> Option<usize> {
        match &self.entries {
            Entries::File(run) if !self.merging.get() => Some(run.footer.entries),
            _ => None,
        }
    }
}

pub struct Layers {
    pub hasher: KeyHasher,
    data_dir: PathBuf,
    /// In order of their ends.
    layers: RefCell<Vec<Rc<Layer>>>,
    cursor: Cell<Cursor>,
}

impl Layers {
    pub fn new(hasher: KeyHasher, data_dir: &Path, cursor: Cursor) -> Self {
        Self { hasher, data_dir: data_dir.to_owned(), layers: RefCell::default(), cursor: Cell::new(cursor) }
    }

    /// The index of a whole segment that ends at `end`.
    pub fn complete(run: Run, data_dir: &Path, end: i64) -> Self {
        let this = Self::new(run.footer.hasher, data_dir, Cursor { offset: end, position: None });
        this.layers.borrow_mut().push(Layer::new(Entries::File(run), end));
        this
    }

    /// Where the index ends.
    pub fn cursor(&self) -> Cursor {
        self.cursor.get()
    }

    pub fn add(&self, workspace: &Workspace, Scanned { mut entries, next }: Scanned) {
        self.cursor.set(next);
        if entries.is_empty() {
            return;
        }
        let mut layers = self.layers.borrow_mut();
        while let Some(older) = layers.last().and_then(|layer| layer.idle_in_memory())
            && older.len() <= 2 * entries.len()
            && older.len() + entries.len() <= SMALL_ENTRIES
        {
            entries.extend_from_slice(older);
            // The stable sort joins two sorted halves in one pass.
            entries.sort_by_key(Entry::rank);
            entries.dedup_by_key(|entry| entry.hash);
            layers.pop();
        }
        entries.shrink_to_fit();
        let _memory = workspace.entry_memory.charge(entries.len() * ENTRY_BYTES);
        layers.push(Layer::new(Entries::Memory { sorted: entries, _memory }, next.offset));
    }

    /// The newest entry with the hash of `key`.
    pub async fn find(&self, workspace: &Workspace, key: &[u8]) -> Result<Option<Entry>, KeyError> {
        let (hash, layers) = (self.hasher.hash(key), self.layers.borrow().clone());
        let mut newest: Option<Entry> = None;
        for layer in layers.iter().rev() {
            if newest.is_some_and(|entry| entry.offset >= layer.end) {
                break;
            }
            let found = match &layer.entries {
                Entries::File(run) => run.find(workspace, hash).await?,
                Entries::Memory { sorted, .. } => {
                    sorted.binary_search_by_key(&hash, |entry| entry.hash).ok().map(|at| sorted[at])
                }
            };
            newest = newest.into_iter().chain(found).max_by_key(|entry| entry.offset);
        }
        Ok(newest)
    }

    pub fn entries_in_memory(&self) -> usize {
        self.layers.borrow().iter().filter_map(|layer| layer.idle_in_memory()).map(<[Entry]>::len).sum()
    }

    /// Moves what is in memory to a scratch file.
    pub async fn spill(&self, workspace: &Workspace) -> Result<(), KeyError> {
        let inputs = self.layers.borrow().iter().filter(|layer| layer.idle_in_memory().is_some()).cloned().collect();
        self.replace(workspace, inputs).await
    }

    /// Merges files once there are many of a size, and returns whether it did.
    pub async fn merge_a_tier(&self, workspace: &Workspace) -> Result<bool, KeyError> {
        let tier = |layer: &Rc<Layer>| layer.idle_file_entries().and_then(|entries| entries.checked_ilog(TIER_FILES));
        let files = self.files_by_size();
        let Some(due) = files.chunk_by(|a, b| tier(a) == tier(b)).find(|files| files.len() >= TIER_FILES) else {
            return Ok(false);
        };
        self.replace(workspace, due.iter().take(FAN_IN).cloned().collect()).await.map(|()| true)
    }

    /// Merges everything into the file at `path`.
    pub async fn write_out(&self, workspace: &Workspace, path: &Path, subject: Subject) -> Result<(), KeyError> {
        while let Some(excess @ 1..) = self.files_by_size().len().checked_sub(FAN_IN) {
            let smallest = self.files_by_size().into_iter().take(FAN_IN.min(excess + 1)).collect();
            self.replace(workspace, smallest).await?;
            workspace.empty_trash().await;
        }
        let out = RunWriter::create(&*workspace.disk, path, self.hasher, Some(subject)).await?;
        merge(workspace, &self.layers.take(), out).await.map(drop)
    }

    fn files_by_size(&self) -> Vec<Rc<Layer>> {
        let mut files = self.layers.borrow().clone();
        files.retain(|layer| layer.idle_file_entries().is_some());
        files.sort_by_key(|layer| layer.idle_file_entries());
        files
    }

    async fn replace(&self, workspace: &Workspace, inputs: Vec<Rc<Layer>>) -> Result<(), KeyError> {
        let Some(end) = inputs.iter().map(|layer| layer.end).max() else { return Ok(()) };
        inputs.iter().for_each(|layer| layer.merging.set(true));
        let merged = self.merge_to_scratch(workspace, &inputs).await;
        inputs.iter().for_each(|layer| layer.merging.set(false));
        let merged = Layer::new(Entries::File(merged?), end);
        let mut layers = self.layers.borrow_mut();
        layers.retain(|layer| !inputs.iter().any(|input| Rc::ptr_eq(input, layer)));
        let at = layers.partition_point(|layer| layer.end < end);
        layers.insert(at, merged);
        Ok(())
    }

    async fn merge_to_scratch(&self, workspace: &Workspace, inputs: &[Rc<Layer>]) -> Result<Run, KeyError> {
        let file = workspace.scratch_file(&self.data_dir).await?;
        let out = RunWriter::create(&*workspace.disk, &file.path, self.hasher, None).await?;
        Ok(Run::new(file, merge(workspace, inputs, out).await?))
    }
}
