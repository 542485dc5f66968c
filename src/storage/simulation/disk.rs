//! A disk that keeps no more than POSIX promises.
//!
//! Operations take random times, so they finish out of order. After a power cut, each block written since its
//! file's last sync holds any of its versions, or a mixture, or garbage; a file has any size that it had since; and
//! each change to a directory since its last sync has happened or not.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Simulation;
use crate::runtime::{BLOCK, Clock, Disk, File, Io, OpenMode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    PowerCut,
    /// `kill -9`: completed writes stay, though they are no more durable than before.
    Kill,
}

#[derive(Clone, Default)]
struct Contents {
    blocks: BTreeMap<u64, Bytes>,
    len: u64,
}

#[derive(Clone)]
enum Edit {
    Block(u64, Bytes),
    Resize(u64),
}

impl Contents {
    fn apply(&mut self, edit: &Edit) {
        match *edit {
            Edit::Block(at, ref bytes) => {
                self.blocks.insert(at, bytes.clone());
                self.len = self.len.max(at + BLOCK as u64);
            }
            Edit::Resize(len) => {
                self.blocks.split_off(&len);
                if let Some((&at, block)) =
                    self.blocks.iter_mut().next_back().filter(|(at, _)| **at + BLOCK as u64 > len)
                {
                    let mut kept = block[..(len - at) as usize].to_vec();
                    kept.resize(BLOCK, 0);
                    *block = kept.into();
                }
                self.len = len;
            }
        }
    }

    fn read(&self, position: u64, len: usize) -> Vec<u8> {
        let end = self.len.min(position + len as u64).max(position);
        let mut bytes = vec![0; (end - position) as usize];
        for (at, block) in self.blocks.range(position..end) {
            let target = &mut bytes[(at - position) as usize..];
            let count = target.len().min(BLOCK);
            target[..count].copy_from_slice(&block[..count]);
        }
        bytes
    }
}

#[derive(Default)]
struct Inode {
    durable: Contents,
    visible: Contents,
    /// Completed since the last sync, each with its number.
    unsynced: Vec<(u64, Edit)>,
    in_flight: BTreeMap<u64, Vec<Edit>>,
}

#[derive(Clone)]
enum Node {
    File(Rc<RefCell<Inode>>),
    Directory(Rc<RefCell<Directory>>),
}

/// Names that change together, as in a rename.
type Relink = Vec<(String, Option<Node>)>;

#[derive(Default)]
struct Directory {
    durable: BTreeMap<String, Node>,
    visible: BTreeMap<String, Node>,
    unsynced: Vec<Relink>,
}

fn relink(names: &mut BTreeMap<String, Node>, change: &Relink) {
    for (name, node) in change {
        match node {
            Some(node) => names.insert(name.clone(), node.clone()),
            None => names.remove(name),
        };
    }
}

impl Directory {
    fn change(&mut self, change: Relink) {
        relink(&mut self.visible, &change);
        self.unsynced.push(change);
    }
}

/// Clones share everything. The root, `/`, exists.
#[derive(Clone)]
pub struct SimDisk(Rc<Inner>);

struct Inner {
    simulation: Simulation,
    root: Rc<RefCell<Directory>>,
    /// Counts the operations that change anything.
    changes: Cell<u64>,
    halt_at: Cell<Option<u64>>,
    events: Cell<u64>,
    capacity: Cell<Option<u64>>,
    failing_syncs: Cell<bool>,
    failing_writes: Cell<bool>,
    /// How many writes and syncs succeed before one fails, and which file or directory that was.
    failing_after: Cell<Option<u64>>,
    failed: RefCell<Option<PathBuf>>,
    bad_sector: RefCell<Option<(Rc<RefCell<Inode>>, u64)>>,
    failing_reads: Cell<u64>,
    syncs: Cell<u64>,
    bytes_written: Cell<u64>,
    bytes_read: Cell<u64>,
    reading: Cell<u64>,
    most_reading: Cell<u64>,
}

fn failure(kind: ErrorKind, path: &Path) -> io::Error {
    io::Error::new(kind, format!("{}: {kind}", path.display()))
}

fn bump(counter: &Cell<u64>, by: u64) -> u64 {
    counter.replace(counter.get() + by)
}

impl SimDisk {
    pub fn new(simulation: &Simulation) -> Self {
        Self(Rc::new(Inner {
            simulation: simulation.clone(),
            root: Rc::default(),
            changes: Cell::new(0),
            halt_at: Cell::new(None),
            events: Cell::new(0),
            capacity: Cell::new(None),
            failing_syncs: Cell::new(false),
            failing_writes: Cell::new(false),
            failing_after: Cell::new(None),
            failed: RefCell::new(None),
            bad_sector: RefCell::new(None),
            failing_reads: Cell::new(0),
            syncs: Cell::new(0),
            bytes_written: Cell::new(0),
            bytes_read: Cell::new(0),
            reading: Cell::new(0),
            most_reading: Cell::new(0),
        }))
    }

    pub fn changes(&self) -> u64 {
        self.0.changes.get()
    }

    pub fn syncs(&self) -> u64 {
        self.0.syncs.get()
    }

    pub fn bytes_written(&self) -> u64 {
        self.0.bytes_written.get()
    }

    /// Since the last call.
    pub fn most_reads_at_once(&self) -> u64 {
        self.0.most_reading.take()
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.bytes_read.get()
    }

    /// Halts the simulation while the change after the next `count` is under way.
    pub fn halt_after(&self, count: Option<u64>) {
        self.0.halt_at.set(count.map(|count| self.changes() + count));
    }

    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.capacity.set(bytes);
    }

    pub fn fail_syncs(&self, failing: bool) {
        self.0.failing_syncs.set(failing);
    }

    pub fn fail_writes(&self, failing: bool) {
        self.0.failing_writes.set(failing);
    }

    /// The next `count` reads fail.
    pub fn fail_reads(&self, count: u64) {
        self.0.failing_reads.set(count);
    }

    /// Until the next crash: the write or sync after the next `count` fails, and no other.
    pub fn fail_after(&self, count: u64) {
        self.0.failing_after.set(Some(count));
    }

    /// What `fail_after` has hit.
    pub fn failed(&self) -> Option<PathBuf> {
        self.0.failed.borrow().clone()
    }

    fn fails_now(&self, path: &Path) -> bool {
        let left = self.0.failing_after.get();
        self.0.failing_after.set(left.and_then(|left| left.checked_sub(1)));
        if left == Some(0) {
            self.0.failed.replace(Some(path.to_owned()));
        }
        left == Some(0)
    }

    /// Every read of that byte fails, for as long as the name leads to the same file.
    pub fn spoil_sector(&self, path: &Path, position: u64) {
        self.0.bad_sector.replace(Some((self.inode(path).unwrap(), position)));
    }

    /// Every file's path and size.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        fn walk(directory: &Directory, path: &Path, found: &mut Vec<(PathBuf, u64)>) {
            for (name, node) in &directory.visible {
                match node {
                    Node::File(inode) => found.push((path.join(name), inode.borrow().visible.len)),
                    Node::Directory(inner) => walk(&inner.borrow(), &path.join(name), found),
                }
            }
        }
        let mut found = Vec::new();
        walk(&self.0.root.borrow(), Path::new("/"), &mut found);
        found
    }

    pub fn contents(&self, path: &Path) -> Vec<u8> {
        self.inode(path).unwrap().borrow().visible.read(0, usize::MAX / 2)
    }

    /// Makes a synced file, and the directories above it.
    pub fn put(&self, path: &Path, mut bytes: Vec<u8>) {
        let len = bytes.len();
        bytes.resize(len.next_multiple_of(BLOCK), 0);
        let bytes = Bytes::from(bytes);
        let blocks = (0..len).step_by(BLOCK).map(|at| (at as u64, bytes.slice(at..at + BLOCK))).collect();
        let contents = Contents { blocks, len: len as u64 };
        let inode = Inode { durable: contents.clone(), visible: contents, ..Inode::default() };
        self.put_node(path, Node::File(Rc::new(inode.into())));
    }

    fn put_node(&self, path: &Path, node: Node) {
        let parent = path.parent().unwrap();
        if self.node(parent).is_err() {
            self.put_node(parent, Node::Directory(Rc::default()));
        }
        let directory = self.directory(parent).unwrap();
        let directory = &mut *directory.borrow_mut();
        let change = vec![(path.file_name().unwrap().to_str().unwrap().into(), Some(node))];
        relink(&mut directory.visible, &change);
        relink(&mut directory.durable, &change);
    }

    /// Damages a file that is at rest.
    pub fn flip_bit(&self, path: &Path, position: u64) {
        let inode = self.inode(path).unwrap();
        let inode = &mut *inode.borrow_mut();
        let at = position - position % BLOCK as u64;
        let mut block = inode.visible.blocks[&at].to_vec();
        block[(position - at) as usize] ^= 4;
        inode.visible.blocks.insert(at, block.into());
        (inode.durable, inode.unsynced) = (inode.visible.clone(), Vec::new());
    }

    /// Call it between two runs of the simulation.
    pub fn crash(&self, crash: Crash) {
        self.halt_after(None);
        self.0.failing_after.set(None);
        self.crash_directory(&mut self.0.root.borrow_mut(), crash);
    }

    fn chance(&self, one_in: usize) -> bool {
        self.0.simulation.below(one_in) == 0
    }

    fn crash_directory(&self, directory: &mut Directory, crash: Crash) {
        if crash == Crash::PowerCut {
            for change in std::mem::take(&mut directory.unsynced).iter().filter(|_| self.chance(2)) {
                relink(&mut directory.durable, change);
            }
            directory.visible = directory.durable.clone();
        }
        for node in directory.visible.values() {
            match node {
                Node::File(inode) => self.crash_file(&mut inode.borrow_mut(), crash),
                Node::Directory(inner) => self.crash_directory(&mut inner.borrow_mut(), crash),
            }
        }
    }

    fn crash_file(&self, inode: &mut Inode, crash: Crash) {
        // From nearly all of it lost to nearly none.
        let lose_one_in = [1, 2, 5, 1000][self.0.simulation.below(4)];
        for edit in std::mem::take(&mut inode.in_flight).into_values().flatten().filter(|_| !self.chance(lose_one_in)) {
            inode.visible.apply(&edit);
            inode.unsynced.push((bump(&self.0.events, 1), edit));
        }
        if crash == Crash::Kill {
            return;
        }
        for (_, edit) in std::mem::take(&mut inode.unsynced) {
            match edit {
                _ if !self.chance(lose_one_in) => inode.durable.apply(&edit),
                Edit::Block(at, bytes) if self.chance(3) => {
                    let mut torn = bytes[..self.0.simulation.below(8) * 512].to_vec();
                    torn.resize(BLOCK, 0xA5);
                    inode.durable.apply(&Edit::Block(at, torn.into()));
                }
                _ => {}
            }
        }
        inode.visible = inode.durable.clone();
    }

    async fn delay(&self, typical_micros: usize) {
        let simulation = &self.0.simulation;
        let slowdown = if self.chance(20) { 20 } else { 1 };
        simulation.sleep(Duration::from_micros((slowdown * (1 + simulation.below(2 * typical_micros))) as u64)).await;
    }

    /// Takes the time of an operation that changes something, or never returns if the power goes during it.
    async fn change(&self, typical_micros: usize) {
        if Some(bump(&self.0.changes, 1)) == self.0.halt_at.get() {
            self.0.simulation.halt();
        }
        self.delay(typical_micros).await;
    }

    fn node(&self, path: &Path) -> io::Result<Node> {
        let Some(name) = path.file_name() else { return Ok(Node::Directory(self.0.root.clone())) };
        let found = self.directory(path.parent().unwrap())?.borrow().visible.get(name.to_str().unwrap()).cloned();
        found.ok_or_else(|| failure(ErrorKind::NotFound, path))
    }

    fn directory(&self, path: &Path) -> io::Result<Rc<RefCell<Directory>>> {
        match self.node(path)? {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => Err(failure(ErrorKind::NotADirectory, path)),
        }
    }

    fn inode(&self, path: &Path) -> io::Result<Rc<RefCell<Inode>>> {
        match self.node(path)? {
            Node::File(inode) => Ok(inode),
            Node::Directory(_) => Err(failure(ErrorKind::IsADirectory, path)),
        }
    }

    fn link(&self, changes: &[(&Path, Option<Node>)]) -> io::Result<()> {
        let named =
            |(path, node): &(&Path, Option<Node>)| (path.file_name().unwrap().to_str().unwrap().into(), node.clone());
        self.directory(changes[0].0.parent().unwrap())?.borrow_mut().change(changes.iter().map(named).collect());
        Ok(())
    }

    async fn sync_outcome(&self, path: &Path) -> io::Result<()> {
        bump(&self.0.syncs, 1);
        self.change(1000).await;
        if self.0.failing_syncs.get() || self.fails_now(path) { Err(failure(ErrorKind::Other, path)) } else { Ok(()) }
    }
}

impl Disk for SimDisk {
    fn open<'a>(&'a self, path: &'a Path, mode: OpenMode) -> Io<'a, Rc<dyn File>> {
        Box::pin(async move {
            if mode == OpenMode::Create {
                self.change(50).await
            } else {
                self.delay(50).await
            }
            if mode == OpenMode::Create && self.node(path).is_err() {
                self.link(&[(path, Some(Node::File(Rc::default())))])?;
            }
            let file = SimFile { disk: self.clone(), path: path.to_owned(), inode: self.inode(path)? };
            if mode == OpenMode::Create {
                file.complete(vec![Edit::Resize(0)]);
            }
            Ok(Rc::new(file) as _)
        })
    }

    fn open_for_splice<'a>(&'a self, _: &'a Path) -> Io<'a, Option<Arc<OwnedFd>>> {
        Box::pin(async { Ok(None) })
    }

    fn create_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            self.change(50).await;
            self.node(path).map(drop).or_else(|_| self.link(&[(path, Some(Node::Directory(Rc::default())))]))
        })
    }

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            let directory = self.directory(path)?;
            self.sync_outcome(path).await?;
            let directory = &mut *directory.borrow_mut();
            (directory.durable, directory.unsynced) = (directory.visible.clone(), Vec::new());
            Ok(())
        })
    }

    fn list<'a>(&'a self, path: &'a Path) -> Io<'a, Vec<String>> {
        Box::pin(async move { Ok(self.directory(path)?.borrow().visible.keys().cloned().collect()) })
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            self.change(50).await;
            self.link(&[(from, None), (to, Some(self.node(from)?))])
        })
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            self.change(50).await;
            if let Ok(directory) = self.directory(path) {
                let names: Vec<_> = directory.borrow().visible.keys().cloned().collect();
                names.into_iter().for_each(|name| directory.borrow_mut().change(vec![(name, None)]));
            }
            if self.node(path).is_ok() { self.link(&[(path, None)]) } else { Ok(()) }
        })
    }
}

struct SimFile {
    disk: SimDisk,
    path: PathBuf,
    inode: Rc<RefCell<Inode>>,
}

impl SimFile {
    fn complete(&self, edits: Vec<Edit>) {
        let inode = &mut *self.inode.borrow_mut();
        for edit in edits {
            inode.visible.apply(&edit);
            inode.unsynced.push((bump(&self.disk.0.events, 1), edit));
        }
    }

    async fn edit(&self, edits: Vec<Edit>, new_len: u64) -> io::Result<()> {
        let growth = new_len.saturating_sub(self.inode.borrow().visible.len);
        let used = || self.disk.files().iter().map(|(_, len)| len).sum::<u64>();
        if growth > 0 && self.disk.0.capacity.get().is_some_and(|capacity| used() + growth > capacity) {
            self.disk.delay(100).await;
            return Err(failure(ErrorKind::StorageFull, &self.path));
        }
        if self.disk.0.failing_writes.get() || self.disk.fails_now(&self.path) {
            self.disk.delay(100).await;
            return Err(failure(ErrorKind::Other, &self.path));
        }
        let id = bump(&self.disk.0.events, 1);
        self.inode.borrow_mut().in_flight.insert(id, edits);
        self.disk.change(100).await;
        let edits = self.inode.borrow_mut().in_flight.remove(&id).unwrap();
        self.complete(edits);
        Ok(())
    }
}

impl File for SimFile {
    fn write_at(&self, position: u64, buffers: Vec<Bytes>) -> Io<'_, ()> {
        let is_aligned = |number: usize| number.is_multiple_of(BLOCK);
        assert!(is_aligned(position as usize));
        assert!(buffers.iter().all(|it| it.is_empty() || (is_aligned(it.as_ptr() as usize) && is_aligned(it.len()))));
        let blocks =
            buffers.iter().flat_map(|buffer| (0..buffer.len()).step_by(BLOCK).map(|at| buffer.slice(at..at + BLOCK)));
        let edits: Vec<_> = (position..).step_by(BLOCK).zip(blocks).map(|(at, block)| Edit::Block(at, block)).collect();
        let len = (edits.len() * BLOCK) as u64;
        bump(&self.disk.0.bytes_written, len);
        Box::pin(self.edit(edits, position + len))
    }

    fn write_synced_at(&self, position: u64, buffers: Vec<Bytes>) -> Io<'_, ()> {
        Box::pin(async move {
            let written = position..position + buffers.iter().map(|buffer| buffer.len() as u64).sum::<u64>();
            self.write_at(position, buffers).await?;
            self.disk.sync_outcome(&self.path).await?;
            let inode = &mut *self.inode.borrow_mut();
            let is_ours = |(_, edit): &mut (u64, Edit)| matches!(edit, Edit::Block(at, _) if written.contains(at));
            for (_, edit) in inode.unsynced.extract_if(.., is_ours) {
                inode.durable.apply(&edit);
            }
            Ok(())
        })
    }

    fn read_at(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        assert!(position.is_multiple_of(BLOCK as u64) && len.is_multiple_of(BLOCK));
        Box::pin(async move {
            let (reading, most) = (&self.disk.0.reading, &self.disk.0.most_reading);
            bump(reading, 1);
            most.set(most.get().max(reading.get()));
            self.disk.delay(100).await;
            reading.set(reading.get() - 1);
            if let Some(left) = self.disk.0.failing_reads.get().checked_sub(1) {
                self.disk.0.failing_reads.set(left);
                return Err(failure(ErrorKind::Other, &self.path));
            }
            if let Some((inode, bad)) = &*self.disk.0.bad_sector.borrow()
                && Rc::ptr_eq(inode, &self.inode)
                && (position..position + len as u64).contains(bad)
            {
                return Err(failure(ErrorKind::Other, &self.path));
            }
            bump(&self.disk.0.bytes_read, len as u64);
            Ok(self.inode.borrow().visible.read(position, len).into())
        })
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(async move {
            let began = self.disk.0.events.get();
            let outcome = self.disk.sync_outcome(&self.path).await;
            let inode = &mut *self.inode.borrow_mut();
            // As on Linux, a later sync does not make up for one that failed.
            for (_, edit) in inode.unsynced.extract_if(.., |(number, _)| *number < began) {
                if outcome.is_ok() {
                    inode.durable.apply(&edit);
                }
            }
            outcome
        })
    }

    fn set_len(&self, len: u64) -> Io<'_, ()> {
        Box::pin(self.edit(vec![Edit::Resize(len)], len))
    }

    fn allocate(&self, len: u64) -> Io<'_, ()> {
        self.set_len(len.max(self.inode.borrow().visible.len))
    }

    fn size(&self) -> Io<'_, u64> {
        Box::pin(async { Ok(self.inode.borrow().visible.len) })
    }
}
