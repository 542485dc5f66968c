//! Writing a damaged segment anew, from its own sound batches and other replicas' copies of the rest.
//!
//! Nothing that can still be read is given up, so replicas that are damaged in different places mend each other. The
//! new file takes the old one's place as a compaction's does, by one journal entry.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use super::scrub::Scrub;
use super::segment::Segment;
use super::{Log, Replacement, StorageError};
use crate::record::{Batch, BatchHeader, batches};
use crate::runtime::{AlignedBuf, File, OpenMode, align_down};

/// No staged name until it is whole, since the cleaner removes those that it does not know. One that a crash
/// leaves goes with its segment.
pub(super) const DRAFT: &str = "mending";
const WRITE_BYTES: usize = 1 << 20;

/// Another replica of the same partition.
pub trait Lender {
    /// Its first batches among `offsets`, and the offset up to which it has no others. `None` if it cannot read any.
    async fn lend(&self, offsets: Range<i64>) -> Option<(Bytes, i64)>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MendError {
    #[error("no other replica can supply offset {0} as it was here")]
    Lacking(i64),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl Log {
    /// Mends the segments that were found damaged, and any later one that proves to be. One call at a time.
    pub async fn mend(self: &Rc<Self>, lenders: &[impl Lender]) -> Result<(), MendError> {
        self.check_files().await;
        let mut checked_below = None;
        while let Some(segment) = self.next_to_check(checked_below) {
            if !self.is_damaged(&segment)
                && let Some(fault) = self.find_fault(&segment).await
            {
                self.announce_damage(&segment, &fault);
            }
            // What a reader reported is in the file, even if the cache or a descriptor still hides it.
            if self.is_damaged(&segment) {
                self.rewrite_from_any(&segment, lenders).await?;
            }
            checked_below = Some(segment.info.get().end);
        }
        self.go_online();
        Ok(())
    }

    fn next_to_check(&self, checked_below: Option<i64>) -> Option<Rc<Segment>> {
        let from = self.damaged_from().into_iter().chain(checked_below).min()?;
        self.state.borrow().segment_for(from).cloned()
    }

    async fn find_fault(&self, segment: &Rc<Segment>) -> Option<StorageError> {
        // Its file may be missing, though the tail has all of it.
        let may_lack_file = self.offline.borrow().clone().filter(|_| segment.unsettled.get());
        if may_lack_file.is_some() { may_lack_file } else { Scrub::new(self, segment.clone()).first_fault().await }
    }

    /// Each lender is asked first once, since one whose log differs may answer for a hole that only another can fill.
    async fn rewrite_from_any(
        self: &Rc<Self>,
        segment: &Rc<Segment>,
        lenders: &[impl Lender],
    ) -> Result<(), MendError> {
        let mut lenders: Vec<_> = lenders.iter().collect();
        for _ in 1..lenders.len() {
            match self.rewrite(segment, &lenders).await {
                Err(MendError::Lacking(_)) => lenders.rotate_left(1),
                outcome => return outcome,
            }
        }
        self.rewrite(segment, &lenders).await
    }

    async fn rewrite(self: &Rc<Self>, segment: &Rc<Segment>, lenders: &[&impl Lender]) -> Result<(), MendError> {
        let (store, path) = (self.store(), self.file_path(segment.info.get().base, DRAFT));
        let file = self.begin_draft(segment, &path).await?;
        let (token, _) = uuid::Uuid::new_v4().as_u64_pair();
        let replacement = Replacement::new(&segment.info.get(), token, store.limits.index_interval);
        let mut draft = Draft { file, replacement, end: segment.info.get().base, unwritten: Vec::new() };
        let work = async {
            let borrowed = self.fill(&mut draft, segment, lenders).await?;
            self.swap_in(segment, &path, draft.finish().await?).await?;
            let name = self.segment_path(segment);
            tracing::warn!("repaired {}, with {borrowed} bytes from other replicas", name.display());
            Ok(())
        };
        let outcome = work.await;
        if outcome.is_err() {
            let _ = store.disk.remove(&path).await;
        }
        outcome
    }

    async fn begin_draft(self: &Rc<Self>, segment: &Segment, path: &Path) -> Result<Rc<dyn File>, StorageError> {
        let store = self.store();
        let _files = store.file_work.reserve(1).await;
        store.sweep().await?;
        self.check_mendable(segment)?;
        if !segment.info.get().sealed {
            self.seal();
        }
        // The whole folder may be missing.
        store.disk.create_dir(&self.directory()).await?;
        store.sync_directory(&store.data_dir).await?;
        Ok(store.disk.open(path, OpenMode::Create).await?)
    }

    fn check_mendable(&self, segment: &Segment) -> Result<(), StorageError> {
        self.store().check_writable()?;
        self.check_open()?;
        let is_going = segment.retired.get() || self.store().name_is_doomed(self, segment);
        if is_going { Err(StorageError::Closed) } else { Ok(()) }
    }

    /// Returns how many bytes were borrowed.
    async fn fill(&self, draft: &mut Draft, segment: &Rc<Segment>, lenders: &[&impl Lender]) -> Result<u64, MendError> {
        let (info, mut scrub, mut own) = (segment.info.get(), Scrub::new(self, segment.clone()), 0);
        while let Some(found) = scrub.next().await {
            match found {
                Ok(batch) => {
                    self.borrow_up_to(draft, batch.header.base_offset, batch.position, lenders).await?;
                    draft.push(&batch.header, &batch.bytes).await?;
                    own += batch.bytes.len() as u64;
                }
                Err(StorageError::Closed) => return Err(StorageError::Closed.into()),
                Err(_) => {}
            }
        }
        self.borrow_up_to(draft, info.end, info.size, lenders).await?;
        if draft.end == info.end { Ok(info.size - own) } else { Err(MendError::Lacking(draft.end)) }
    }

    /// Replicas compact on their own. Batches that do not fill the hole exactly are not those that were lost, and could
    /// bring back a deleted key or an aborted record. A hole below the log's start is not left out either: no checksum
    /// covers the offset that ends it, so a live batch could slip into the gap unnoticed.
    async fn borrow_up_to(
        &self,
        draft: &mut Draft,
        offset: i64,
        position: u64,
        lenders: &[&impl Lender],
    ) -> Result<(), MendError> {
        if draft.size() == position {
            return Ok(());
        }
        let (first, mut next) = (draft.end, draft.end);
        while next < offset {
            let room = position - draft.size();
            let (bytes, after) = self.borrow(next..offset, room, lenders).await.ok_or(MendError::Lacking(next))?;
            for batch in batches(&bytes).flatten() {
                draft.push(batch.header(), batch.bytes()).await?;
            }
            next = after.max(draft.end);
        }
        if draft.size() == position { Ok(()) } else { Err(MendError::Lacking(first)) }
    }

    async fn borrow(&self, offsets: Range<i64>, room: u64, lenders: &[&impl Lender]) -> Option<(Bytes, i64)> {
        for lender in lenders {
            if let Some((bytes, next)) = lender.lend(offsets.clone()).await
                && next > offsets.start
                && bytes.len() as u64 <= room
                && self.had(&bytes, offsets.clone())
            {
                return Some((bytes, next));
            }
        }
        None
    }

    /// One leader writes an offset once in an epoch. So even a replica that is out of sync, or has diverged, can lend.
    fn had(&self, mut bytes: &[u8], mut offsets: Range<i64>) -> bool {
        while let Ok(batch) = Batch::parse(bytes) {
            let header = batch.header();
            let is_ours = offsets.contains(&header.base_offset)
                && (header.base_offset..offsets.end).contains(&header.last_offset())
                && self.epoch_at(header.last_offset()) == Some(header.leader_epoch);
            if !is_ours || batch.verify_crc().is_err() {
                return false;
            }
            (bytes, offsets.start) = (&bytes[header.size()..], header.next_offset());
        }
        bytes.is_empty()
    }

    async fn swap_in(self: &Rc<Self>, old: &Segment, draft: &Path, new: Replacement) -> Result<(), StorageError> {
        let store = self.store();
        let _files = store.file_work.reserve(1).await;
        self.check_mendable(old)?;
        // No round may still count on the old file.
        store.marked_barrier().await?;
        let staged = new.staged_path(&self.directory());
        store.disk.rename(draft, &staged).await?;
        if let Err(error) = store.sync_directory(&self.directory()).await.and_then(|()| self.check_mendable(old)) {
            let _ = store.disk.remove(&staged).await;
            return Err(error);
        }
        self.swap(1, new).await
    }
}

struct Draft {
    file: Rc<dyn File>,
    replacement: Replacement,
    /// The offset after its last batch.
    end: i64,
    unwritten: Vec<u8>,
}

impl Draft {
    fn size(&self) -> u64 {
        self.replacement.size()
    }

    async fn push(&mut self, header: &BatchHeader, batch: &[u8]) -> Result<(), StorageError> {
        self.replacement.observe(header);
        self.end = header.next_offset();
        self.unwritten.extend_from_slice(batch);
        if self.unwritten.len() >= WRITE_BYTES {
            self.write(align_down(self.unwritten.len() as u64) as usize).await?;
        }
        Ok(())
    }

    async fn write(&mut self, len: usize) -> Result<(), StorageError> {
        let position = self.size() - self.unwritten.len() as u64;
        self.file.write_at(position, vec![AlignedBuf::padded(&self.unwritten[..len])]).await?;
        self.unwritten.drain(..len);
        Ok(())
    }

    async fn finish(mut self) -> Result<Replacement, StorageError> {
        if !self.unwritten.is_empty() {
            self.write(self.unwritten.len()).await?;
        }
        self.file.set_len(self.size()).await?;
        self.file.sync().await?;
        Ok(self.replacement)
    }
}
