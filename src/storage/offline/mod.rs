//! Reading a stopped broker's data directory. The journal is replayed in memory, by the code that a start runs.

mod devices;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures::executor::block_on;

use self::devices::{HastyClock, ReadOnlyDisk};
use super::directory::{DirectoryError, lock_to_read};
use super::index::Index;
use super::scrub::Scrub;
use super::segment::Segment;
use super::{Layout, Limits, Log, SegmentInfo, StorageError, Store};
use crate::runtime::{Clock, Disk, read_file};

/// No broker can start on it until this is dropped.
pub struct OfflineDirectory {
    path: PathBuf,
    identity_fault: Option<StorageError>,
    _lock: Option<fs::File>,
}

/// One shard's logs, as a start would find them.
pub struct OfflineStore {
    store: Rc<Store>,
    /// The journal file, and the byte in it, from which a start would drop what was never synced.
    pub torn_end: Option<(PathBuf, u64)>,
}

pub struct OfflineSegment<'a> {
    log: &'a Log,
    segment: Rc<Segment>,
}

/// Whether the stores would find nothing of an earlier life in it.
pub(super) fn would_start_afresh(data_dir: &Path) -> bool {
    block_on(Layout::read(&ReadOnlyDisk, data_dir)) == Ok(None)
}

impl OfflineDirectory {
    /// Refuses what is no data directory, has a newer format, or is in use.
    pub fn open(path: &Path) -> Result<Self, DirectoryError> {
        let (lock, identity_fault) = lock_to_read(path)?;
        Ok(Self { path: path.to_owned(), identity_fault, _lock: lock })
    }

    pub fn identity_fault(&self) -> Option<&StorageError> {
        self.identity_fault.as_ref()
    }

    /// Each is replayed when its turn comes, and holds its journal in memory.
    pub fn stores(&self) -> impl Iterator<Item = Result<OfflineStore, StorageError>> {
        let (disk, clock): (Rc<dyn Disk>, Rc<dyn Clock>) = (Rc::new(ReadOnlyDisk), Rc::new(HastyClock));
        let limits = Limits::new(64 << 20, 16, i64::MAX);
        let layout = block_on(Layout::read(&*disk, &self.path));
        let count = layout.as_ref().map_or(1, |layout| layout.as_ref().map_or(0, Layout::shards));
        (0..count).filter_map(move |shard| match &layout {
            Ok(layout) => Some(block_on(OfflineStore::replay(layout.as_ref()?.store(&disk, &clock, limits, shard)))),
            Err(fault) => Some(Err(fault.clone())),
        })
    }
}

impl OfflineStore {
    async fn replay(store: Rc<Store>) -> Result<Self, StorageError> {
        Ok(Self { torn_end: store.replay().await?.torn_end, store })
    }

    /// They can be used for as long as this lives.
    pub fn logs(&self) -> Vec<Rc<Log>> {
        self.store.logs()
    }
}

impl<'a> OfflineSegment<'a> {
    pub fn all_of(log: &'a Log) -> Vec<Self> {
        log.state.borrow().segments.iter().map(|segment| Self { log, segment: segment.clone() }).collect()
    }

    pub fn info(&self) -> SegmentInfo {
        self.segment.info.get()
    }

    pub fn path(&self) -> PathBuf {
        self.log.segment_path(&self.segment)
    }

    /// The bytes from here on come from the journal or the checkpoint.
    pub fn bytes_in_file(&self) -> u64 {
        self.segment.tail().start()
    }

    pub fn scrub(&self) -> Scrub<'a> {
        Scrub::new(self.log, self.segment.clone())
    }

    pub async fn check_index(&self) -> Result<(), StorageError> {
        let path = self.path().with_extension("index");
        match read_file(&*self.log.store().disk, &path).await {
            // A crash can come before the first write.
            Ok(file) if file.is_empty() || Index::decode(&file).is_some() => Ok(()),
            Ok(_) => Err(StorageError::damaged(&path, 0, Index::UNSOUND)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(StorageError::damaged(&path, 0, error)),
        }
    }
}
