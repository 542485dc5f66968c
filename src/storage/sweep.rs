//! Bringing the files in line with the journal, once it durably says that segments or logs have gone.

use std::io::ErrorKind;
use std::rc::Rc;

use super::mend::DRAFT;
use super::replace::staged_path;
use super::segment::Segment;
use super::state::Change;
use super::{Log, StorageError, Store};

/// The extensions of the files that are derived from a segment.
const DERIVED: [&str; 3] = ["index", "keys", DRAFT];

struct Due {
    log: Rc<Log>,
    deleted: bool,
    staged: Vec<(i64, u64)>,
    dropped: Vec<i64>,
}

impl Store {
    pub(super) fn sweep_later(&self, log: &Rc<Log>) {
        self.to_sweep.borrow_mut().insert(log.id, log.clone());
        self.request_maintenance();
    }

    /// The caller holds `file_work`.
    pub(super) async fn sweep(&self) -> Result<(), StorageError> {
        let due_now = |log: &Rc<Log>| {
            let facts = &log.state.borrow().facts;
            Due {
                log: log.clone(),
                deleted: facts.deleted,
                staged: facts.staged.clone(),
                dropped: facts.dropped.clone(),
            }
        };
        let due: Vec<_> = self.to_sweep.borrow().values().map(due_now).collect();
        if due.is_empty() {
            return Ok(());
        }
        self.marked_barrier().await?;
        let (deleted, trimmed): (Vec<_>, Vec<_>) = due.into_iter().partition(|due| due.deleted);
        for Due { log, .. } in &deleted {
            self.disk.remove(&log.directory()).await?;
        }
        if !deleted.is_empty() {
            self.sync_directory(&self.data_dir).await?;
        }
        for Due { log, .. } in deleted {
            log.change(&Change::Removed);
            self.logs.borrow_mut().remove(&log.id);
            self.to_sweep.borrow_mut().remove(&log.id);
        }
        self.concurrently(trimmed.into_iter().map(|due| self.sweep_segments(due))).await
    }

    async fn sweep_segments(&self, Due { log, staged, dropped, .. }: Due) -> Result<(), StorageError> {
        if !staged.is_empty() || !dropped.is_empty() {
            for &(base, token) in &staged {
                match self.disk.rename(&staged_path(&log.directory(), base, token), &log.file_path(base, "log")).await {
                    // An earlier sweep got this far, or the replacement was empty.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    renamed => renamed?,
                }
            }
            for &base in &dropped {
                for extension in DERIVED.into_iter().chain(["log"]) {
                    self.disk.remove(&log.file_path(base, extension)).await?;
                }
            }
            self.sync_directory(&log.directory()).await?;
            log.change(&Change::Swept { staged: staged.len(), dropped: dropped.len() });
        }
        if !log.state.borrow().facts.needs_sweep() {
            self.to_sweep.borrow_mut().remove(&log.id);
        }
        Ok(())
    }

    /// Whether a sweep that is still to come would take away a file made now for `segment`.
    pub(super) fn name_is_doomed(&self, log: &Log, segment: &Segment) -> bool {
        let namesake = |other: &Rc<Log>| other.topic == log.topic && other.id.partition == log.id.partition;
        log.state.borrow().facts.dropped.contains(&segment.info.get().base)
            || self.to_sweep.borrow().values().any(|other| namesake(other) && other.is_deleted())
    }
}
