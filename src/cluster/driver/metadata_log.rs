//! Opening a controller's log, and giving up one that is damaged where other controllers have the same.

use super::random_seed;
use crate::cluster::error::LogError;
use crate::cluster::quorum::{DIRECTORY, Directory, LogFile, StoredLog, blank_frame};
use crate::config::BrokerConfig;
use crate::storage::damaged_name;

pub fn open(config: &BrokerConfig) -> Result<StoredLog, LogError> {
    let path = config.metadata_log_dir.join(DIRECTORY);
    let open = || {
        let blank = blank_frame(config.node_id, &mut fastrand::Rng::with_seed(random_seed()));
        let (file, frames) = LogFile::open(Directory::lock(&path)?, blank)?;
        Ok(StoredLog { storage: Box::new(file), frames })
    };
    match open() {
        // Of two voters, the other could never commit this one's replacement.
        Err(LogError::Damaged { path: log, offset }) if config.quorum.controllers.len() > 2 => {
            let kept = Directory::lock(&path)?.set_log_aside(&damaged_name())?;
            tracing::error!(
                "{} is damaged at offset {offset}, and is kept as {}; this controller rejoins as a new voter, for \
                 which a majority of the quorum must be running without it",
                log.display(),
                kept.display()
            );
            open()
        }
        opened => opened,
    }
}
