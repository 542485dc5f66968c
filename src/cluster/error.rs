//! Why the metadata log cannot be used, why a node must stop, and why an operation was refused.

use std::io;
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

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

/// Why a node cannot go on as a member of its cluster.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(
        "this node's data belongs to cluster {own}, and the controllers to cluster {other}; check \
         controller.quorum.voters and log.dirs. The data is left untouched"
    )]
    Foreign { own: String, other: String },
    #[error(
        "this node's data belongs to cluster {0}, whose metadata is neither here nor on another controller; check \
         controller.quorum.voters, metadata.log.dir, and that the first of log.dirs is still the same"
    )]
    MetadataMissing(String),
    #[error(
        "the metadata is that of a quorum of the nodes {0:?}, but this node is set up as the only controller; name \
         them all in controller.quorum.voters"
    )]
    NotLone(Vec<i32>),
    #[error("none of controller.quorum.bootstrap.servers is this controller; it must name every controller")]
    NotListed,
    #[error("node.id {0} is in use by another running process; stop that one, or give this one another node.id")]
    IdInUse(i32),
    #[error("another process has registered as broker {0} while this one was silent, so node.id {0} is in use")]
    Replaced(i32),
    #[error("broker {0} has been unregistered; start it again if it is to rejoin the cluster")]
    Unregistered(i32),
    #[error(
        "{} lacks entries that this controller has acknowledged, as an old copy would; delete it, and the \
         controller rejoins as a new voter", .0.display()
    )]
    LogRolledBack(PathBuf),
}

/// What a client is told when an operation is not carried out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    #[serde(with = "error_code")]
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

mod error_code {
    use super::{Deserialize, ResponseError};

    pub fn serialize<S: serde::Serializer>(error: &ResponseError, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i16(error.code())
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ResponseError, D::Error> {
        Ok(ResponseError::try_from_code(i16::deserialize(deserializer)?).unwrap_or(ResponseError::UnknownServerError))
    }
}
