//! Group commit: one round is written while the rounds before it are synced.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join, select, try_join_all};

use super::format::RoundHeader;
use super::{Ticket, entry};
use crate::metrics::SyncTimer;
use crate::runtime::{AlignedBuf, File, align_down};
use crate::storage::log::Progress;
use crate::storage::segment::{Claim, Segment};
use crate::storage::store::LogSegment;
use crate::storage::{Log, StorageError, Store};

/// Leaves a tenth of the promised second for the sync itself.
const LAZY_SYNC: Duration = Duration::from_millis(900);
const RETRY: Duration = Duration::from_millis(100);

/// How far one log had come when its round started.
struct Share {
    log: Rc<Log>,
    progress: Progress,
    /// Its active segment's generation and size.
    segment_end: Option<(u64, u64)>,
}

pub struct WrittenRound {
    ticket: Ticket,
    /// `None` if the write synced it too.
    file: Option<Rc<dyn File>>,
    relied_on: Vec<LogSegment>,
    shares: Vec<Share>,
    timer: SyncTimer,
}

impl Store {
    pub(in crate::storage) async fn write_rounds(&self) {
        loop {
            self.journal.writer.wait_until(|| self.journal.round_wanted.get()).await;
            if self.failure().is_some() || self.write_round().await.is_err() {
                return;
            }
        }
    }

    async fn write_round(&self) -> Result<(), StorageError> {
        let journal = &self.journal;
        let ticket = Ticket(journal.next_round());
        journal.started.set(ticket);
        journal.round_wanted.set(false);
        journal.waiting_bytes.set(0);
        let timer = journal.timer.take();
        self.room_made.notify();
        let mut bulk = Vec::new();
        let shares: Vec<_> = journal.enlisted.borrow_mut().drain(..).map(|log| self.share_of(log, &mut bulk)).collect();
        if !shares.is_empty() {
            self.appended_ms.set(Some(self.clock.now_ms()));
        }
        if !bulk.is_empty() {
            self.write_bulk(bulk).await;
        }
        for share in &shares {
            self.journal_appends(&share.log, share.segment_end);
        }
        let relied_on = journal.relied_on.take();
        let write_began = timer.now();
        let file = self.write_entries(ticket, relied_on.is_empty()).await?;
        let timer = timer.written(write_began.filter(|_| file.is_none()));
        journal.written.set(ticket);
        for Share { log, progress, .. } in &shares {
            log.written.set(*progress);
            log.report_progress();
        }
        journal.wrote.notify();
        journal.unsynced.borrow_mut().push_back(WrittenRound { ticket, file, relied_on, shares, timer });
        journal.syncer.notify();
        if self.caches.tail_bytes() > self.tail_cache_limit() {
            self.trim_caches();
        }
        Ok(())
    }

    fn share_of(&self, log: Rc<Log>, bulk: &mut Vec<LogSegment>) -> Share {
        let state = log.state.borrow();
        let segment_end = state.active().map(|segment| {
            let new_bytes = log.unjournaled.get().map_or(0, |from| segment.size() - from);
            let is_bulk = new_bytes >= self.limits.bulk_bytes;
            if is_bulk && segment.on_disk.get() && !segment.tail().has_hole() {
                bulk.push((log.clone(), segment.clone()));
            } else if is_bulk || segment.unwritten() >= self.limits.flush_bytes {
                self.request_maintenance();
            }
            if segment.size() - segment.index_saved.get() >= self.limits.unsaved_index_bytes {
                self.save_index_later(&log, segment);
            }
            (segment.info.get().generation, segment.size())
        });
        drop(state);
        Share { progress: log.appended(), log, segment_end }
    }

    /// Writes large shares straight to their segments. What does not get there goes into the journal as usual.
    async fn write_bulk(&self, bulk: Vec<LogSegment>) {
        let write = async |(log, segment): LogSegment| {
            self.check_room_to_flush()?;
            // Maintenance may have settled it, and so left a hole, while this waited its turn.
            let Some(claim) = Claim::take(&segment.busy).filter(|_| !segment.tail().has_hole()) else { return Ok(()) };
            let result = self.write_whole_blocks(&log, &segment, u64::MAX).await;
            drop(claim);
            self.released.notify();
            result
        };
        let _ = self.concurrently(bulk.into_iter().map(write)).await;
    }

    /// Makes one entry of the log's appends that have none, up to `segment_end` if that is given.
    pub(in crate::storage) fn journal_appends(&self, log: &Rc<Log>, segment_end: Option<(u64, u64)>) {
        let Some(from) = log.unjournaled.get() else { return };
        let mut state = log.state.borrow_mut();
        let segment: Rc<Segment> = state.active().expect("sealing journals the appends first").clone();
        let to = match segment_end {
            None => segment.size(),
            Some((generation, size)) if generation == segment.info.get().generation && size > from => size,
            Some(_) => return,
        };
        log.unjournaled.set((to < segment.size()).then_some(to));
        let in_file = align_down(segment.written.get().min(to));
        state.facts.sequence = if in_file >= from + self.limits.bulk_bytes / 2 {
            self.journal.relied_on.borrow_mut().push((log.clone(), segment.clone()));
            self.journal.add_entry(log.id, |out| entry::put_in_segment(out, &segment.tail(), from..to, in_file))
        } else {
            self.journal.add_entry(log.id, |out| entry::put_batches(out, &segment.tail(), from..to))
        };
    }

    /// Returns the file, unless the round is synced in it already.
    async fn write_entries(&self, ticket: Ticket, stands_alone: bool) -> Result<Option<Rc<dyn File>>, StorageError> {
        let journal = &self.journal;
        let entries = journal.entries.take();
        let has_entries = !entries.is_empty();
        if has_entries {
            // The next round is likely to be as large, and growing a buffer copies it.
            journal.entries.replace(AlignedBuf::with_capacity(entries.len().min(1 << 20)));
        }
        let len = entries.len().max(RoundHeader::LEN).next_multiple_of(crate::runtime::BLOCK);
        let (target, position) = self.place_round(ticket.0, len as u64);
        let synced = journal.synced.get();
        let round = RoundHeader::seal(entries, ticket.0, synced.0, target.salt);
        // One operation in place of two, when nobody gains from hearing of the write first. It overwrites blocks, so
        // a failure cannot be a lack of space that is worth another try.
        let in_one_step = stands_alone
            && synced == journal.written.get()
            && journal.urgent.get() >= ticket
            && journal.write_awaited.get() < ticket
            && target.filled
            && position + len as u64 <= self.limits.journal_file_bytes;
        if in_one_step {
            target.file.write_synced_at(position, vec![round.clone()]).await.map_err(|error| self.fail(error))?;
        }
        while !in_one_step && let Err(error) = target.file.write_at(position, vec![round.clone()]).await {
            match self.write_failed(error) {
                // Maintenance may be waiting for this very round, so it cannot be left to give up the reserve.
                full @ StorageError::Full(_) if self.closing.get() => return Err(self.fail(full)),
                StorageError::Full(_) => drop(self.release_reserve_if_full().await),
                failure => return Err(failure),
            }
            self.clock.sleep(RETRY).await;
        }
        journal.marked.set(synced);
        if has_entries {
            let was_marked = !journal.needs_mark();
            journal.last_with_entries.set(ticket);
            if was_marked {
                self.background.notify();
            }
        }
        Ok((!in_one_step).then_some(target.file))
    }

    pub(in crate::storage) async fn sync_rounds(&self) {
        let journal = &self.journal;
        let is_urgent = || journal.urgent.get() > journal.synced.get();
        loop {
            journal.syncer.wait_until(|| journal.written.get() > journal.synced.get()).await;
            if !is_urgent() {
                select(pin!(journal.syncer.wait_until(is_urgent)), self.clock.sleep(LAZY_SYNC)).await;
            }
            let rounds = Vec::from(journal.unsynced.take());
            while let Err(error) = self.sync_files_of(&rounds).await
                && self.failure().is_none()
            {
                if matches!(error, StorageError::Damaged { .. }) {
                    self.fail(error);
                }
                // A segment could not be opened. No sync has failed, so trying again is sound.
                self.clock.sleep(RETRY).await;
            }
            if self.failure().is_some() {
                return;
            }
            for round in rounds {
                journal.synced.set(round.ticket);
                round.timer.synced();
                for Share { log, progress, .. } in round.shares {
                    log.synced.set(progress);
                    log.report_progress();
                }
            }
            journal.did_sync.notify();
        }
    }

    async fn sync_files_of(&self, rounds: &[WrittenRound]) -> Result<(), StorageError> {
        let mut journals: Vec<_> = rounds.iter().filter_map(|round| round.file.as_ref()).collect();
        journals.dedup_by(|one, other| Rc::ptr_eq(one, other));
        let mut segments: Vec<_> = rounds.iter().flat_map(|round| &round.relied_on).collect();
        if let ([only], []) = (&journals[..], &segments[..]) {
            return self.sync_file(&***only).await;
        }
        segments.sort_by_key(|(log, segment)| (log.id, segment.info.get().generation));
        segments.dedup_by(|one, other| Rc::ptr_eq(&one.1, &other.1));
        let (journals, segments) = join(
            try_join_all(journals.into_iter().map(|file| self.sync_file(&**file))),
            self.concurrently(segments.into_iter().map(|(log, segment)| self.sync_segment(log, segment))),
        )
        .await;
        journals.and(segments)
    }
}
