//! One segment: what is known of it, and how much of it has reached its file.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::index::{Index, Point};
use super::splice::Served;
use super::tail::Tail;
use crate::record::BatchHeader;
use crate::runtime::{File, align_down};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentInfo {
    /// Names the file. No batch in it begins below this.
    pub base: i64,
    /// The offset after its last batch.
    pub end: i64,
    pub size: u64,
    pub max_timestamp: i64,
    pub created_ms: i64,
    /// Tells this segment from others that had its name, so that their index files are not taken for its own.
    pub generation: u64,
    pub sealed: bool,
}

impl SegmentInfo {
    pub(super) fn extend(&mut self, header: &BatchHeader) {
        self.size += header.size() as u64;
        self.end = header.next_offset();
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
    }
}

/// The bytes that all tails of a store hold.
pub type TailMemory = Rc<Cell<u64>>;

/// Always `durable <= written <= size`, and the tail holds everything from `written` on.
/// Both are inside a block only if the tail begins there, which leaves it a hole.
pub struct Segment {
    pub info: Cell<SegmentInfo>,
    /// Bytes in the file.
    pub written: Cell<u64>,
    /// Bytes synced in the file. The journal or the checkpoint holds the rest.
    pub durable: Cell<u64>,
    /// How long the file has been made ahead of its contents. Settling cuts it back.
    pub allocated: Cell<u64>,
    /// Whether the file and its directory entries are durable.
    pub on_disk: Cell<bool>,
    /// Whether the file's length has been compared with `durable`.
    pub measured: Cell<bool>,
    /// Whether a task is writing to the file.
    pub busy: Cell<bool>,
    /// Set once the log has dropped or replaced this segment; its name may then belong to another.
    pub retired: Cell<bool>,
    /// Whether maintenance has it on its list of segments to settle.
    pub unsettled: Cell<bool>,
    pub file: RefCell<Option<Rc<dyn File>>>,
    pub index: RefCell<Index>,
    /// Bytes that the index file is believed to cover.
    pub index_saved: Cell<u64>,
    pub index_loading: Cell<bool>,
    /// The offset and position at which the last read ended, which is where the next usually begins.
    pub read_hint: Cell<Option<(i64, u64)>>,
    /// When a direct read last set that.
    pub read_ms: Cell<i64>,
    pub served: Cell<Served>,
    /// Bytes below this may have come from the file, so readers verify them even when they are in the tail.
    pub trusted_from: Cell<u64>,
    tail: RefCell<Tail>,
    memory: TailMemory,
}

impl Segment {
    /// A segment with `durable` bytes in its file and the `rest` in memory.
    pub fn new(info: SegmentInfo, durable: u64, rest: &[u8], on_disk: bool, memory: TailMemory) -> Rc<Self> {
        let segment = Rc::new(Self {
            info: Cell::new(info),
            written: Cell::new(durable),
            durable: Cell::new(durable),
            allocated: Cell::new(0),
            on_disk: Cell::new(on_disk),
            measured: Cell::new(durable == 0),
            busy: Cell::new(false),
            retired: Cell::new(false),
            unsettled: Cell::new(false),
            file: RefCell::new(None),
            index: RefCell::new(Index::starting_at(info.size)),
            index_saved: Cell::new(info.size),
            index_loading: Cell::new(false),
            read_hint: Cell::new(None),
            read_ms: Cell::new(i64::MIN),
            served: Cell::default(),
            trusted_from: Cell::new(info.size),
            tail: RefCell::default(),
            memory,
        });
        segment.restart_tail(durable, rest);
        segment
    }

    pub fn size(&self) -> u64 {
        self.info.get().size
    }

    pub fn unwritten(&self) -> u64 {
        self.size() - self.written.get()
    }

    pub fn tail(&self) -> Ref<'_, Tail> {
        self.tail.borrow()
    }

    pub fn change_tail<T>(&self, change: impl FnOnce(&mut Tail) -> T) -> T {
        let mut tail = self.tail.borrow_mut();
        let before = tail.memory();
        let result = change(&mut tail);
        self.memory.set(self.memory.get() + tail.memory() - before);
        result
    }

    pub fn restart_tail(&self, position: u64, rest: &[u8]) {
        self.change_tail(|tail| {
            *tail = Tail::starting_at(position);
            if !rest.is_empty() {
                tail.append(&[rest]);
            }
        });
    }

    /// Counts a batch at the end. Its bytes are the caller's to add.
    pub fn observe(&self, header: &BatchHeader, index_interval: u64) {
        let mut info = self.info.get();
        self.index.borrow_mut().observe(Point::at_end(&info, header), index_interval);
        info.extend(header);
        self.info.set(info);
    }

    pub fn seal(&self) {
        self.info.set(SegmentInfo { sealed: true, ..self.info.get() });
    }

    /// Takes the start of the partial last block back into memory, so that the block may be written again.
    pub fn fill_hole(&self, position: u64, prefix: &[u8]) {
        if self.tail().has_hole() && self.tail().start() == position + prefix.len() as u64 {
            self.change_tail(|tail| tail.fill_hole(prefix));
            self.trusted_from.set(self.trusted_from.get().max(position + prefix.len() as u64));
            self.written.set(position);
            self.durable.set(position);
        }
    }

    /// Notes a sync that began when `written` bytes were in the file.
    pub fn synced(&self, written: u64) {
        self.durable.set(self.durable.get().max(align_down(written.min(self.written.get()))));
    }

    pub fn retire(&self) {
        self.retired.set(true);
        self.restart_tail(self.size(), &[]);
        self.file.take();
    }
}

/// Holds one of a segment's flags set, until it is dropped.
pub struct Claim<'a>(&'a Cell<bool>);

impl<'a> Claim<'a> {
    pub fn take(flag: &'a Cell<bool>) -> Option<Self> {
        (!flag.replace(true)).then(|| Self(flag))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.set(false);
    }
}
