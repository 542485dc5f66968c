//! Checking the metadata log of a stopped node, without changing it.

use std::path::{Path, PathBuf};

use super::file::{DIRECTORY, LOG_NAME};
use super::format::{self, BLOCK, Fault};
use super::store::Store;

/// Fails with the file, the byte and the cause, if the data directory has a log that a start could not use.
pub fn check_metadata_log(data_dir: &Path) -> Result<(), (PathBuf, usize, String)> {
    let directory = data_dir.join(DIRECTORY);
    if !directory.exists() {
        return Ok(());
    }
    let path = directory.join(LOG_NAME);
    let outcome = std::fs::read(&path).map_err(|error| (0, error.to_string())).and_then(|bytes| check(&bytes));
    outcome.map_err(|(byte, cause)| (path, byte, cause))
}

fn check(bytes: &[u8]) -> Result<(), (usize, String)> {
    let contents = format::parse(bytes).map_err(|fault| match fault {
        Fault::Damaged { offset } => (offset, "synced data is cut short or has a wrong checksum".into()),
        Fault::Version(version) => (0, format!("it has format version {version}, which this release cannot read")),
    })?;
    let mut store = Store::default();
    contents.frames.into_iter().try_for_each(|at| {
        let applied = postcard::from_bytes(&bytes[at.clone()]).ok().and_then(|frame| store.apply(frame));
        applied.ok_or_else(|| (at.start / BLOCK * BLOCK, "the frame is intact, but this release cannot read it".into()))
    })?;
    // The start that found none has made an empty one.
    store.founding.map(drop).ok_or_else(|| (0, "it holds no metadata: the file was lost, and made anew".into()))
}
