//! The simulated disk, with two things that the real one has: renames and removals happen in the order in which they
//! were asked for, and a file can move to another directory.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use crate::runtime::{AlignedBuf, Disk, Event, File, Io, OpenMode};
use crate::storage::simulation::SimDisk;

pub struct OrderedDisk {
    disk: SimDisk,
    asked: Cell<u64>,
    done: Cell<u64>,
    turn: Event,
}

impl OrderedDisk {
    pub fn new(disk: SimDisk) -> Self {
        Self { disk, asked: Cell::new(0), done: Cell::new(0), turn: Event::default() }
    }

    fn in_turn<'a>(&'a self, change: impl Future<Output = io::Result<()>> + 'a) -> Io<'a, ()> {
        Box::pin(async move {
            let number = self.asked.replace(self.asked.get() + 1);
            self.turn.wait_until(|| self.done.get() == number).await;
            let result = change.await;
            self.done.set(number + 1);
            self.turn.notify();
            result
        })
    }
}

impl Disk for OrderedDisk {
    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Io<'a, ()> {
        self.in_turn(async move {
            if from.parent() == to.parent() {
                return self.disk.rename(from, to).await;
            }
            let beside = to.with_extension("moving");
            let copy = self.disk.open(&beside, OpenMode::Create).await?;
            copy.write_at(0, vec![AlignedBuf::padded(&self.disk.contents(from))]).await?;
            self.disk.rename(&beside, to).await?;
            self.disk.remove(from).await
        })
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        self.in_turn(self.disk.remove(path))
    }

    fn open<'a>(&'a self, path: &'a Path, mode: OpenMode) -> Io<'a, Rc<dyn File>> {
        self.disk.open(path, mode)
    }

    fn open_for_splice<'a>(&'a self, path: &'a Path) -> Io<'a, Option<Arc<OwnedFd>>> {
        self.disk.open_for_splice(path)
    }

    fn create_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        self.disk.create_dir(path)
    }

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        self.disk.sync_dir(path)
    }

    fn list<'a>(&'a self, path: &'a Path) -> Io<'a, Vec<String>> {
        self.disk.list(path)
    }
}
