//! Removing records: from the start of a log, from its end, or all of it.

use std::rc::Rc;

use super::journal::Ticket;
use super::segment::{Claim, Segment, SegmentInfo};
use super::state::{Change, KeptPart};
use super::{Log, StorageError};
use crate::runtime::align_down;

impl Log {
    /// Drops the records below `offset`, for good once the ticket is synced. An offset beyond the end moves that too.
    pub fn advance_start(self: &Rc<Self>, offset: i64) -> Result<Ticket, StorageError> {
        self.check_open()?;
        if offset <= self.start() {
            return Ok(self.ticket());
        }
        let ticket = self.change(&Change::Start { offset });
        self.store().sweep_later(self);
        Ok(ticket)
    }

    pub fn delete(self: &Rc<Self>) -> Ticket {
        if !self.is_deleted() {
            self.change(&Change::Delete);
            self.store().sweep_later(self);
        }
        self.ticket()
    }

    /// Durably drops every batch that holds `offset` or a later one. The log takes no append meanwhile.
    /// The future must not be dropped before it ends.
    pub async fn truncate(self: &Rc<Self>, offset: i64) -> Result<(), StorageError> {
        self.check_open()?;
        if offset >= self.end() {
            return Ok(());
        }
        let store = self.store();
        let _frozen = Claim::take(&self.frozen);
        let _files = store.file_work.reserve(1).await;
        store.sweep().await?;
        // No round may still be on its way to report an end that is about to go.
        store.barrier().await?;
        let cut = self.state.borrow().segment_for(offset).filter(|segment| segment.info.get().base < offset).cloned();
        let (end, kept) = match cut {
            Some(segment) => self.cut(&segment, offset).await?,
            None => (offset, None),
        };
        let reopened = self.reopened_by_cut(end).await?;
        if self.is_deleted() {
            return Err(StorageError::Closed);
        }
        self.change(&Change::Truncate { end, kept, reopened });
        self.written.set(self.appended());
        self.synced.set(self.appended());
        // Only now may the bytes that were cut off be overwritten.
        store.marked_barrier().await?;
        if self.damaged_from().is_none() {
            self.go_online();
        }
        if let Some(active) = self.state.borrow().active() {
            store.settle_later(self, active);
        }
        store.sweep_later(self);
        Ok(())
    }

    /// The end of the log once cut at `offset`, and what then remains of `segment`.
    async fn cut(self: &Rc<Self>, segment: &Rc<Segment>, offset: i64) -> Result<(i64, Option<KeptPart>), StorageError> {
        let store = self.store();
        let (part, first_dropped) = self.part_before(segment, offset).await?;
        let end = offset.min(first_dropped);
        if part.size == 0 || part.end <= self.start() {
            return Ok((end, None));
        }
        store.flush_and_sync(self, segment).await?;
        let last_block = self.read_range(segment, align_down(part.size)..part.size).await?.to_vec();
        let info = SegmentInfo { generation: store.journal.next_sequence(), sealed: false, ..part };
        Ok((end, Some(KeptPart { info, last_block })))
    }
}
