//! What a log keeps only because it has copies, on other brokers or in other directories.

use std::rc::Rc;

use super::segment::Claim;
use super::state::Change;
use super::{Log, StorageError, Ticket};

/// The rank of a log that is being filled from another directory.
pub const UNFINISHED_COPY: i32 = -1;

impl Log {
    /// Of a partition's logs in one broker's directories, that with the highest rank counts.
    pub fn rank(&self) -> i32 {
        self.state.borrow().facts.rank
    }

    pub fn set_rank(self: &Rc<Self>, rank: i32) -> Ticket {
        self.change(&Change::Rank(rank))
    }

    /// Refuses appends and changes until the result is dropped. `None` if it does so already.
    pub fn freeze(&self) -> Option<impl Sized> {
        Claim::take(&self.frozen)
    }

    /// The high watermark, as it was last stored.
    pub fn committed(&self) -> i64 {
        self.state.borrow().facts.committed
    }

    /// It is only a head start, so a log that takes no writes goes without.
    pub fn set_committed(self: &Rc<Self>, offset: i64) {
        if offset > self.committed() && self.check_writable().is_ok() {
            self.change(&Change::Committed { offset });
        }
    }

    /// Tombstones below this may have been removed, and the log holds nothing that they delete.
    pub fn horizon(&self) -> i64 {
        self.state.borrow().facts.horizon
    }

    pub fn set_horizon(self: &Rc<Self>, offset: i64) -> Result<(), StorageError> {
        self.check_open()?;
        if offset != self.horizon() {
            self.change(&Change::Horizon { offset });
        }
        Ok(())
    }

    /// Below this, each key occurs once.
    pub fn clean_below(&self) -> i64 {
        let facts = &self.state.borrow().facts;
        facts.cleaning.clean_below.max(facts.start)
    }

    pub fn epochs_between(&self, from: i64, to: i64) -> Vec<(i32, i64)> {
        self.state.borrow().facts.epochs.between(from, to)
    }

    /// For an epoch whose first batches were compacted away before they were copied. An append must follow at once.
    pub fn note_epoch(self: &Rc<Self>, epoch: i32, offset: i64) {
        if self.epoch_at(i64::MAX).is_none_or(|latest| latest < epoch) {
            self.change(&Change::Epoch { epoch, offset });
        }
    }
}
