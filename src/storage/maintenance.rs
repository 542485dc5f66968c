//! Decides, in the background, which tails move to their segments and when a checkpoint is due.

use std::cmp::Reverse;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::select;

use super::segment::Segment;
use super::store::LogSegment;
use super::{Log, StorageError, Store};
use crate::runtime::BLOCK;

const TICK: Duration = Duration::from_millis(250);
/// Partitions that go idle together are settled a few at a time.
const IDLE_PER_PASS: usize = 64;
/// Under memory pressure, a tail shorter than this is settled, since whole blocks would free little.
const WORTH_FLUSHING: u64 = 4 * BLOCK as u64;
const JOBS_AT_ONCE: usize = 16;
const PRODUCER_CHECK_MS: i64 = 600_000;

#[derive(Clone, Copy)]
enum Step {
    Flush,
    Settle,
}

impl Store {
    pub(super) fn request_maintenance(&self) {
        if !self.maintenance_wanted.replace(true) {
            self.background.notify();
        }
    }

    pub(super) fn settle_later(&self, log: &Rc<Log>, segment: &Rc<Segment>) {
        if !segment.unsettled.replace(true) {
            self.unsettled.borrow_mut().push((log.clone(), segment.clone()));
            self.background.notify();
        }
    }

    fn is_idle(&self) -> bool {
        self.unsettled.borrow().is_empty()
            && self.caches.is_empty()
            && self.read_ahead.is_empty()
            && self.to_sweep.borrow().is_empty()
            && self.full.borrow().is_none()
            && !self.journal.needs_mark()
    }

    pub(super) async fn run_maintenance(&self) {
        let (mut last_round, mut producers_checked_ms) = (self.journal.written.get(), self.clock.now_ms());
        let mut last_complaint = None;
        while self.failure().is_none() {
            self.background.wait_until(|| self.maintenance_wanted.get() || !self.is_idle()).await;
            select(pin!(self.background.wait_until(|| self.maintenance_wanted.get())), self.clock.sleep(TICK)).await;
            let wanted = self.maintenance_wanted.replace(false);
            let files = self.file_work.reserve(1).await;
            if self.closing.get() {
                return;
            }
            if !wanted && self.journal.needs_mark() && last_round == self.journal.written.get() {
                self.journal.request_round();
            }
            last_round = self.journal.written.get();
            if self.clock.now_ms() - producers_checked_ms >= PRODUCER_CHECK_MS.min(self.limits.producer_expiry_ms) {
                producers_checked_ms = self.clock.now_ms();
                self.expire_producers();
            }
            self.limit_producers();
            let outcome = self.maintain_once().await;
            self.trim_caches();
            drop(files);
            match outcome {
                // `Closed` only means that a file had to wait for the next sweep.
                Ok(()) | Err(StorageError::Closed) => last_complaint = None,
                Err(error) => {
                    if matches!(error, StorageError::Full(_)) {
                        self.note_full(error);
                    } else if last_complaint.replace(error.clone()) != Some(error.clone()) && self.failure().is_none() {
                        tracing::error!("{error}; trying again");
                    }
                    self.clock.sleep(TICK).await;
                    self.request_maintenance();
                }
            }
        }
    }

    fn expire_producers(&self) {
        let seen_before_ms = self.clock.now_ms().saturating_sub(self.limits.producer_expiry_ms);
        for log in self.logs.borrow().values() {
            let facts = &mut log.state.borrow_mut().facts;
            facts.producers.expire(seen_before_ms, facts.transactions.open());
        }
    }

    async fn maintain_once(&self) -> Result<(), StorageError> {
        self.release_reserve_if_full().await?;
        // A file that cannot be removed or flushed must not keep the journal from being freed.
        let swept = self.sweep().await;
        if !self.restore_reserve().await? {
            return self.shrink_journal().await.and(swept);
        }
        let flushed = self.run_steps(self.due_steps()).await;
        let is_long = self.journal.files.live_bytes() >= self.limits.journal_bytes / 2;
        if self.checkpoint_due.get() || (is_long && self.journal.files.can_free()) {
            self.checkpoint().await?;
            self.checkpoint_due.set(false);
        }
        swept.and(flushed)
    }

    fn due_steps(&self) -> Vec<(LogSegment, Step)> {
        let (limits, long_ago) = (&self.limits, self.clock.now_ms() - self.limits.idle_ms);
        let mut unsettled = self.unsettled.borrow_mut();
        unsettled.retain(|(log, segment)| !segment.retired.get() && !log.is_offline());
        let allowed = limits.unflushed_bytes(unsettled.len());
        let mut excess = self.unflushed_bytes().saturating_sub(allowed);
        if excess > 0 {
            excess += allowed / 8;
            unsettled.sort_by_key(|(_, segment)| Reverse(segment.unwritten()));
        }
        let mut idle_allowed = IDLE_PER_PASS;
        let mut step_for = |log: &Log, segment: &Segment| {
            let unwritten = segment.unwritten();
            let blocked = !segment.on_disk.get() || segment.tail().has_hole();
            if segment.info.get().sealed {
                Some(Step::Settle)
            } else if unwritten >= limits.flush_bytes || (blocked && unwritten >= limits.bulk_bytes) {
                Some(Step::Flush)
            } else if excess > 0 {
                excess = excess.saturating_sub(unwritten.max(BLOCK as u64));
                Some(if unwritten >= WORTH_FLUSHING { Step::Flush } else { Step::Settle })
            } else if log.appended_ms.get() < long_ago && idle_allowed > 0 {
                idle_allowed -= 1;
                Some(Step::Settle)
            } else {
                None
            }
        };
        unsettled.iter().filter_map(|item| step_for(&item.0, &item.1).map(|step| (item.clone(), step))).collect()
    }

    async fn run_steps(&self, steps: Vec<(LogSegment, Step)>) -> Result<(), StorageError> {
        let settling = steps.iter().any(|(_, step)| matches!(step, Step::Settle));
        let run = async |((log, segment), step): (LogSegment, Step)| {
            let result = match step {
                Step::Flush => self.flush(&log, &segment).await,
                Step::Settle => self.settle(&log, &segment).await,
            };
            self.trim_caches();
            result
        };
        // Flushes pace their own writes. Making a file is mostly waiting, for a round and for the shard's turns.
        let at_once = if settling { JOBS_AT_ONCE } else { 4 * JOBS_AT_ONCE };
        let outcome = self.at_most(at_once, steps.into_iter().map(run)).await;
        if settling {
            // An append to a segment that has just settled lists it a second time.
            let mut seen = std::collections::HashSet::new();
            self.unsettled
                .borrow_mut()
                .retain(|(_, segment)| segment.unsettled.get() && seen.insert(Rc::as_ptr(segment)));
        }
        outcome
    }

    /// Runs every job to its end, a bounded number at a time, and returns the first error.
    pub(super) async fn concurrently(
        &self,
        jobs: impl Iterator<Item = impl Future<Output = Result<(), StorageError>>>,
    ) -> Result<(), StorageError> {
        self.at_most(JOBS_AT_ONCE, jobs).await
    }

    async fn at_most(
        &self,
        at_once: usize,
        jobs: impl Iterator<Item = impl Future<Output = Result<(), StorageError>>>,
    ) -> Result<(), StorageError> {
        let results = futures::stream::iter(jobs).buffer_unordered((self.limits.open_files / 4).clamp(1, at_once));
        results.fold(Ok(()), async |first: Result<(), StorageError>, result| first.and(result)).await
    }

    /// Leaves every segment file complete and nothing to replay. Appends are refused from the start.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.closing.set(true);
        self.room_made.notify();
        // Never given back: no file may change after the last checkpoint.
        std::mem::forget(self.file_work.reserve(1).await);
        self.marked_barrier().await?;
        if self.full.borrow().is_some() {
            // The journal holds everything, and the next start replays it.
            return Ok(());
        }
        let swept = self.sweep().await;
        let unsettled = self.unsettled.borrow().clone();
        let settled = self.run_steps(unsettled.into_iter().map(|item| (item, Step::Settle)).collect()).await;
        if let Err(error) = swept.and(settled) {
            tracing::warn!("{} is left with its journal to replay: {error}", self.data_dir.display());
            return self.failure().map_or(Ok(()), Err);
        }
        self.save_last_indexes().await;
        self.final_checkpoint().await
    }
}
