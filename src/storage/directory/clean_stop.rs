//! The empty file that says that the last life ended with everything synced.

use std::fs::{self, File};
use std::io::ErrorKind;

use super::{Claimed, DataDirectories, DirectoryError, refuse};

pub(super) const MARKER: &str = "clean-stop";

impl DataDirectories {
    pub fn stopped_cleanly(&self) -> bool {
        self.claimed.iter().all(|one| one.path.join(MARKER).exists())
    }

    /// Call it before the first record is written.
    pub fn forget_clean_stop(&self) -> Result<(), DirectoryError> {
        for Claimed { path, .. } in &self.claimed {
            match fs::remove_file(path.join(MARKER)).and_then(|()| File::open(path)?.sync_all()) {
                Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    tracing::warn!("cannot remove {}: {error}", path.join(MARKER).display());
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(refuse(path, error)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Without the marker the next start is only more careful, so it is neither synced nor insisted on.
    pub fn note_clean_stop(&self) {
        for marker in self.claimed.iter().map(|one| one.path.join(MARKER)) {
            if let Err(error) = File::create(&marker) {
                tracing::warn!("cannot write {}: {error}", marker.display());
            }
        }
    }
}
