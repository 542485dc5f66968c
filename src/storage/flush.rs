//! Moving a tail to its segment file.

use std::rc::Rc;

use super::segment::{Claim, Segment, SegmentInfo};
use super::state::Change;
use super::{Log, StorageError, Store};
use crate::runtime::{BLOCK, File, OpenMode, align_down};

/// The most pieces that flushes write at a time.
pub(super) const FLUSH_LANES: usize = 64;
/// A block that fails this many reads in a row is a bad sector.
const READ_ATTEMPTS: usize = 3;

impl Store {
    /// Appends up to `most` bytes of the tail's whole blocks to the file, without a sync. The caller holds `busy`, and
    /// there is no hole.
    pub(super) async fn write_whole_blocks(
        &self,
        log: &Rc<Log>,
        segment: &Rc<Segment>,
        most: u64,
    ) -> Result<(), StorageError> {
        if align_down(segment.size()) <= segment.written.get() {
            return Ok(());
        }
        let file = self.segment_file(log, segment).await?;
        self.allocate_ahead(&*file, segment).await;
        if segment.retired.get() {
            return Ok(());
        }
        let from = segment.written.get();
        let to = align_down(segment.size().min(from.saturating_add(most)));
        let blocks = segment.change_tail(|tail| tail.whole_blocks(from..to));
        file.write_at(from, blocks).await.map_err(|error| self.write_failed(error))?;
        segment.written.set(to);
        self.cache_tail(log, segment, to - from);
        Ok(())
    }

    /// A write that extends a file blocks a kernel worker and dirties the inode, so a large segment grows in steps.
    async fn allocate_ahead(&self, file: &dyn File, segment: &Segment) {
        let SegmentInfo { size, sealed, .. } = segment.info.get();
        if size > segment.allocated.get()
            && size >= 2 * self.limits.flush_bytes
            && !sealed
            && self.full.borrow().is_none()
        {
            segment.allocated.set(align_down(size + size.min(32 * self.limits.flush_bytes)));
            if file.allocate(segment.allocated.get()).await.is_err() {
                // It may have taken the last of the space. The write itself reports whatever is wrong.
                let _ = file.set_len(segment.written.get() + BLOCK as u64).await;
            }
        }
    }

    pub(super) async fn sync_segment(&self, log: &Log, segment: &Rc<Segment>) -> Result<(), StorageError> {
        let written = segment.written.get();
        if segment.durable.get() < written {
            self.sync_file(&*self.segment_file(log, segment).await?).await?;
            segment.synced(written);
        }
        Ok(())
    }

    /// Runs `work` as the only writer of a file that exists and whose next block may be written.
    /// The caller holds `file_work`.
    async fn as_writer(
        &self,
        log: &Rc<Log>,
        segment: &Rc<Segment>,
        work: impl Future<Output = Result<(), StorageError>>,
    ) -> Result<(), StorageError> {
        let claim = self.released.wait_for(|| Claim::take(&segment.busy)).await;
        let steps = async {
            self.check_room_to_flush()?;
            if !segment.retired.get() && !segment.on_disk.get() {
                self.create_file(log, segment).await?;
            }
            if !segment.retired.get() && segment.tail().has_hole() && segment.unwritten() > 0 {
                self.protect_last_block(log, segment).await?;
            }
            if segment.retired.get() { Ok(()) } else { work.await }
        };
        let result = steps.await;
        drop(claim);
        self.released.notify();
        self.judge(log, segment, result)
    }

    /// A retired segment's troubles no longer matter, and a damaged one's are its own log's alone.
    fn judge(&self, log: &Rc<Log>, segment: &Segment, result: Result<(), StorageError>) -> Result<(), StorageError> {
        match result {
            _ if segment.retired.get() => self.failure().map_or(Ok(()), Err),
            Err(damage @ StorageError::Damaged { .. }) => {
                log.take_offline(&damage);
                Err(StorageError::Closed)
            }
            other => other,
        }
    }

    async fn create_file(&self, log: &Rc<Log>, segment: &Rc<Segment>) -> Result<(), StorageError> {
        if self.name_is_doomed(log, segment) {
            return Err(StorageError::Closed);
        }
        // The journal must know of this segment, and that any earlier file of its name has gone.
        self.barrier().await?;
        self.disk.create_dir(&log.directory()).await.map_err(|error| self.fail_if_gone(error))?;
        let file = self.disk.open(&log.segment_path(segment), OpenMode::Create).await?;
        self.sync_directory(&log.directory()).await?;
        if !log.state.borrow().segments.iter().any(|other| other.on_disk.get()) {
            self.sync_directory(&self.data_dir).await?;
        }
        segment.on_disk.set(true);
        self.cache_file(segment, file);
        Ok(())
    }

    /// A torn write could damage the records already in the partial last block, so they go into the journal first.
    async fn protect_last_block(&self, log: &Rc<Log>, segment: &Rc<Segment>) -> Result<(), StorageError> {
        let hole_end = segment.written.get();
        let position = align_down(hole_end);
        // A failure to open it may pass, and is no damage.
        self.segment_file(log, segment).await?;
        let mut attempts = 1..READ_ATTEMPTS;
        let bytes = loop {
            match log.read_range(segment, position..hole_end).await {
                Err(StorageError::Io(_)) if attempts.next().is_some() => {}
                // Trying a bad sector for ever would hold up the checkpoint, and so every partition.
                Err(StorageError::Io(why)) => Err(StorageError::damaged(&log.segment_path(segment), position, why))?,
                read => break read?.to_vec(),
            }
        };
        if segment.retired.get() {
            return Ok(());
        }
        self.synced(log.change(&Change::Prefix { base: segment.info.get().base, position, bytes })).await
    }

    /// Writes the whole blocks that there are now, a piece at a time. The caller holds `file_work`.
    pub(super) async fn flush(&self, log: &Rc<Log>, segment: &Rc<Segment>) -> Result<(), StorageError> {
        let end = align_down(segment.size());
        // Making the file takes no lane.
        self.as_writer(log, segment, async { Ok(()) }).await?;
        while !segment.retired.get() && segment.written.get() < end {
            // Taken before `busy`, so that a round can write its bulk meanwhile.
            let _lanes = self.flush_lanes.reserve_with(|| FLUSH_LANES / self.flushes_at_once()).await;
            let left = end.saturating_sub(segment.written.get()).min(self.limits.piece_bytes());
            if left > 0 {
                self.as_writer(log, segment, self.write_whole_blocks(log, segment, left)).await?;
            }
        }
        Ok(())
    }

    /// One, while that keeps up with the producers. Partitions tend to fill up together, and flushing them together
    /// would hold up rounds for as long as all their bytes take.
    fn flushes_at_once(&self) -> usize {
        let limits = &self.limits;
        let journal_is_short = self.journal.files.live_bytes() >= limits.journal_bytes * 3 / 4;
        if self.closing.get() || journal_is_short {
            return FLUSH_LANES;
        }
        // All lanes by the time that the tails hold twice what they should.
        let allowed = limits.unflushed_bytes(self.unsettled.borrow().len());
        let behind = self.unflushed_bytes().saturating_sub(allowed) * FLUSH_LANES as u64 / allowed;
        (behind as usize).clamp(1, FLUSH_LANES)
    }

    /// Makes every whole block durable in the file.
    pub(super) async fn flush_and_sync(&self, log: &Rc<Log>, segment: &Rc<Segment>) -> Result<(), StorageError> {
        self.flush(log, segment).await?;
        if segment.retired.get() { Ok(()) } else { self.judge(log, segment, self.sync_segment(log, segment).await) }
    }

    /// Makes the file hold exactly the segment, so that nothing of it needs memory or journal space.
    pub(super) async fn settle(&self, log: &Rc<Log>, segment: &Rc<Segment>) -> Result<(), StorageError> {
        if segment.unwritten() > self.limits.piece_bytes() / 4 && !self.closing.get() {
            self.flush(log, segment).await?;
        }
        let work = async {
            let file = self.segment_file(log, segment).await?;
            let (from, size) = (segment.written.get(), segment.size());
            if segment.retired.get() || (from < size && segment.tail().has_hole()) {
                return Ok(());
            }
            if from < size {
                let mut blocks = segment.change_tail(|tail| tail.whole_blocks(from..size));
                blocks.push(segment.tail().last_block());
                file.write_at(from, blocks).await.map_err(|error| self.write_failed(error))?;
            }
            file.set_len(size).await.map_err(|error| self.write_failed(error))?;
            segment.allocated.set(0);
            self.sync_file(&*file).await?;
            self.note_settled(log, segment, from, size);
            Ok(())
        };
        self.as_writer(log, segment, work).await
    }

    fn note_settled(&self, log: &Rc<Log>, segment: &Rc<Segment>, from: u64, size: u64) {
        let sealed = segment.info.get().sealed;
        let complete = segment.size() == size && (sealed || log.unjournaled.get().is_none());
        let reached = if complete { size } else { align_down(size).max(from) };
        segment.written.set(reached);
        segment.durable.set(reached);
        segment.unsettled.set(!complete);
        if complete && !sealed {
            segment.restart_tail(size, &[]);
            // The next read of new records then need not look for their start in the file.
            segment.read_hint.set(Some((segment.info.get().end, size)));
        } else {
            self.cache_tail(log, segment, reached - from);
        }
    }
}
