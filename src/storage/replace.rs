//! Swapping sealed segments for one that the cleaner wrote, and what the cleaner may know of a log.
//!
//! The swap is one journal entry, so a crash leaves the old segments or the new. The files follow in the next sweep.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::index::{Index, Point};
use super::segment::SegmentInfo;
use super::state::Change;
use super::{Cleaning, Log, StorageError, Ticket};
use crate::record::BatchHeader;

const STAGED: &str = "cleaned";

/// A segment as other threads see it.
#[derive(Clone, Debug)]
pub struct SegmentView {
    pub info: SegmentInfo,
    /// Set if it is sealed and its file is complete. The name passes to another segment when this one is replaced,
    /// so check after opening it that the log still has this generation.
    pub file: Option<PathBuf>,
    /// The largest timestamp. If no record has one, a time by which all of them had been written.
    pub newest_ms: i64,
}

/// Describes a segment that the cleaner writes, batch by batch, to `staged_path`.
#[derive(Debug)]
pub struct Replacement {
    info: SegmentInfo,
    token: u64,
    index: Index,
    index_interval: u64,
}

impl Replacement {
    /// For the segments that begin with `first`. `token` must differ each time.
    pub fn new(first: &SegmentInfo, token: u64, index_interval: u64) -> Self {
        let info = SegmentInfo { end: first.base, size: 0, max_timestamp: -1, sealed: true, ..*first };
        Self { info, token, index: Index::default(), index_interval }
    }

    pub fn staged_path(&self, directory: &Path) -> PathBuf {
        staged_path(directory, self.info.base, self.token)
    }

    pub fn size(&self) -> u64 {
        self.info.size
    }

    pub fn observe(&mut self, header: &BatchHeader) {
        self.index.observe(Point::at_end(&self.info, header), self.index_interval);
        self.info.extend(header);
    }
}

pub(super) fn staged_path(directory: &Path, base: i64, token: u64) -> PathBuf {
    directory.join(format!("{base:020}.{token:016x}.{STAGED}"))
}

impl Log {
    pub fn segments(&self) -> Vec<SegmentView> {
        let (state, directory) = (self.state.borrow(), self.directory());
        let views = state.segments.iter().enumerate().map(|(index, segment)| {
            let info = segment.info.get();
            let is_staged = state.facts.staged.iter().any(|&(base, _)| base == info.base);
            let complete = info.sealed && segment.durable.get() == info.size && !segment.unsettled.get() && !is_staged;
            let newest_ms = match info.max_timestamp {
                ..0 => state.segments.get(index + 1).map_or(self.appended_ms.get(), |next| next.info.get().created_ms),
                timestamp => timestamp,
            };
            SegmentView { info, file: complete.then(|| directory.join(format!("{:020}.log", info.base))), newest_ms }
        });
        views.collect()
    }

    /// The offset after each known producer's last batch, and after its last marker.
    pub fn producer_ends(&self) -> Vec<i64> {
        self.state.borrow().facts.producers.ends().collect()
    }

    pub fn cleaning(&self) -> Cleaning {
        self.state.borrow().facts.cleaning.clone()
    }

    pub fn set_cleaning(self: &Rc<Self>, cleaning: Cleaning) -> Result<Ticket, StorageError> {
        self.check_open()?;
        Ok(self.change(&Change::Cleaned(cleaning)))
    }

    /// Durably swaps the consecutive segments with those generations for `output`, whose file and directory entry
    /// must be synced. An empty output only drops them. Returns false, changing nothing, if the inputs have changed.
    pub async fn replace(self: &Rc<Self>, inputs: &[u64], output: Replacement) -> Result<bool, StorageError> {
        let store = self.store();
        let _files = store.file_work.reserve(1).await;
        self.check_open()?;
        let views = self.segments();
        let found = views.iter().skip_while(|view| view.info.base != output.info.base).take(inputs.len());
        if inputs.is_empty()
            || !found.map(|view| view.file.as_ref().map(|_| view.info.generation)).eq(inputs.iter().copied().map(Some))
        {
            return Ok(false);
        }
        self.swap(inputs.len(), output).await.map(|()| true)
    }

    /// The caller holds `file_work`, and has checked that the `count` segments are those that `output` stands for.
    pub(super) async fn swap(self: &Rc<Self>, count: usize, output: Replacement) -> Result<(), StorageError> {
        let (store, Replacement { info, token, index, .. }) = (self.store(), output);
        let info = SegmentInfo { generation: store.journal.next_sequence(), ..info };
        self.change(&Change::Replace { count, info, token });
        self.damaged.borrow_mut().remove(&info.base);
        let new = self.state.borrow().segments.iter().find(|segment| segment.info.get() == info).cloned();
        if let Some(segment) = new {
            segment.index.replace(index);
            segment.index_saved.set(0);
            store.save_index_later(self, &segment);
        }
        store.sweep_later(self);
        store.sweep().await
    }

    /// Removes the files of replacements that were never swapped in. None may be in the making.
    pub async fn remove_abandoned(self: &Rc<Self>) -> Result<(), StorageError> {
        let store = self.store();
        let _files = store.file_work.reserve(1).await;
        store.sweep().await?;
        self.check_open()?;
        let names = store.disk.list(&self.directory()).await.unwrap_or_default();
        for name in names.iter().filter(|name| name.ends_with(STAGED)) {
            store.disk.remove(&self.directory().join(name)).await?;
        }
        Ok(())
    }
}
