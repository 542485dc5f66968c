//! The journal: all that a shard appended in one round, for all partitions, in one write and one sync.

mod commit;
mod entry;
mod files;
mod format;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

pub use entry::{Body, Entry, InSegment};
pub use files::{JournalFiles, JournalStart, journal_number, journal_path};
pub use format::{FileHeader, Round, RoundHeader};

use self::commit::WrittenRound;
use super::Log;
use super::state::{Change, LogId};
use super::store::LogSegment;
use crate::metrics::RoundTimer;
use crate::runtime::{AlignedBuf, Event};

/// The number of a round. Rounds are written, and synced, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// The round is synced as soon as it is written.
    Now,
    /// The round is synced within a second.
    Lazy,
}

#[derive(Default)]
pub struct Journal {
    pub files: JournalFiles,
    pub written: Cell<Ticket>,
    pub synced: Cell<Ticket>,
    pub wrote: Event,
    pub did_sync: Event,
    /// The number of the last entry, counted across all logs.
    pub sequence: Cell<u64>,
    /// The last round that has been started.
    started: Cell<Ticket>,
    /// Room for a round's header, and then its entries. Empty if there are none.
    entries: RefCell<AlignedBuf>,
    /// Segments that hold bytes which those entries leave out.
    relied_on: RefCell<Vec<LogSegment>>,
    /// Logs with work for the next round.
    enlisted: RefCell<Vec<Rc<Log>>>,
    timer: RefCell<RoundTimer>,
    waiting_bytes: Cell<u64>,
    round_wanted: Cell<bool>,
    writer: Event,
    /// The last round that must be synced at once.
    urgent: Cell<Ticket>,
    /// The last round whose write someone waits for, and not only its sync.
    pub write_awaited: Cell<Ticket>,
    unsynced: RefCell<VecDeque<WrittenRound>>,
    syncer: Event,
    /// The last round with entries, and the last that a later round has recorded as synced.
    last_with_entries: Cell<Ticket>,
    marked: Cell<Ticket>,
}

impl Journal {
    /// Continues after recovery, with `round` as the next.
    pub fn resume_at(&self, round: u64) {
        [&self.started, &self.written, &self.synced].into_iter().for_each(|cell| cell.set(Ticket(round - 1)));
    }

    pub fn next_round(&self) -> u64 {
        self.started.get().0 + 1
    }

    pub fn next_sequence(&self) -> u64 {
        self.sequence.set(self.sequence.get() + 1);
        self.sequence.get()
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes.get()
    }

    /// Whether damage to the last entries could still pass for a torn end.
    pub fn needs_mark(&self) -> bool {
        self.marked.get() < self.last_with_entries.get()
    }

    pub fn request_round(&self) -> Ticket {
        if !self.round_wanted.replace(true) {
            self.writer.notify();
        }
        Ticket(self.next_round())
    }

    pub fn hurry(&self, ticket: Ticket) {
        if ticket > self.urgent.get() {
            self.urgent.set(ticket);
            if ticket <= self.written.get() {
                self.syncer.notify();
            }
        }
    }

    /// Puts `log` in the next round.
    pub fn enlist(&self, log: &Rc<Log>, bytes: u64, urgency: Urgency) -> Ticket {
        let ticket = self.request_round();
        if log.ticket.replace(ticket) != ticket {
            self.enlisted.borrow_mut().push(log.clone());
        }
        self.waiting_bytes.set(self.waiting_bytes.get() + bytes);
        if urgency == Urgency::Now {
            self.hurry(ticket);
        }
        ticket
    }

    /// Times a request that waits for `ticket`, unless that round has begun, as it may have for a retry.
    pub fn time(&self, ticket: Ticket, appended: Instant, awaits_sync: bool) {
        if ticket > self.started.get() {
            self.timer.borrow_mut().join(appended, awaits_sync);
        }
    }

    /// Returns the entry's sequence number.
    pub fn add_change(&self, log: LogId, change: &Change) -> u64 {
        self.add_entry(log, |entries| entry::put_change(entries, change))
    }

    fn add_entry(&self, log: LogId, put_body: impl FnOnce(&mut AlignedBuf)) -> u64 {
        let mut entries = self.entries.borrow_mut();
        if entries.is_empty() {
            entries.extend_with_zeros(RoundHeader::LEN);
        }
        let sequence = self.next_sequence();
        entry::put(&mut entries, log, sequence, put_body);
        sequence
    }

    pub fn wake_all(&self) {
        self.wrote.notify();
        self.did_sync.notify();
    }
}
