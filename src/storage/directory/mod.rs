//! Claiming the data directories: their lock, their format version, and whose they are.

mod clean_stop;
mod inspect;
mod set_aside;

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use uuid::Uuid;

pub use self::inspect::lock_to_read;
pub use self::set_aside::damaged_name;
use super::layout::JOURNALS;
use crate::record::crc32c;

const FORMAT_VERSION: u32 = 1;
const IDENTITY: &str = "corelane.properties";
/// Kafka takes the same name.
const LOCK: &str = ".lock";

#[derive(Debug, thiserror::Error)]
#[error("cannot use the data directory {}: {cause}", path.display())]
pub struct DirectoryError {
    path: PathBuf,
    cause: String,
}

fn refuse(path: &Path, cause: impl ToString) -> DirectoryError {
    DirectoryError { path: path.to_owned(), cause: cause.to_string() }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Identity {
    cluster_id: String,
    node_id: i32,
    directory_id: String,
    /// Every directory of this node, so that one which is not mounted is missed.
    directories: BTreeSet<String>,
}

impl Identity {
    /// Without `directories`, which the operator deletes to give one up.
    fn checked_lines(&self) -> String {
        format!("cluster.id={}\nnode.id={}\ndirectory.id={}\n", self.cluster_id, self.node_id, self.directory_id)
    }

    fn checksum(&self) -> u32 {
        crc32c(self.checked_lines().as_bytes())
    }
}

struct Claimed {
    path: PathBuf,
    identity: Option<Identity>,
    _lock: File,
}

/// Holds the locks until it is dropped.
pub struct DataDirectories {
    node_id: i32,
    claimed: Vec<Claimed>,
}

impl DataDirectories {
    /// Creates and locks the directories. One that is not ours is refused before anything is written.
    pub fn claim(paths: &[PathBuf], node_id: i32) -> Result<Self, DirectoryError> {
        for path in paths {
            refuse_kafkas(path)?;
        }
        let mut claimed: Vec<Claimed> = Vec::new();
        for path in paths {
            let lock = lock(path)?;
            claimed.push(Claimed {
                path: path.clone(),
                identity: parse_identity(path).map_err(|error| refuse(path, error))?,
                _lock: lock,
            });
        }
        let present: BTreeSet<_> = claimed.iter().flat_map(|one| &one.identity).map(|it| &it.directory_id).collect();
        for Claimed { path, identity, .. } in &claimed {
            if let Some(owner) = identity.as_ref().map(|it| it.node_id).filter(|&owner| owner != node_id) {
                let cause = format!(
                    "node.id is {node_id}, but it belongs to node {owner}; set node.id={owner}, or use other log.dirs"
                );
                return Err(refuse(path, cause));
            }
            if let Some(missing) = identity.iter().flat_map(|it| &it.directories).find(|id| !present.contains(id)) {
                let empty = claimed.iter().filter(|one| one.identity.is_none());
                let empty: String = empty.map(|one| format!("; {} is empty", one.path.display())).collect();
                let cause = format!(
                    "its {IDENTITY} lists a directory (directory.id={missing}) that is now empty or not in \
                     log.dirs{empty}. Mount or list it; or, to give up its partitions' records, delete the \
                     `directories` line from {IDENTITY} in each remaining directory"
                );
                return Err(refuse(path, cause));
            }
        }
        Ok(Self { node_id, claimed })
    }

    /// Unless all are new.
    pub fn cluster_id(&self) -> Option<&str> {
        self.claimed.iter().find_map(|one| Some(one.identity.as_ref()?.cluster_id.as_str()))
    }

    /// The ids of those among `paths`, once they are adopted.
    pub fn ids(&self, paths: &[PathBuf]) -> BTreeSet<String> {
        let chosen = self.claimed.iter().filter(|one| paths.contains(&one.path));
        chosen.filter_map(|one| Some(one.identity.as_ref()?.directory_id.clone())).collect()
    }

    /// Ties the directories to the cluster. Without this check, lost metadata would look like deleted topics.
    pub fn adopt(&mut self, cluster_id: &str) -> Result<(), DirectoryError> {
        for Claimed { path, identity, .. } in &self.claimed {
            if let Some(other) = identity.as_ref().filter(|identity| identity.cluster_id != cluster_id) {
                let cause = format!(
                    "it belongs to cluster {}, and the metadata to cluster {cluster_id}; check metadata.log.dir, and \
                     that the first of log.dirs is still the same",
                    other.cluster_id
                );
                return Err(refuse(path, cause));
            }
        }
        let id_of = |one: &Claimed| {
            one.identity.as_ref().map_or_else(|| Uuid::new_v4().to_string(), |it| it.directory_id.clone())
        };
        let ids: Vec<_> = self.claimed.iter().map(id_of).collect();
        let identity = |id: &String, directories| Identity {
            cluster_id: cluster_id.into(),
            node_id: self.node_id,
            directory_id: id.clone(),
            directories,
        };
        // New directories get their id first, so that a crash never leaves one listed that has none.
        for (one, id) in self.claimed.iter_mut().zip(&ids).filter(|(one, _)| one.identity.is_none() && ids.len() > 1) {
            one.identify(identity(id, BTreeSet::new()))?;
        }
        let all = || ids.iter().cloned().collect();
        self.claimed.iter_mut().zip(&ids).try_for_each(|(one, id)| one.identify(identity(id, all())))
    }
}

impl Claimed {
    fn identify(&mut self, identity: Identity) -> Result<(), DirectoryError> {
        if self.identity.as_ref() != Some(&identity) {
            write_identity(&self.path, &identity).map_err(|error| refuse(&self.path, error))?;
            self.identity = Some(identity);
        }
        Ok(())
    }
}

fn refuse_kafkas(path: &Path) -> Result<(), DirectoryError> {
    let signs = ["meta.properties", "__cluster_metadata-0", "recovery-point-offset-checkpoint"];
    match signs.iter().find(|name| path.join(name).exists()) {
        Some(sign) if !path.join(IDENTITY).exists() => Err(refuse(
            path,
            format!(
                "Apache Kafka wrote it (it holds {sign}), and it is left untouched. Set log.dirs to an empty \
                 directory. `corelane import` copies the topics from the running Kafka cluster"
            ),
        )),
        _ => Ok(()),
    }
}

fn lock(path: &Path) -> Result<File, DirectoryError> {
    let open = || {
        let created: Vec<_> = path.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists()).collect();
        fs::create_dir_all(path)?;
        for directory in created {
            File::open(directory.join(".."))?.sync_all()?;
        }
        File::options().create(true).write(true).truncate(false).open(path.join(LOCK))
    };
    let file = open().map_err(|error: io::Error| refuse(path, error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(refuse(path, "another broker is using it, or `corelane log` is, or log.dirs names it twice"))
        }
        Err(TryLockError::Error(error)) => Err(refuse(path, error)),
    }
}

#[derive(Debug, thiserror::Error)]
enum IdentityError {
    #[error("{IDENTITY}: {0}")]
    Unreadable(String),
    #[error(
        "{IDENTITY} says that its format version is {0}, and this Corelane reads version {FORMAT_VERSION}; use a newer \
         one. The directory is left as it is"
    )]
    Newer(u32),
}

fn parse_identity(path: &Path) -> Result<Option<Identity>, IdentityError> {
    let unreadable = |cause: &dyn std::fmt::Display| IdentityError::Unreadable(cause.to_string());
    let bytes = match fs::read(path.join(IDENTITY)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let used = path.join(JOURNALS).exists();
            return if used { Err(unreadable(&"it is missing, yet the directory holds a journal")) } else { Ok(None) };
        }
        read => read.map_err(|error| unreadable(&error))?,
    };
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let fields: HashMap<String, String> = java_properties::read(text).map_err(|error| unreadable(&error))?;
    let field = |name: &str| fields.get(name).map(|value| value.trim().to_owned());
    let required = |name: &str| field(name).ok_or_else(|| unreadable(&format!("{name} is missing")));
    match required("format.version")?.parse() {
        Ok(FORMAT_VERSION) => {}
        Ok(version) if version > FORMAT_VERSION => return Err(IdentityError::Newer(version)),
        _ => return Err(unreadable(&"format.version is not one that any Corelane wrote")),
    }
    let directories = field("directories").unwrap_or_default();
    let identity = Identity {
        cluster_id: required("cluster.id")?,
        node_id: required("node.id")?.parse().map_err(|_| unreadable(&"node.id is not a number"))?,
        directory_id: required("directory.id")?,
        directories: directories.split(',').filter(|id| !id.is_empty()).map(String::from).collect(),
    };
    if field("crc").is_some_and(|crc| crc != identity.checksum().to_string()) {
        return Err(unreadable(&"its checksum is wrong; restore it, or correct it and delete its `crc` line"));
    }
    if !identity.directories.is_empty() && !identity.directories.contains(&identity.directory_id) {
        return Err(unreadable(&"directory.id is not among the directories; restore it, or correct that line"));
    }
    Ok(Some(identity))
}

fn write_identity(path: &Path, identity: &Identity) -> io::Result<()> {
    let directories = Vec::from_iter(identity.directories.iter().map(String::as_str)).join(",");
    let temporary = path.join(IDENTITY).with_extension("new");
    let mut file = File::create(&temporary)?;
    // The checksum comes first, so that a shortened file still has it.
    write!(file, "format.version={FORMAT_VERSION}\ncrc={}\n", identity.checksum())?;
    writeln!(file, "{}directories={directories}", identity.checked_lines())?;
    file.sync_all()?;
    fs::rename(temporary, path.join(IDENTITY))?;
    File::open(path)?.sync_all()
}
