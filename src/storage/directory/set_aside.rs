//! Emptying a damaged data directory, without deleting anything.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::clean_stop::MARKER;
use super::{DataDirectories, DirectoryError, IDENTITY, Identity, JOURNALS, LOCK, refuse};
use crate::storage::offline::would_start_afresh;

const STAYING: [&str; 6] = [LOCK, IDENTITY, MARKER, JOURNALS, "__metadata", "lost+found"];

impl DataDirectories {
    /// Moves the partitions and the journal of an adopted directory into a new subdirectory, and returns that.
    ///
    /// The directory gets a new id first, so that nothing in it is trusted after a crash. The journal goes last, so
    /// that the next start finds the damage again, and finishes the move.
    pub fn set_aside(&mut self, path: &Path) -> Result<PathBuf, DirectoryError> {
        let cluster_id = self.cluster_id().expect("the directories are adopted").to_owned();
        self.renew_id(path)?;
        self.adopt(&cluster_id)?;
        let aside = path.join(damaged_name());
        let others: Vec<_> = self.claimed.iter().map(|one| one.path.as_path()).collect();
        move_contents(path, &aside, &others).map(|()| aside).map_err(|error| refuse(path, error))
    }

    /// Call it before `adopt`. A directory that was emptied of all but its id must not pass for the disk that it was.
    pub fn renew_emptied(&mut self, log_dirs: &[PathBuf]) -> Result<(), DirectoryError> {
        for path in log_dirs {
            let was_adopted = self.claimed.iter().any(|one| one.path == *path && one.identity.is_some());
            if was_adopted && would_start_afresh(path) {
                tracing::warn!(
                    "{} has its {IDENTITY}, but no journal and no partition; it counts as a new disk, and any records \
                     that only it held are lost",
                    path.display()
                );
                self.renew_id(path)?;
            }
        }
        Ok(())
    }

    fn renew_id(&mut self, path: &Path) -> Result<(), DirectoryError> {
        // Until the next `adopt` none lists the others, so that none misses the old id.
        for one in &mut self.claimed {
            let Some(identity) = one.identity.clone() else { continue };
            one.identify(Identity { directories: BTreeSet::new(), ..identity })?;
        }
        for one in self.claimed.iter_mut().filter(|one| one.path == path) {
            let Some(identity) = one.identity.clone() else { continue };
            one.identify(Identity { directory_id: Uuid::new_v4().to_string(), ..identity })?;
        }
        Ok(())
    }
}

/// `claimed` may name a directory inside this one, as `metadata.log.dir` can.
fn move_contents(path: &Path, aside: &Path, claimed: &[&Path]) -> io::Result<()> {
    let sync = || [aside, path].into_iter().try_for_each(|directory| File::open(directory)?.sync_all());
    fs::create_dir_all(aside)?;
    for entry in fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()? {
        let name = entry.file_name().to_string_lossy().into_owned();
        // A topic may be called "damaged", but a partition's folder ends in its number.
        let was_set_aside = name.starts_with("damaged-") && name.ends_with('Z');
        if !STAYING.contains(&name.as_str())
            && !was_set_aside
            && !claimed.iter().any(|dir| dir.starts_with(entry.path()))
        {
            fs::rename(entry.path(), aside.join(entry.file_name()))?;
        }
    }
    sync()?;
    if path.join(JOURNALS).try_exists()? {
        fs::rename(path.join(JOURNALS), aside.join(JOURNALS))?;
    }
    sync()
}

/// A name under which to keep what was found damaged just now.
pub fn damaged_name() -> String {
    jiff::Timestamp::now().strftime("damaged-%Y%m%dT%H%M%S%.3fZ").to_string()
}
