//! What one compaction works with: a disk, memory, a speed limit, and a way to show how far it is.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Progress;
use crate::config::CleanerConfig;
use crate::runtime::{BLOCK, Clock, Disk};
use crate::storage::StorageError;

/// One cleaner shard's share of the settings.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub key_bytes: u64,
    pub bytes_per_second: Option<f64>,
    /// The size of a read or a write at full speed, in whole blocks.
    pub chunk_bytes: usize,
}

impl Allowance {
    pub fn new(config: &CleanerConfig) -> Self {
        let threads = config.threads.max(1);
        Self {
            key_bytes: config.dedupe_buffer_bytes / threads as u64,
            bytes_per_second: config.io_max_bytes_per_second.map(|limit| limit / threads as f64),
            chunk_bytes: 1 << 20,
        }
    }
}

/// Shared between a compaction and the shard that owns its partition.
#[derive(Debug, Default)]
pub struct Watch {
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Watch {
    pub fn progress(&self) -> Progress {
        let bytes_done = self.done.load(Relaxed);
        Progress { bytes_done, bytes_total: self.total.load(Relaxed).max(bytes_done) }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    pub(super) fn expect(&self, more_bytes: u64) {
        self.total.store(self.done.load(Relaxed) + more_bytes, Relaxed);
    }

    pub(super) fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }
}

pub struct Workshop {
    pub(super) disk: Rc<dyn Disk>,
    pub(super) clock: Rc<dyn Clock>,
    pub(super) allowance: Allowance,
    pub(super) watch: Arc<Watch>,
    is_giving_way: Cell<bool>,
    /// How far ahead of the speed limit the work was, and when.
    ahead_ms: Cell<(f64, i64)>,
}

impl Workshop {
    pub fn new(disk: Rc<dyn Disk>, clock: Rc<dyn Clock>, allowance: Allowance, watch: Arc<Watch>) -> Self {
        Self {
            ahead_ms: Cell::new((0.0, clock.now_ms())),
            is_giving_way: Cell::new(true),
            disk,
            clock,
            allowance,
            watch,
        }
    }

    /// While it gives way, a producer's write finds at most one short read and one short write ahead of it.
    pub fn give_way(&self, on: bool) {
        self.is_giving_way.set(on);
    }

    /// The size of the next read or write, and how many of its kind may be in flight.
    pub(super) fn stride(&self) -> (usize, usize) {
        let chunk_bytes = self.allowance.chunk_bytes;
        if self.is_giving_way.get() { ((chunk_bytes / 8).next_multiple_of(BLOCK), 1) } else { (chunk_bytes, 4) }
    }

    /// Comes with each read and write. It keeps to the speed limit, and lets the shard submit I/O and run other jobs.
    pub(super) async fn pace(&self, bytes: usize) -> Result<(), StorageError> {
        const LONGEST_NAP_MS: f64 = 1000.0;
        self.clock.yield_now().await;
        let mut cost_ms = self.allowance.bytes_per_second.map_or(0.0, |limit| bytes as f64 * 1000.0 / limit);
        loop {
            if self.watch.is_cancelled() {
                return Err(StorageError::Closed);
            }
            let ((before_ms, since_ms), now_ms) = (self.ahead_ms.get(), self.clock.now_ms());
            let ahead_ms = (before_ms - (now_ms - since_ms).max(0) as f64).max(0.0) + std::mem::take(&mut cost_ms);
            self.ahead_ms.set((ahead_ms, now_ms));
            if ahead_ms < 1.0 {
                return Ok(());
            }
            self.clock.sleep(Duration::from_millis(ahead_ms.min(LONGEST_NAP_MS) as u64)).await;
        }
    }
}
