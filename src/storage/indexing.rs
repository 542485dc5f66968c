//! Loading, rebuilding and saving segments' indexes.

use std::io::ErrorKind;
use std::rc::Rc;

use super::index::{Coverage, Index, Point};
use super::segment::{Claim, Segment, SegmentInfo};
use super::{Log, StorageError, Store};
use crate::record::{BatchHeader, HEADER_LEN};
use crate::runtime::{OpenMode, read_file};

const SCAN_BYTES: u64 = 1 << 20;
/// A segment with this few intervals is scanned as quickly as an index file is read.
const INTERVALS_WORTH_SAVING: u64 = 4;

impl Log {
    /// Brings the whole index into memory: from its file, and by scanning what that lacks.
    pub(super) async fn load_index(self: &Rc<Self>, segment: &Rc<Segment>) -> Result<(), StorageError> {
        let store = self.store();
        let _wake_others = WakeOnDrop(&store);
        let _claim = store.released.wait_for(|| Claim::take(&segment.index_loading)).await;
        if segment.index.borrow().from() == 0 {
            return Ok(());
        }
        // Now and not afterwards, so that the caller finds the whole index, however large.
        store.trim_caches();
        let info = segment.info.get();
        let nothing = Coverage { generation: info.generation, size: 0, max_timestamp: -1 };
        let (mut index, covered) = (self.read_index(&info).await)
            .filter(|(_, covered)| covered.generation == info.generation && covered.size <= info.size)
            .unwrap_or((Index::default(), nothing));
        segment.index_saved.set(covered.size);
        let is_whole = covered.size >= segment.index.borrow().from() || self.scan_rest(segment, &mut index).await?;
        segment.index.borrow_mut().prepend(index);
        if !is_whole {
            segment.index.borrow_mut().point_at_next();
        }
        store.cache_index(segment);
        if info.sealed {
            store.save_index_later(self, segment);
        }
        Ok(())
    }

    async fn read_index(&self, info: &SegmentInfo) -> Option<(Index, Coverage)> {
        let (store, path) = (self.store(), self.file_path(info.base, "index"));
        let is_expected = info.sealed && info.size > INTERVALS_WORTH_SAVING * store.limits.index_interval;
        let cause = match read_file(&*store.disk, &path).await.map(|file| Index::decode(&file)) {
            Ok(Some(saved)) => return Some(saved),
            Ok(None) => StorageError::damaged(&path, 0, Index::UNSOUND),
            Err(error) if error.kind() == ErrorKind::NotFound && !is_expected => return None,
            Err(error) => error.into(),
        };
        tracing::warn!("{cause}; the index is rebuilt from its segment");
        None
    }

    /// Returns false if damage ended it. The index then leads to the records before, and other reads meet the damage.
    async fn scan_rest(&self, segment: &Rc<Segment>, index: &mut Index) -> Result<bool, StorageError> {
        let start = Point { offset: segment.info.get().base, position: 0, timestamp_before: -1 };
        // From the last point, since only there is the offset known.
        let mut next = index.last_point().unwrap_or(start);
        while next.position < segment.index.borrow().from() {
            let Err(error) = self.scan(segment, index, &mut next).await else { continue };
            if matches!(error, StorageError::Damaged { .. }) {
                self.announce_damage(segment, &error);
            }
            if !self.is_damaged(segment) {
                return Err(error);
            }
            index.doubt_last_point(start);
            return Ok(false);
        }
        Ok(true)
    }

    /// Extends `index` by one read's worth of the segment. `next` is a batch's position, and its least offset.
    async fn scan(&self, segment: &Rc<Segment>, index: &mut Index, next: &mut Point) -> Result<(), StorageError> {
        let (from, interval) = (next.position, self.store().limits.index_interval);
        let window = self.read_window(segment, from, SCAN_BYTES).await?;
        while next.position == from || next.position + HEADER_LEN as u64 <= from + window.len() as u64 {
            let bytes = &window[(next.position - from) as usize..];
            let header = self.header_in(segment, bytes, next.position, next.offset)?;
            index.observe(Point { offset: header.base_offset, ..*next }, interval);
            next.offset = header.next_offset();
            next.position += header.size() as u64;
            next.timestamp_before = next.timestamp_before.max(header.max_timestamp);
        }
        Ok(())
    }

    /// Parses the header at `position`, and checks the fields that no checksum covers.
    pub(super) fn header_in(
        &self,
        segment: &Segment,
        bytes: &[u8],
        position: u64,
        least_offset: i64,
    ) -> Result<BatchHeader, StorageError> {
        let damaged =
            |cause: &dyn ToString| StorageError::damaged(&self.segment_path(segment), position, cause.to_string());
        let header = BatchHeader::parse(bytes).map_err(|error| damaged(&error))?;
        let info = segment.info.get();
        if position + header.size() as u64 > info.size
            || !(info.base..info.end).contains(&header.base_offset)
            || !(header.base_offset..info.end).contains(&header.last_offset())
        {
            return Err(damaged(&"a batch's length or offset lies outside the segment"));
        }
        if header.base_offset < least_offset {
            return Err(damaged(&format_args!("offset {} comes after {least_offset}", header.base_offset)));
        }
        // A follower that copied it would take that epoch for the log's, and ignore the real ones after it.
        if let Some(epoch) = self.epoch_at(header.last_offset()).filter(|&epoch| header.leader_epoch > epoch) {
            return Err(damaged(&format_args!("a batch of epoch {epoch} claims epoch {}", header.leader_epoch)));
        }
        Ok(header)
    }
}

struct WakeOnDrop<'a>(&'a Store);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.released.notify();
    }
}

impl Store {
    fn index_is_worth_saving(&self, segment: &Segment) -> bool {
        let unsaved = segment.size() - segment.index_saved.get();
        !segment.retired.get() && unsaved > INTERVALS_WORTH_SAVING * self.limits.index_interval
    }

    pub(super) fn save_index_later(&self, log: &Rc<Log>, segment: &Rc<Segment>) {
        let mut queue = self.to_index.borrow_mut();
        if self.index_is_worth_saving(segment) && !queue.iter().any(|(_, queued)| Rc::ptr_eq(queued, segment)) {
            queue.push_back((log.clone(), segment.clone()));
            self.background.notify();
        }
    }

    pub(super) async fn save_indexes(&self) {
        loop {
            let (log, segment) = self.background.wait_for(|| self.to_index.borrow().front().cloned()).await;
            self.save_index(&log, &segment).await;
            self.to_index.borrow_mut().pop_front();
        }
    }

    /// Saves what is in memory whole, so that the next start scans little.
    pub(super) async fn save_last_indexes(&self) {
        let active = |log: Rc<Log>| log.clone().state.borrow().active().map(|segment| (log, segment.clone()));
        let mut due: Vec<_> = self.logs().into_iter().filter_map(active).collect();
        due.extend(self.to_index.borrow().iter().skip(1).cloned());
        let save = async |(log, segment)| {
            self.save_index(&log, &segment).await;
            Ok(())
        };
        let _ = self.concurrently(due.into_iter().map(save)).await;
    }

    /// An index is derived data, so its file is not synced, and a failure costs only a scan.
    async fn save_index(&self, log: &Rc<Log>, segment: &Rc<Segment>) {
        if !self.index_is_worth_saving(segment) || log.load_index(segment).await.is_err() || log.is_damaged(segment) {
            return;
        }
        let info = segment.info.get();
        let coverage = Coverage { generation: info.generation, size: info.size, max_timestamp: info.max_timestamp };
        let contents = segment.index.borrow().encode(coverage).freeze();
        // Unsynced batches could be lost, and others take their place.
        if self.synced(log.ticket()).await.is_err() || segment.retired.get() {
            return;
        }
        let path = log.file_path(info.base, "index");
        let write = async {
            if !segment.on_disk.get() {
                self.disk.create_dir(&log.directory()).await?;
            }
            self.disk.open(&path, OpenMode::Create).await?.write_at(0, vec![contents]).await
        };
        // Counted as saved either way, or a full disk would make this spin.
        if let Err(error) = write.await
            && !segment.retired.get()
        {
            tracing::warn!("{error}; the index will be rebuilt from its segment");
        }
        segment.index_saved.set(info.size);
        if segment.retired.get() {
            let _ = self.disk.remove(&path).await;
        }
        self.cache_index(segment);
        self.trim_caches();
    }
}
