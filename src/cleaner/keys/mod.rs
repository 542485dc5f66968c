//! The index that finds a key's latest record. It is derived data, made from the log when someone first asks.
//!
//! Each segment has an index of its own: sorted layers of hashes, in memory or in files. The cleaner shard merges a
//! sealed segment's into one file beside it; the owner keeps the rest. `docs/storage.md` gives the format.

mod cache;
mod entry;
mod filter;
mod indexes;
mod layers;
mod log_index;
mod merge;
mod record;
mod run;
mod scan;
mod seal;
#[cfg(test)]
mod tests;
mod workspace;
mod writer;

use std::io;

use bytes::Bytes;

pub use indexes::KeyIndexes;
pub use run::check_key_file;
pub use seal::SealJob;
pub use workspace::{KeyLimits, Workspace, remove_scratch};

use crate::record::BatchError;
use crate::storage::{ReadError, StorageError};

/// A key's latest record in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Latest {
    pub offset: i64,
    pub timestamp: i64,
    /// `None` for a tombstone.
    pub value: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum KeyError {
    #[error("the partition's segments keep changing; try again")]
    Changed,
    #[error("the topic was deleted, or is no longer compacted")]
    Closed,
    /// Making the index afresh cures this.
    #[error("{0}")]
    BadIndex(String),
    #[error("{0}")]
    Failed(String),
}

impl From<io::Error> for KeyError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<BatchError> for KeyError {
    fn from(error: BatchError) -> Self {
        Self::Failed(format!("the log is damaged: {error}"))
    }
}

impl From<ReadError> for KeyError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::OutOfRange | ReadError::Storage(StorageError::Closed) => Self::Changed,
            ReadError::Storage(error) => Self::Failed(error.to_string()),
        }
    }
}
