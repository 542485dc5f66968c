//! The real disk: direct I/O through the shard's ring, and directory work on a helper thread.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Once};
use std::{fs, io};

use bytes::{Buf, Bytes};
use io_uring::{opcode, types};
use nix::fcntl::{FallocateFlags, fallocate};

use super::{AlignedBuf, Disk, File, Helper, Io, OpenMode, ring};

const MAX_IOVECS: usize = 1024;
/// Below the kernel's limit for one call.
const MAX_READ: usize = 1 << 30;

pub struct UringDisk {
    helper: Helper,
    remover: Helper,
    max_spliced: usize,
    spliced: RefCell<Vec<std::sync::Weak<OwnedFd>>>,
}

impl UringDisk {
    /// At most `max_spliced` files are open for splicing at a time.
    pub fn new(helper: Helper, max_spliced: usize) -> Self {
        Self { remover: helper.clone(), helper, max_spliced, spliced: RefCell::default() }
    }

    /// Removes and closes files on `remover`. Freeing a large file's blocks would otherwise hold up every open.
    pub fn removing_on(self, remover: Helper) -> Self {
        Self { remover, ..self }
    }

    fn off_shard<T: Send + 'static>(
        &self,
        action: &'static str,
        path: &Path,
        job: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Io<'_, T> {
        let path = path.to_owned();
        Box::pin(self.helper.run(move || job(&path).map_err(|error| named(action, &path, &error))))
    }
}

fn named(action: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}

fn open_direct(path: &Path, mode: OpenMode) -> io::Result<fs::File> {
    let create = mode == OpenMode::Create;
    let mut options = fs::File::options();
    options.read(true).write(true).create(create).truncate(create);
    match options.clone().custom_flags(libc::O_DIRECT).open(path) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "the file system of {} has no O_DIRECT: writes go through the page cache, as safely but more slowly",
                    path.display()
                );
            });
            options.open(path)
        }
        result => result,
    }
}

fn tolerate(kind: io::ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

impl Disk for UringDisk {
    fn open<'a>(&'a self, path: &'a Path, mode: OpenMode) -> Io<'a, Rc<dyn File>> {
        Box::pin(async move {
            let file = Arc::new(self.off_shard("open", path, move |path| open_direct(path, mode)).await?);
            Ok(Rc::new(UringFile {
                file: Some(file),
                path: path.to_owned(),
                helper: self.helper.clone(),
                remover: self.remover.clone(),
            }) as _)
        })
    }

    fn open_for_splice<'a>(&'a self, path: &'a Path) -> Io<'a, Option<Arc<OwnedFd>>> {
        Box::pin(async move {
            self.spliced.borrow_mut().retain(|file| file.strong_count() > 0);
            if self.spliced.borrow().len() >= self.max_spliced {
                return Ok(None);
            }
            let file = Arc::new(OwnedFd::from(self.off_shard("open", path, |path| fs::File::open(path)).await?));
            self.spliced.borrow_mut().push(Arc::downgrade(&file));
            Ok(Some(file))
        })
    }

    fn create_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        self.off_shard("create", path, |path| tolerate(io::ErrorKind::AlreadyExists, fs::create_dir(path)))
    }

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        self.off_shard("sync", path, |path| fs::File::open(path)?.sync_all())
    }

    fn list<'a>(&'a self, path: &'a Path) -> Io<'a, Vec<String>> {
        self.off_shard("list", path, |path| {
            fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        })
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Io<'a, ()> {
        let to = to.to_owned();
        self.off_shard("rename", from, move |from| fs::rename(from, to))
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        let path = path.to_owned();
        Box::pin(self.remover.run(move || {
            let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            tolerate(io::ErrorKind::NotFound, removed).map_err(|error| named("remove", &path, &error))
        }))
    }
}

struct UringFile {
    /// Absent only while dropping.
    file: Option<Arc<fs::File>>,
    path: PathBuf,
    helper: Helper,
    remover: Helper,
}

impl UringFile {
    fn handle(&self) -> (types::Fd, Arc<fs::File>) {
        let file = self.file.clone().expect("the file is open");
        (types::Fd(file.as_raw_fd()), file)
    }

    fn off_shard<T: Send + 'static>(
        &self,
        action: &'static str,
        job: impl FnOnce(&fs::File) -> io::Result<T> + Send + 'static,
    ) -> Io<'_, T> {
        let (_, file) = self.handle();
        Box::pin(async move { self.helper.run(move || job(&file)).await.map_err(|e| named(action, &self.path, &e)) })
    }

    async fn write_all(&self, mut position: u64, mut buffers: Vec<Bytes>, flags: i32) -> io::Result<()> {
        buffers.retain(|buffer| !buffer.is_empty());
        while !buffers.is_empty() {
            let (fd, file) = self.handle();
            let vector = |buffer: &Bytes| libc::iovec { iov_base: buffer.as_ptr() as *mut _, iov_len: buffer.len() };
            let vectors: Vec<_> = buffers.iter().take(MAX_IOVECS).map(vector).collect();
            let entry = opcode::Writev::new(fd, vectors.as_ptr(), vectors.len() as u32)
                .offset(position)
                .rw_flags(flags)
                .build();
            // SAFETY: the resources own the descriptor, the vectors and the buffers, all on the heap.
            let (result, (_, _, returned)) = unsafe { ring::run(entry, (file, vectors, buffers)) }.await;
            buffers = returned;
            let mut written = match result? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => written,
            };
            position += written as u64;
            buffers.retain_mut(|buffer| {
                let taken = written.min(buffer.len());
                buffer.advance(taken);
                written -= taken;
                !buffer.is_empty()
            });
        }
        Ok(())
    }

    async fn read(&self, position: u64, len: usize) -> io::Result<Bytes> {
        let mut buffer = AlignedBuf::with_capacity(len);
        while buffer.len() < len {
            let (fd, file) = self.handle();
            let (filled, wanted) = (buffer.len(), (len - buffer.len()).min(MAX_READ));
            let target = buffer.as_mut_ptr().wrapping_add(filled);
            let entry = opcode::Read::new(fd, target, wanted as u32).offset(position + filled as u64).build();
            // SAFETY: the resources own the descriptor and the buffer, which has room for `len` bytes.
            let (result, (_, returned)) = unsafe { ring::run(entry, (file, buffer)) }.await;
            buffer = returned;
            let read = result?;
            // SAFETY: the kernel has written that many more bytes.
            unsafe { buffer.set_len(filled + read) };
            if read == 0 || !read.is_multiple_of(super::BLOCK) {
                break;
            }
        }
        Ok(buffer.freeze())
    }
}

impl File for UringFile {
    fn write_at(&self, position: u64, buffers: Vec<Bytes>) -> Io<'_, ()> {
        Box::pin(async move { self.write_all(position, buffers, 0).await.map_err(|e| named("write", &self.path, &e)) })
    }

    fn write_synced_at(&self, position: u64, buffers: Vec<Bytes>) -> Io<'_, ()> {
        Box::pin(async move {
            self.write_all(position, buffers, libc::RWF_DSYNC)
                .await
                .map_err(|e| named("write and sync", &self.path, &e))
        })
    }

    fn read_at(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        Box::pin(async move { self.read(position, len).await.map_err(|error| named("read", &self.path, &error)) })
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(async move {
            let (fd, file) = self.handle();
            let entry = opcode::Fsync::new(fd).flags(types::FsyncFlags::DATASYNC).build();
            // SAFETY: the resources own the descriptor.
            let (result, _) = unsafe { ring::run(entry, file) }.await;
            result.map(drop).map_err(|error| named("sync", &self.path, &error))
        })
    }

    fn set_len(&self, len: u64) -> Io<'_, ()> {
        self.off_shard("resize", move |file| file.set_len(len))
    }

    fn allocate(&self, len: u64) -> Io<'_, ()> {
        self.off_shard("allocate", move |file| match fallocate(file, FallocateFlags::empty(), 0, len as i64) {
            Err(nix::Error::EOPNOTSUPP) => Ok(()),
            result => Ok(result?),
        })
    }

    fn size(&self) -> Io<'_, u64> {
        self.off_shard("measure", |file| Ok(file.metadata()?.len()))
    }
}

impl Drop for UringFile {
    fn drop(&mut self) {
        // The last close of a deleted file frees its blocks, which can take long.
        let file = self.file.take();
        self.remover.post(move || drop(file));
    }
}
