//! The metadata log on disk: one file, whose first frame is a snapshot, replaced whole to compact it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise, posix_fallocate};

use super::format::{self, BLOCK, Fault, Salt, frame_size};
use super::storage::{LogStorage, StoredFrame, Urgency};
use crate::cluster::error::LogError;

pub const DIRECTORY: &str = "__metadata";
pub const LOG_NAME: &str = "quorum.log";
const DRAFT_NAME: &str = "quorum.log.new";
/// Allocated beyond the end, for the changes that get a broker out of a full disk: 256 of them.
const RESERVE: usize = 256 * BLOCK;
const GROWTH: usize = 64 * BLOCK;
const MIN_BYTES_TO_COMPACT: usize = 512 * BLOCK;

/// What the log asks of its open file, so that a test can make it fail.
pub trait Medium: Send {
    fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn allocate(&self, length: usize) -> io::Result<()>;
}

impl Medium for File {
    fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset as u64)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn allocate(&self, length: usize) -> io::Result<()> {
        Ok(posix_fallocate(self, 0, length as i64)?)
    }
}

/// The metadata directory, locked against other processes.
pub struct Directory {
    path: PathBuf,
    handle: File,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Self, LogError> {
        create_durably(path).map_err(LogError::io("create", path))?;
        let handle = File::open(path).map_err(LogError::io("open", path))?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), handle }),
            Err(TryLockError::WouldBlock) => Err(LogError::Locked { path: path.to_owned() }),
            Err(TryLockError::Error(error)) => Err(LogError::io("lock", path)(error)),
        }
    }

    /// Renames the log, so that the next `LogFile::open` makes a new one. Returns its new path.
    pub fn set_log_aside(&self, suffix: &str) -> Result<PathBuf, LogError> {
        let (log, kept) = (self.path.join(LOG_NAME), self.path.join(format!("{LOG_NAME}.{suffix}")));
        fs::rename(&log, &kept).map_err(LogError::io("rename", &log))?;
        self.sync().map(|()| kept)
    }

    fn sync(&self) -> Result<(), LogError> {
        self.handle.sync_all().map_err(LogError::io("sync", &self.path))
    }

    /// Puts a new log in place of the old, if any. The directory is still to be synced.
    fn install(&self, snapshot: &[u8]) -> Result<Generation, LogError> {
        let draft = self.path.join(DRAFT_NAME);
        let written = Generation::create(&draft, snapshot).and_then(|generation| {
            fs::rename(&draft, self.path.join(LOG_NAME))?;
            Ok(generation)
        });
        written.map_err(|error| {
            let _ = fs::remove_file(&draft);
            LogError::io("write", &draft)(error)
        })
    }
}

fn create_durably(directory: &Path) -> io::Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    let parent = directory.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_durably(parent)?;
    fs::create_dir_all(directory)?;
    File::open(parent)?.sync_all()
}

/// The file between two compactions.
struct Generation {
    medium: Box<dyn Medium>,
    salt: Salt,
    end: usize,
    allocated: usize,
    compact_at: usize,
}

impl Generation {
    fn create(path: &Path, snapshot: &[u8]) -> io::Result<Self> {
        let salt = Salt::random();
        let end = BLOCK + frame_size(snapshot.len());
        let allocated = end + RESERVE + GROWTH;
        // It holds the users' credentials.
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        file.allocate(allocated)?;
        file.write(0, &[salt.header(), salt.frame(BLOCK, snapshot)].concat())?;
        file.sync_all()?;
        Ok(Self { medium: Box::new(file), salt, end, allocated, compact_at: next_compaction(end) })
    }
}

/// Waiting for the log to double keeps the cost of snapshots in proportion to that of the changes.
fn next_compaction(end: usize) -> usize {
    end + end.max(MIN_BYTES_TO_COMPACT)
}

pub struct LogFile {
    directory: Directory,
    path: PathBuf,
    current: Generation,
    /// After a failed write or sync nobody knows what the disk holds, and a second sync would report success.
    failure: Option<String>,
}

impl LogFile {
    /// Opens the log and returns its frames. A new log starts with `first_snapshot`.
    pub fn open(directory: Directory, first_snapshot: Vec<u8>) -> Result<(Self, Vec<StoredFrame>), LogError> {
        let path = directory.path.join(LOG_NAME);
        let _ = fs::remove_file(directory.path.join(DRAFT_NAME));
        let (current, frames) = match File::options().read(true).write(true).open(&path) {
            Ok(file) => recover(file, &path)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                tracing::info!("there is no {}, so this controller starts without metadata", path.display());
                (directory.install(&first_snapshot)?, vec![StoredFrame { offset: BLOCK, payload: first_snapshot }])
            }
            Err(error) => return Err(LogError::io("open", &path)(error)),
        };
        // Also for an old log: the process that renamed it may have died before this step.
        directory.sync()?;
        Ok((Self { directory, path, current, failure: None }, frames))
    }

    fn check_usable(&self) -> Result<(), LogError> {
        self.failure.clone().map_or(Ok(()), |cause| Err(LogError::Failed { cause }))
    }

    fn remember_failure(&mut self, result: Result<(), LogError>) -> Result<(), LogError> {
        result.inspect_err(|error| self.failure = Some(error.to_string()))
    }

    #[cfg(test)]
    pub fn replace_medium(&mut self, medium: impl Medium + 'static) {
        self.current.medium = Box::new(medium);
    }
}

impl LogStorage for LogFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn reserve(&mut self, payload_len: usize, urgency: Urgency) -> Result<(), LogError> {
        self.check_usable()?;
        let current = &mut self.current;
        let needed = current.end + frame_size(payload_len) + frame_size(0);
        if needed + RESERVE <= current.allocated {
            return Ok(());
        }
        let wanted = needed + RESERVE + GROWTH;
        match current.medium.allocate(wanted) {
            Ok(()) => {
                current.allocated = wanted;
                let synced = current.medium.sync().map_err(LogError::io("sync", &self.path));
                self.remember_failure(synced)
            }
            Err(_) if urgency == Urgency::Essential && needed <= current.allocated => Ok(()),
            Err(error) => Err(LogError::io("extend", &self.path)(error)),
        }
    }

    fn append(&mut self, payload: &[u8]) -> Result<(), LogError> {
        self.check_usable()?;
        let Generation { medium, salt, end, .. } = &mut self.current;
        let frame = salt.frame(*end, payload);
        let written = medium.write(*end, &frame).map_err(LogError::io("write", &self.path)).and_then(|()| {
            medium.sync().map_err(LogError::io("sync", &self.path))?;
            *end += frame.len();
            medium.write(*end, &salt.mark(*end)).map_err(LogError::io("write", &self.path))
        });
        self.remember_failure(written)
    }

    fn wants_compaction(&self) -> bool {
        self.failure.is_none() && self.current.end >= self.current.compact_at
    }

    fn replace(&mut self, snapshot: &[u8]) -> Result<(), LogError> {
        self.check_usable()?;
        self.current.compact_at = self.current.end + GROWTH;
        self.current = self.directory.install(snapshot)?;
        let synced = self.directory.sync();
        self.remember_failure(synced)
    }
}

fn recover(mut file: File, path: &Path) -> Result<(Generation, Vec<StoredFrame>), LogError> {
    // Read what the disk holds, not the cache: that may keep a frame whose sync failed or never ran.
    file.sync().map_err(LogError::io("sync", path))?;
    let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(LogError::io("read", path))?;
    let contents = format::parse(&bytes).map_err(|fault| match fault {
        Fault::Damaged { offset } => LogError::Damaged { path: path.to_owned(), offset },
        Fault::Version(version) => LogError::Version { path: path.to_owned(), version },
    })?;
    if contents.torn {
        tracing::warn!("dropping an unfinished write at offset {} of {}", contents.end, path.display());
    }
    let generation = Generation {
        medium: Box::new(file),
        salt: contents.salt,
        end: contents.end,
        allocated: bytes.len(),
        compact_at: next_compaction(contents.frames[0].end),
    };
    let frames = contents.frames.into_iter();
    let frames = frames.map(|at| StoredFrame { offset: at.start / BLOCK * BLOCK, payload: bytes[at].to_vec() });
    Ok((generation, frames.collect()))
}
