//! A full disk: appends are refused, and a reserve is given up so that deletions can still be journaled.

use std::cell::Cell;
use std::path::PathBuf;

use super::{StorageError, Store};
use crate::runtime::OpenMode;

#[derive(Default)]
pub struct Reserve {
    held: Cell<bool>,
}

impl Store {
    fn reserve_path(&self) -> PathBuf {
        self.home.join("reserve")
    }

    pub(super) fn note_full(&self, error: StorageError) -> StorageError {
        if self.full.replace(Some(error.clone())).is_none() {
            tracing::error!("{error}; writes are refused until space is freed, while reads and deletions go on");
            self.request_maintenance();
            self.room_made.notify();
        }
        error
    }

    pub(super) async fn release_reserve(&self) -> Result<(), StorageError> {
        self.reserve.held.set(false);
        self.disk.remove(&self.reserve_path()).await?;
        // Some file systems hand out freed blocks only after a commit.
        self.sync_directory(&self.home).await
    }

    pub(super) async fn release_reserve_if_full(&self) -> Result<(), StorageError> {
        if self.full.borrow().is_some() && self.reserve.held.get() { self.release_reserve().await } else { Ok(()) }
    }

    /// Returns whether the disk has room. Appends resume only when there is some to spare beyond the reserve.
    pub(super) async fn restore_reserve(&self) -> Result<bool, StorageError> {
        if self.reserve.held.get() {
            return Ok(self.full.borrow().is_none());
        }
        let attempt = async {
            let file = self.disk.open(&self.reserve_path(), OpenMode::Create).await?;
            let allocated = file.allocate(2 * self.limits.reserve_bytes).await;
            file.set_len(if allocated.is_ok() { self.limits.reserve_bytes } else { 0 }).await?;
            allocated
        };
        match attempt.await.map_err(StorageError::from) {
            Ok(()) => {
                self.reserve.held.set(true);
                if self.full.take().is_some() {
                    tracing::info!("{} has space again", self.data_dir.display());
                }
                Ok(true)
            }
            Err(full @ StorageError::Full(_)) => {
                self.note_full(full);
                Ok(false)
            }
            Err(other) => Err(other),
        }
    }

    /// A flush that was under way when the disk filled would take the reserve, and no deletion could be journaled.
    pub(super) fn check_room_to_flush(&self) -> Result<(), StorageError> {
        self.full.borrow().clone().filter(|_| !self.tails_fit_in_reserve()).map_or(Ok(()), Err)
    }

    /// With half of it left for rounds.
    fn tails_fit_in_reserve(&self) -> bool {
        let mut unwritten = 0;
        self.unsettled.borrow().iter().filter(|(_, segment)| !segment.retired.get()).all(|(_, segment)| {
            unwritten += segment.unwritten();
            unwritten < self.limits.reserve_bytes / 2
        })
    }

    /// Gives the journal's unneeded files back to a full disk.
    pub(super) async fn shrink_journal(&self) -> Result<(), StorageError> {
        self.remove_free_journals().await?;
        if self.journal.files.can_free() && self.tails_fit_in_reserve() {
            self.checkpoint().await?;
            self.remove_free_journals().await?;
        }
        Ok(())
    }
}
