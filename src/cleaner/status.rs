//! What the cleaner tells its users.

use serde::{Deserialize, Serialize};

use crate::storage::StorageError;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompactionStatus {
    pub partition: i32,
    /// `dirty_bytes` as a share of those and `clean_bytes`.
    pub dirty_ratio: f64,
    /// Compacted already.
    pub clean_bytes: u64,
    /// Not compacted yet, and free to be.
    pub dirty_bytes: u64,
    /// In the active segment, or held back by `min.compaction.lag.ms` or an open transaction.
    pub uncleanable_bytes: u64,
    pub last_cleaned_ms: Option<i64>,
    /// Present while the partition is being compacted.
    pub running: Option<Progress>,
    /// Why it is or is not being compacted now, naming the setting.
    pub reason: String,
}

impl CompactionStatus {
    pub fn unknown(partition: i32, reason: String) -> Self {
        let (dirty_ratio, clean_bytes, dirty_bytes, uncleanable_bytes, last_cleaned_ms, running) = Default::default();
        Self { partition, dirty_ratio, clean_bytes, dirty_bytes, uncleanable_bytes, last_cleaned_ms, running, reason }
    }
}

/// Bytes read. The total is an estimate, which is corrected as the keys become known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub bytes_done: u64,
    pub bytes_total: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum CompactionError {
    #[error("the topic is not compacted: its cleanup.policy does not include compact")]
    NotCompacted,
    #[error("the cleaner is turned off by {setting}")]
    Disabled { setting: String },
    #[error(
        "compacting partition {partition} was interrupted: its cleanup.policy changed, its records were deleted, or \
         the broker is stopping"
    )]
    Interrupted { partition: i32 },
    #[error("partition {partition} could not be compacted: {cause}")]
    Failed { partition: i32, cause: StorageError },
}
