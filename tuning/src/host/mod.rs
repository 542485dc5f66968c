//! Reads the facts of a host: the live one, or a copy of its `proc`, `sys` and `etc`.

pub(crate) mod cgroup;
pub(crate) mod mounts;
pub(crate) mod probes;
pub(crate) mod process;

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use crate::text::{is_name, printable};

/// The mount table of a host with thousands of containers is the largest file read.
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_SYMLINKS: usize = 40;
/// A name that no file can have: a loop of links must not be left for the live kernel to follow.
const NOWHERE: &str = "/\0";

/// The machine to inspect.
#[derive(Clone, Debug)]
pub struct Host {
    root: Option<PathBuf>,
}

/// Why a fact could not be learned: the path and the reason.
#[derive(Clone, Debug)]
pub struct Unknown {
    reason: String,
    absent: bool,
}

pub(crate) type Fact<T> = Result<T, Unknown>;

impl Unknown {
    pub(crate) fn new(path: impl AsRef<Path>, reason: impl fmt::Display) -> Self {
        Self { reason: printable(&format!("{}: {reason}", path.as_ref().display())), absent: false }
    }

    pub(crate) fn io(path: impl AsRef<Path>, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self { absent: true, ..Self::new(path, "does not exist") },
            _ => Self::new(path, error),
        }
    }

    pub(crate) fn unexpected(path: impl AsRef<Path>, expected: &str, text: &str) -> Self {
        let start: String = text.trim().chars().take(40).collect();
        Self::new(path, format_args!("expected {expected}, found {start:?}"))
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

impl std::error::Error for Unknown {}

/// For a file whose absence is itself a fact. Any other trouble stays unknown.
pub(crate) fn optional<T>(fact: Fact<T>) -> Fact<Option<T>> {
    match fact {
        Err(unknown) if unknown.absent => Ok(None),
        other => other.map(Some),
    }
}

impl Host {
    /// The machine that this process runs on, with this process's limits.
    pub fn live() -> Self {
        Self { root: None }
    }

    /// Another machine's files, copied under `root`. Nothing outside `root` is read.
    pub fn snapshot(root: &Path) -> Result<Self, Unknown> {
        fs::read_dir(root).map_err(|error| Unknown::io(root, &error))?;
        if !root.join("proc").is_dir() {
            return Err(Unknown::new(root, "has no proc directory, so it is not a snapshot of a host"));
        }
        Ok(Self { root: Some(root.to_owned()) })
    }

    pub(crate) fn is_live(&self) -> bool {
        self.root.is_none()
    }

    /// A snapshot does not record it, so it is taken to have the smallest in use.
    pub(crate) fn page_bytes(&self) -> u64 {
        let live = self.is_live().then(|| nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok().flatten());
        live.flatten().and_then(|bytes| u64::try_from(bytes).ok()).unwrap_or(4096)
    }

    /// Follows symbolic links as the inspected host would, so that none leads out of a snapshot.
    pub(crate) fn resolve(&self, path: &Path) -> PathBuf {
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        let mut resolved = PathBuf::new();
        let mut ahead = steps_last_first(path);
        let mut links = 0;
        while let Some(step) = ahead.pop() {
            if step == ".." {
                resolved.pop();
                continue;
            }
            resolved.push(step);
            let Ok(target) = fs::read_link(root.join(&resolved)) else { continue };
            links += 1;
            if links > MAX_SYMLINKS {
                return PathBuf::from(NOWHERE);
            }
            resolved.pop();
            if target.is_absolute() {
                resolved.clear();
            }
            ahead.extend(steps_last_first(&target));
        }
        Path::new("/").join(resolved)
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        let Some(root) = &self.root else { return Ok(path.to_owned()) };
        match self.resolve(path) {
            resolved if resolved == Path::new(NOWHERE) => Err(io::Error::from_raw_os_error(libc::ELOOP)),
            resolved => Ok(root.join(resolved.components().skip(1).collect::<PathBuf>())),
        }
    }

    pub(crate) fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.locate(path.as_ref()).is_ok_and(|file| file.exists())
    }

    /// The names in a directory, sorted.
    pub(crate) fn list(&self, path: impl AsRef<Path>) -> Fact<Vec<OsString>> {
        let entries = self.locate(path.as_ref()).and_then(fs::read_dir).map_err(|error| Unknown::io(&path, &error))?;
        let mut names: Vec<OsString> = entries.flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        Ok(names)
    }

    pub(crate) fn bytes(&self, path: impl AsRef<Path>) -> Fact<Vec<u8>> {
        let read = |file: PathBuf| {
            // Opening a FIFO would wait for ever.
            if !fs::metadata(&file)?.is_file() {
                return Err(io::Error::other("is not a regular file"));
            }
            let mut bytes = Vec::with_capacity(4096);
            File::open(file)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        self.locate(path.as_ref()).and_then(read).map_err(|error| Unknown::io(path, &error))
    }

    pub(crate) fn text(&self, path: impl AsRef<Path>) -> Fact<String> {
        Ok(String::from_utf8_lossy(&self.bytes(path)?).into_owned())
    }

    /// Reads a file and makes sense of it. `expected` says what it should have held.
    pub(crate) fn parse<T>(
        &self,
        path: impl AsRef<Path>,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Fact<T> {
        let text = self.text(&path)?;
        parse(text.trim()).ok_or_else(|| Unknown::unexpected(path, expected, &text))
    }

    pub(crate) fn word(&self, path: impl AsRef<Path>) -> Fact<String> {
        self.parse(path, "a name", |text| is_name(text).then(|| text.to_owned()))
    }

    pub(crate) fn number(&self, path: impl AsRef<Path>) -> Fact<u64> {
        self.parse(path, "a number", |text| text.parse().ok())
    }

    /// A line of `/proc/meminfo`, in bytes.
    pub(crate) fn meminfo(&self, name: &str) -> Fact<u64> {
        self.parse("/proc/meminfo", name, |text| {
            crate::text::field(text, name)?.strip_suffix("kB")?.trim().parse::<u64>().ok()?.checked_mul(1024)
        })
    }

    /// The ids of the NUMA nodes.
    pub(crate) fn numa_nodes(&self) -> Fact<Vec<usize>> {
        let names = self.list("/sys/devices/system/node")?;
        Ok(names.iter().filter_map(|name| name.to_str()?.strip_prefix("node")?.parse().ok()).collect())
    }
}

fn steps_last_first(path: &Path) -> Vec<OsString> {
    let steps = path.components().filter(|step| matches!(step, Component::Normal(_) | Component::ParentDir));
    steps.rev().map(|step| step.as_os_str().to_owned()).collect()
}

pub(crate) fn sysctl_path(key: &str) -> String {
    format!("/proc/sys/{}", key.replace('.', "/"))
}
