use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum StorageError {
    /// Passes once space is freed.
    #[error("the disk is full: {0}")]
    Full(String),
    #[error("{0}")]
    Io(String),
    #[error("{} is damaged at byte {position}: {cause}", file.display())]
    Damaged { file: PathBuf, position: u64, cause: String },
    /// The log is deleted, or is being truncated.
    #[error("the partition's log is closed")]
    Closed,
}

impl StorageError {
    pub fn damaged(file: &Path, position: u64, cause: impl ToString) -> Self {
        Self::Damaged { file: file.to_owned(), position, cause: cause.to_string() }
    }

    /// For a file that must exist.
    pub fn unreadable(file: &Path, error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound {
            Self::damaged(file, 0, "the file is missing")
        } else {
            error.into()
        }
    }
}

impl From<io::Error> for StorageError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full(error.to_string()),
            _ => Self::Io(error.to_string()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error(transparent)]
    Storage(#[from] StorageError),
}
