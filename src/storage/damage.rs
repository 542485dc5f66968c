//! Which of a log's segments are known to be damaged, and finding those whose files are missing or too short.

use std::rc::Rc;

use super::segment::Segment;
use super::{Log, StorageError};
use crate::runtime::{File, OpenMode};

impl Log {
    /// The base offset of the first segment that was found damaged.
    pub fn damaged_from(&self) -> Option<i64> {
        self.damaged.borrow().first().copied()
    }

    pub(super) fn is_damaged(&self, segment: &Segment) -> bool {
        !segment.retired.get() && self.damaged.borrow().contains(&segment.info.get().base)
    }

    /// Remembers the segment, if `error` is about damage to one.
    pub fn note_damage(&self, error: &StorageError) {
        let StorageError::Damaged { file, .. } = error else { return };
        if let Some(segment) = self.state.borrow().segments.iter().find(|segment| self.segment_path(segment) == *file) {
            self.damaged.borrow_mut().insert(segment.info.get().base);
        }
    }

    /// Also has the observer look at the log's health.
    pub(super) fn report_damage(&self, error: &StorageError) {
        self.note_damage(error);
        if self.damaged_from().is_some() {
            self.report_progress();
        }
    }

    /// For damage that no caller may hear of. It is logged once.
    pub(super) fn announce_damage(&self, segment: &Segment, error: &StorageError) {
        if !segment.retired.get() && self.damaged.borrow_mut().insert(segment.info.get().base) {
            tracing::error!("{error}");
            self.report_progress();
        }
    }

    pub(super) fn forget_damage_of_dropped(&self) {
        let segments = &self.state.borrow().segments;
        let is_there = |base: &i64| segments.binary_search_by_key(base, |segment| segment.info.get().base).is_ok();
        self.damaged.borrow_mut().retain(is_there);
    }

    /// Looks for segment files that are missing or too short, without reading any.
    pub async fn check_files(&self) {
        let segments: Vec<_> = self.state.borrow().segments.iter().cloned().collect();
        for segment in segments.iter().filter(|segment| segment.on_disk.get() && segment.durable.get() > 0) {
            if let Err(error @ StorageError::Damaged { .. }) = self.check_file(segment).await {
                self.announce_damage(segment, &error);
            }
        }
    }

    async fn check_file(&self, segment: &Rc<Segment>) -> Result<(), StorageError> {
        let (store, path, base) = (self.store(), self.segment_path(segment), segment.info.get().base);
        let is_staged = self.state.borrow().facts.staged.iter().any(|staged| staged.0 == base);
        if is_staged || !segment.measured.get() {
            return store.segment_file(self, segment).await.map(drop);
        }
        // By its name, since a descriptor outlives that.
        let opened = store.disk.open(&path, OpenMode::Existing).await;
        self.measure(segment, &*opened.map_err(|error| StorageError::unreadable(&path, error))?).await;
        Ok(())
    }

    /// Comes before the first write, which would give a shortened file its length back, with zeros.
    pub(super) async fn measure(&self, segment: &Segment, file: &dyn File) {
        let durable = segment.durable.get();
        if let Some(size) = file.size().await.ok().filter(|&size| size < durable) {
            let cause = format!("the file ends here, and should have {durable} bytes");
            self.announce_damage(segment, &StorageError::damaged(&self.segment_path(segment), size, cause));
        }
        segment.measured.set(true);
    }
}
