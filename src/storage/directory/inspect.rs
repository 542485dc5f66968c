//! Claiming a data directory only to read it.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::Path;

use super::{DirectoryError, IDENTITY, IdentityError, JOURNALS, LOCK, parse_identity, refuse};
use crate::storage::StorageError;

/// Returns a shared lock, unless this is a copy without the lock's file, and what is wrong with the identity.
pub fn lock_to_read(path: &Path) -> Result<(Option<File>, Option<StorageError>), DirectoryError> {
    path.read_dir().map_err(|error| refuse(path, error))?;
    if !path.join(IDENTITY).exists() && !path.join(JOURNALS).exists() {
        return Err(refuse(path, format!("it holds no {IDENTITY}; name one of a broker's log.dirs")));
    }
    let lock = match File::open(path.join(LOCK)) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        opened => Some(opened.map_err(|error| refuse(path, format!("{LOCK}: {error}")))?),
    };
    match lock.as_ref().map_or(Ok(()), File::try_lock_shared) {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            return Err(refuse(path, "a broker is using it; stop the broker, or read a snapshot of the file system"));
        }
        Err(TryLockError::Error(error)) => return Err(refuse(path, error)),
    }
    let cause = match parse_identity(path) {
        Ok(_) => None,
        Err(IdentityError::Unreadable(cause)) => Some(cause),
        Err(newer) => return Err(refuse(path, newer)),
    };
    Ok((lock, cause.map(|cause| StorageError::damaged(&path.join(IDENTITY), 0, cause))))
}
