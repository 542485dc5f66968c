//! A disk that can only be read, and a clock that never waits. They need neither a shard nor io_uring.

use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use futures::future::{LocalBoxFuture, ready};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::runtime::{Clock, Disk, File, Io, OpenMode, now_ms};

pub struct ReadOnlyDisk;

struct ReadOnlyFile {
    file: fs::File,
    path: PathBuf,
}

fn done<'a, T: 'a>(action: &str, path: &Path, outcome: io::Result<T>) -> Io<'a, T> {
    let named = |error: io::Error| io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()));
    Box::pin(ready(outcome.map_err(named)))
}

fn refused<'a, T: 'a>(path: &Path) -> Io<'a, T> {
    done("change", path, Err(io::ErrorKind::ReadOnlyFilesystem.into()))
}

impl Disk for ReadOnlyDisk {
    fn open<'a>(&'a self, path: &'a Path, mode: OpenMode) -> Io<'a, Rc<dyn File>> {
        if mode != OpenMode::Existing {
            return refused(path);
        }
        let opened = fs::File::open(path).map(|file| {
            // What the disk holds counts, and not what the cache remembers.
            let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
            Rc::new(ReadOnlyFile { file, path: path.to_owned() }) as _
        });
        done("open", path, opened)
    }

    fn open_for_splice<'a>(&'a self, path: &'a Path) -> Io<'a, Option<Arc<OwnedFd>>> {
        done("open", path, Ok(None))
    }

    fn create_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        refused(path)
    }

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        refused(path)
    }

    fn list<'a>(&'a self, path: &'a Path) -> Io<'a, Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        done("list", path, fs::read_dir(path).and_then(|entries| entries.map(name).collect()))
    }

    fn rename<'a>(&'a self, from: &'a Path, _: &'a Path) -> Io<'a, ()> {
        refused(from)
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        refused(path)
    }
}

impl File for ReadOnlyFile {
    fn write_at(&self, _: u64, _: Vec<Bytes>) -> Io<'_, ()> {
        refused(&self.path)
    }

    fn read_at(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        let read = self.file.metadata().and_then(|metadata| {
            let mut bytes = vec![0; metadata.len().saturating_sub(position).min(len as u64) as usize];
            self.file.read_exact_at(&mut bytes, position).map(|()| bytes.into())
        });
        done("read", &self.path, read)
    }

    /// Replay syncs what it is going to rely on. Nothing will rely on this one.
    fn sync(&self) -> Io<'_, ()> {
        done("sync", &self.path, Ok(()))
    }

    fn set_len(&self, _: u64) -> Io<'_, ()> {
        refused(&self.path)
    }

    fn allocate(&self, _: u64) -> Io<'_, ()> {
        refused(&self.path)
    }

    fn size(&self) -> Io<'_, u64> {
        done("measure", &self.path, self.file.metadata().map(|metadata| metadata.len()))
    }
}

pub struct HastyClock;

impl Clock for HastyClock {
    fn now_ms(&self) -> i64 {
        now_ms()
    }

    fn sleep(&self, _: Duration) -> LocalBoxFuture<'static, ()> {
        self.yield_now()
    }

    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(ready(()))
    }
}
