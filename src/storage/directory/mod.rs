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
                let cause = format!(
                    "it was used together with a directory (directory.id={missing}) that is now empty or not in \
                     log.dirs. Mount or list it; or, to give up its partitions' records, delete the `directories` \
                     line from {IDENTITY} in each remaining directory"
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
                 directory. Topics have to be copied from the running Kafka cluster, by a client for now: this \
                 version does not have `corelane import` yet"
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
        "its format version is {0}, and this Corelane reads version {FORMAT_VERSION}; use a newer one. The directory \
         is left as it is"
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
    Ok(Some(Identity {
        cluster_id: required("cluster.id")?,
        node_id: required("node.id")?.parse().map_err(|_| unreadable(&"node.id is not a number"))?,
        directory_id: required("directory.id")?,
        directories: directories.split(',').filter(|id| !id.is_empty()).map(String::from).collect(),
    }))
}

fn write_identity(path: &Path, identity: &Identity) -> io::Result<()> {
    let Identity { cluster_id, node_id, directory_id, directories } = identity;
    let directories = Vec::from_iter(directories.iter().map(String::as_str)).join(",");
    let temporary = path.join(IDENTITY).with_extension("new");
    let mut file = File::create(&temporary)?;
    write!(file, "format.version={FORMAT_VERSION}\ncluster.id={cluster_id}\nnode.id={node_id}\n")?;
    write!(file, "directory.id={directory_id}\ndirectories={directories}\n")?;
    file.sync_all()?;
    fs::rename(temporary, path.join(IDENTITY))?;
    File::open(path)?.sync_all()
}
