//! What the owner knows of one log's segments and their indexes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::layers::Layers;
use super::scan::Cursor;
use super::workspace::LazyFile;
use super::{KeyError, Workspace};
use crate::runtime::Budget;
use crate::storage::{Log, SegmentInfo, Ticket};

/// The offset below which records are committed, or `None` once the log is not to be indexed.
type Committed = Box<dyn Fn() -> Option<i64>>;

/// What `<base>.keys` is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Unknown,
    MissingOrWrong,
    InUse,
}

/// One generation of one segment.
pub struct Part {
    pub info: Cell<SegmentInfo>,
    /// The log's count, when it was first seen.
    pub reversals: u32,
    /// Whether it is sealed, and all in its file.
    is_complete: Cell<bool>,
    is_gone: Cell<bool>,
    pub file: LazyFile,
    pub layers: RefCell<Option<Rc<Layers>>>,
    pub stored: Cell<Stored>,
    /// Held by whoever extends `layers` from the log.
    pub extending: Rc<Budget>,
    /// When indexing in the background last failed.
    pub failed_ms: Cell<Option<i64>>,
}

impl Part {
    pub fn layers(&self) -> Option<Rc<Layers>> {
        self.layers.borrow().clone()
    }

    /// Forgets `layers`, unless someone else has already.
    pub fn discard(&self, layers: &Rc<Layers>, cause: &str) {
        let was_current = self.layers.borrow_mut().take_if(|current| Rc::ptr_eq(current, layers)).is_some();
        if was_current {
            tracing::warn!("{cause}; this key index will be made again");
            if self.stored.get() == Stored::InUse {
                self.stored.set(Stored::MissingOrWrong);
            }
        }
    }
}

/// Differs whenever the log's records do, and is much cheaper than the list of its segments.
type Stamp = (Ticket, i64, i64, u64);

pub struct LogIndex {
    pub log: Rc<Log>,
    committed: Committed,
    parts: RefCell<Rc<[Rc<Part>]>>,
    stamp: Cell<Option<Stamp>>,
}

impl LogIndex {
    pub fn new(log: Rc<Log>, committed: Committed) -> Self {
        Self { log, committed, parts: RefCell::default(), stamp: Cell::new(None) }
    }

    pub fn committed(&self) -> Result<i64, KeyError> {
        let committed = (self.committed)().filter(|_| !self.log.is_deleted()).ok_or(KeyError::Closed)?;
        Ok(committed.min(self.log.end()))
    }

    /// The log's segments as they are now, oldest first.
    pub fn parts(&self) -> Rc<[Rc<Part>]> {
        let log = &self.log;
        let stamp = Some((log.ticket(), log.start(), log.end(), log.size()));
        if self.stamp.replace(stamp) != stamp {
            self.refresh();
        }
        self.parts.borrow().clone()
    }

    /// Also notices the segments whose files have been completed, which changes no record.
    pub fn parts_with_files(&self) -> Rc<[Rc<Part>]> {
        if self.parts.borrow().iter().any(|part| part.info.get().sealed && !part.is_complete.get()) {
            self.stamp.set(None);
        }
        self.parts()
    }

    fn refresh(&self) {
        let old = self.parts.take();
        old.iter().for_each(|part| part.is_gone.set(true));
        let mut old = old.iter().peekable();
        let parts = self.log.segments().into_iter().map(|view| {
            let info = view.info;
            while old.next_if(|part| part.info.get().base < info.base).is_some() {}
            let same = old.next_if(|part| {
                let known = part.info.get();
                (known.base, known.generation, part.reversals) == (info.base, info.generation, self.log.reversals())
            });
            let part = same.cloned().unwrap_or_else(|| self.new_part(info));
            part.info.set(info);
            part.is_complete.set(view.file.is_some());
            part.is_gone.set(false);
            part
        });
        self.parts.replace(parts.collect());
    }

    fn new_part(&self, info: SegmentInfo) -> Rc<Part> {
        Rc::new(Part {
            info: Cell::new(info),
            reversals: self.log.reversals(),
            is_complete: Cell::new(false),
            is_gone: Cell::new(false),
            file: LazyFile::new(self.log.directory().join(format!("{:020}.log", info.base))),
            layers: RefCell::new(None),
            stored: Cell::new(Stored::Unknown),
            extending: Budget::new(1),
            failed_ms: Cell::new(None),
        })
    }

    /// What was read of `part`, or failed to be, means something only if the log still has it afterwards.
    pub fn check(&self, part: &Part) -> Result<(), KeyError> {
        self.committed()?;
        self.parts();
        if part.is_gone.get() { Err(KeyError::Changed) } else { Ok(()) }
    }

    /// Whether `part` may have an index that outlives the process: no crash can take back any of its records.
    pub fn is_final(&self, part: &Part, committed: i64) -> bool {
        part.is_complete.get() && part.info.get().end <= committed.min(self.log.synced().offset)
    }

    /// The index of `part`, which is begun if there is none.
    pub fn layers_of(&self, part: &Part, workspace: &Workspace) -> Rc<Layers> {
        let begin = || {
            let cursor = Cursor { offset: part.info.get().base, position: Some(0) };
            Rc::new(Layers::new(workspace.hasher, self.log.store().data_dir(), cursor))
        };
        part.layers.borrow_mut().get_or_insert_with(begin).clone()
    }
}
