//! Why the metadata log cannot be used, and why an operation was refused.

use std::io;
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path} is locked by another process; stop that broker, or give this one its own log.dirs")]
    Locked { path: PathBuf },
    #[error("{path} is damaged at offset {offset}, in data that had been synced; restore the file from a backup")]
    Damaged { path: PathBuf, offset: usize },
    #[error("{path} has format version {version}, which this release cannot read; use the release that wrote it")]
    Version { path: PathBuf, version: u32 },
    #[error("{path}: {place} is intact, but this release cannot read it; use the release that wrote it")]
    Unreadable { path: PathBuf, place: String },
    #[error(
        "node.id is {configured}, but {path} belongs to node {stored}; set node.id={stored}, or use other log.dirs"
    )]
    NodeId { path: PathBuf, stored: i32, configured: i32 },
    #[error("metadata cannot change until the broker is restarted, because of an earlier failure: {cause}")]
    Failed { cause: String },
    #[error("the metadata quorum failed: {0}")]
    Raft(#[from] raft::Error),
}

impl LogError {
    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}

/// What a client is told when an operation is not carried out.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub error: ResponseError,
    pub message: String,
}

impl Refusal {
    /// Messages quote the client's text, and older responses cannot carry a string of 32 KiB.
    const MAX_MESSAGE_BYTES: usize = 1024;

    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > Self::MAX_MESSAGE_BYTES {
            let end = (0..=Self::MAX_MESSAGE_BYTES).rfind(|&end| message.is_char_boundary(end)).unwrap_or(0);
            message = format!("{}...", &message[..end]);
        }
        Self { error, message }
    }
}

impl From<LogError> for Refusal {
    fn from(error: LogError) -> Self {
        Self::new(ResponseError::KafkaStorageError, error.to_string())
    }
}
