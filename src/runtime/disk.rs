//! The only way that storage reaches a disk, so that tests can cut the power.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;

use super::{AlignedBuf, BLOCK};

pub type Io<'a, T> = LocalBoxFuture<'a, io::Result<T>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    Existing,
    /// Makes the file, or empties the one that is there.
    Create,
}

/// Changes to a directory survive a power cut only after `sync_dir`. Every error names its path.
pub trait Disk {
    fn open<'a>(&'a self, path: &'a Path, mode: OpenMode) -> Io<'a, Rc<dyn File>>;
    /// Opens a file for `splice`, through the page cache. `None` if this disk cannot, or has too many open.
    fn open_for_splice<'a>(&'a self, path: &'a Path) -> Io<'a, Option<Arc<OwnedFd>>>;
    /// Succeeds if the directory is already there.
    fn create_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()>;
    fn sync_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()>;
    fn list<'a>(&'a self, path: &'a Path) -> Io<'a, Vec<String>>;
    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Io<'a, ()>;
    /// Removes a file, or a directory with all in it. Succeeds if there is none.
    fn remove<'a>(&'a self, path: &'a Path) -> Io<'a, ()>;
}

/// Positions, and the address and length of every buffer written, are multiples of [`BLOCK`].
pub trait File {
    fn write_at(&self, position: u64, buffers: Vec<Bytes>) -> Io<'_, ()>;
    /// A write that survives a power cut once it completes. It promises nothing for earlier writes.
    fn write_synced_at(&self, position: u64, buffers: Vec<Bytes>) -> Io<'_, ()> {
        Box::pin(async move {
            self.write_at(position, buffers).await?;
            self.sync().await
        })
    }
    /// Reads `len` bytes, or as many as there are before the end of the file.
    fn read_at(&self, position: u64, len: usize) -> Io<'_, Bytes>;
    /// Makes every write that completed before this call survive a power cut.
    fn sync(&self) -> Io<'_, ()>;
    fn set_len(&self, len: u64) -> Io<'_, ()>;
    /// Takes disk space for the first `len` bytes without writing them, if the file system can.
    fn allocate(&self, len: u64) -> Io<'_, ()>;
    fn size(&self) -> Io<'_, u64>;
}

/// Bytes of a file that go to a socket without passing through user space.
#[derive(Clone, Debug)]
pub struct FileRegion {
    pub file: Arc<OwnedFd>,
    pub position: u64,
    pub len: usize,
}

pub async fn read_file(disk: &dyn Disk, path: &Path) -> io::Result<Bytes> {
    let file = disk.open(path, OpenMode::Existing).await?;
    let size = file.size().await? as usize;
    file.read_at(0, size.next_multiple_of(BLOCK)).await
}

/// Durably gives `path` the contents, padded with zeros to a whole block. A crash leaves the old or the new.
pub async fn replace_file(disk: &dyn Disk, path: &Path, mut contents: AlignedBuf) -> io::Result<()> {
    contents.pad_to_block();
    let temporary = path.with_extension("new");
    let file = disk.open(&temporary, OpenMode::Create).await?;
    if let Err(error) = file.write_at(0, vec![contents.freeze()]).await {
        // Half a file would keep a full disk full.
        disk.remove(&temporary).await?;
        return Err(error);
    }
    file.sync().await?;
    disk.rename(&temporary, path).await?;
    disk.sync_dir(path.parent().unwrap_or(path)).await
}
