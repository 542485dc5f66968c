//! Dirty and writeback pages against the kernel's thresholds.

use serde::Serialize;

use crate::host::{Host, Unknown};
use crate::text::field;

/// One sample of `/proc/vmstat`. All counts are in pages.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct DirtyPages {
    pub(crate) dirty: u64,
    pub(crate) writeback: u64,
    pub(crate) background_threshold: u64,
    pub(crate) threshold: u64,
}

impl DirtyPages {
    /// The heading of a table of [`row`](Self::row)s.
    pub const HEADING: &str = " DIRTY PAGES    WRITEBACK   BACKGROUND        LIMIT  STATE";

    pub fn read(host: &Host) -> Result<Self, Unknown> {
        let text = host.text("/proc/vmstat")?;
        let count = |name| {
            let pages = field(&text, name).and_then(|pages| pages.parse().ok());
            pages.ok_or_else(|| Unknown::new("/proc/vmstat", format_args!("has no valid {name} line")))
        };
        Ok(Self {
            dirty: count("nr_dirty")?,
            writeback: count("nr_writeback")?,
            background_threshold: count("nr_dirty_background_threshold")?,
            threshold: count("nr_dirty_threshold")?,
        })
    }

    pub(crate) fn unwritten(&self) -> u64 {
        self.dirty.saturating_add(self.writeback)
    }

    pub fn row(&self) -> String {
        let Self { dirty, writeback, background_threshold, threshold } = *self;
        let state = match self.unwritten() {
            pages if pages <= background_threshold => "ok",
            // The kernel begins to pause writers half way between the two thresholds.
            pages if pages <= background_threshold.midpoint(threshold) => "flushing in the background",
            pages if pages < threshold => "buffered writers are slowed",
            _ => "buffered writers are stalled",
        };
        format!("{dirty:>12} {writeback:>12} {background_threshold:>12} {threshold:>12}  {state}")
    }
}
