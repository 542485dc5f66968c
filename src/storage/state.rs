//! A log's state, and the changes to it. Live operation and replay go through the same code.

use std::collections::VecDeque;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::cleaning::Cleaning;
use super::epochs::Epochs;
use super::producers::Producers;
use super::segment::{Segment, SegmentInfo, TailMemory};
use super::transactions::{OpenTransactions, Transactions};
use crate::record::{BatchHeader, Marker};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId {
    pub topic: Uuid,
    pub partition: i32,
}

/// Everything but an append. Stored by position, so variants are only ever added at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Create {
        topic: String,
    },
    /// Seals the last segment and starts another.
    Begin {
        base: i64,
        created_ms: i64,
    },
    Seal,
    /// Protects the synced start of a partial block, before that block is written again.
    Prefix {
        base: i64,
        position: u64,
        bytes: Vec<u8>,
    },
    /// Moves the log start up, and the end too if it is passed.
    Start {
        offset: i64,
    },
    /// Cuts the log at `end`. `kept` describes the segment that is cut inside, if one is.
    Truncate {
        end: i64,
        kept: Option<KeptPart>,
        /// The transactions that lose their markers.
        reopened: OpenTransactions,
    },
    Delete,
    /// The first `staged` replacements have their final names, and the first `dropped` segments' files are gone.
    Swept {
        staged: usize,
        dropped: usize,
    },
    /// The deleted log's directory is gone for good.
    Removed,
    /// Swaps `count` segments, from the one that begins at `info.base`, for a file staged under `token`.
    Replace {
        count: usize,
        info: SegmentInfo,
        token: u64,
    },
    Cleaned(Cleaning),
    /// A crash came between the last segment's beginning and its first batch.
    DropEmpty,
    Committed {
        offset: i64,
    },
    Horizon {
        offset: i64,
    },
    Epoch {
        epoch: i32,
        offset: i64,
    },
    Rank(i32),
}

/// Its whole blocks are synced in the file, and `last_block` holds the remainder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptPart {
    pub info: SegmentInfo,
    pub last_block: Vec<u8>,
}

/// The part of a log's state that a checkpoint stores as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    /// The last journal entry that this state includes.
    pub sequence: u64,
    pub start: i64,
    pub end: i64,
    pub epochs: Epochs,
    pub producers: Producers,
    /// Base offsets of dropped segments whose files may still exist.
    pub dropped: Vec<i64>,
    /// Base offset and token of each replacement that may still have its staged name.
    pub staged: Vec<(i64, u64)>,
    pub cleaning: Cleaning,
    pub deleted: bool,
    pub committed: i64,
    pub horizon: i64,
    pub transactions: Transactions,
    /// Counts the cuts that reopened a transaction in a segment which they left as it was.
    pub reversals: u32,
    pub rank: i32,
}

#[derive(Default)]
pub struct LogState {
    pub facts: Facts,
    /// In order, and none is empty. Only the last can be unsealed.
    pub segments: VecDeque<Rc<Segment>>,
}

impl Facts {
    pub fn needs_sweep(&self) -> bool {
        self.deleted || !self.dropped.is_empty() || !self.staged.is_empty()
    }
}

impl LogState {
    pub fn active(&self) -> Option<&Rc<Segment>> {
        self.segments.back().filter(|segment| !segment.info.get().sealed)
    }

    /// The first segment with a batch that ends after `offset`.
    pub fn segment_for(&self, offset: i64) -> Option<&Rc<Segment>> {
        self.segments.get(self.segments.partition_point(|segment| segment.info.get().end <= offset))
    }

    /// Counts a batch of the active segment. Its bytes are the caller's to add.
    pub fn observe(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        self.facts.end = header.next_offset();
        self.facts.epochs.observe(header.leader_epoch, header.base_offset);
        self.facts.transactions.observe(header, marker);
        self.facts.producers.observe(header, marker, self.facts.transactions.open(), now_ms);
    }

    pub fn apply(&mut self, sequence: u64, change: &Change, memory: &TailMemory) {
        self.facts.sequence = sequence;
        match *change {
            Change::Create { .. } | Change::Removed => {}
            Change::Begin { base, created_ms } => {
                self.seal();
                let generation = sequence;
                let info =
                    SegmentInfo { base, end: base, size: 0, max_timestamp: -1, created_ms, generation, sealed: false };
                self.segments.push_back(Segment::new(info, 0, &[], false, memory.clone()));
            }
            Change::Seal => self.seal(),
            Change::DropEmpty => self.drop_empty_segment(),
            Change::Prefix { base, position, ref bytes } => {
                if let Some(segment) = self.segments.iter().rfind(|segment| segment.info.get().base == base) {
                    segment.fill_hole(position, bytes);
                }
            }
            Change::Start { offset } => self.move_start(offset),
            Change::Truncate { end, ref kept, ref reopened } => self.truncate(end, kept.as_ref(), reopened, memory),
            Change::Delete => {
                self.segments.drain(..).for_each(|segment| segment.retire());
                self.facts = Facts { sequence, deleted: true, ..Facts::default() };
            }
            Change::Swept { staged, dropped } => {
                self.facts.staged.drain(..staged.min(self.facts.staged.len()));
                self.facts.dropped.drain(..dropped.min(self.facts.dropped.len()));
            }
            Change::Replace { count, info, token } => self.replace(count, info, token, memory),
            Change::Cleaned(ref cleaning) => {
                // Their records have gone. A reader that was told of one without its marker would skip later commits.
                self.facts.transactions.aborted.forget_before(cleaning.clean_below);
                self.facts.cleaning = cleaning.clone();
            }
            Change::Committed { offset } => self.facts.committed = offset,
            Change::Rank(rank) => self.facts.rank = rank,
            Change::Horizon { offset } => self.facts.horizon = offset,
            Change::Epoch { epoch, offset } => self.facts.epochs.observe(epoch, offset),
        }
    }

    fn replace(&mut self, count: usize, info: SegmentInfo, token: u64, memory: &TailMemory) {
        let first = self.segments.partition_point(|segment| segment.info.get().base < info.base);
        let replaced: Vec<_> = self.segments.drain(first..(first + count).min(self.segments.len())).collect();
        // The log start may have passed all that the replacement holds.
        let is_kept = info.size > 0 && info.end > self.facts.start;
        for (nth, segment) in replaced.iter().enumerate() {
            if nth == 0 && is_kept { segment.retire() } else { self.drop_segment(segment) }
        }
        self.facts.staged.push((info.base, token));
        if is_kept {
            self.segments.insert(first, Segment::new(info, info.size, &[], true, memory.clone()));
        }
    }

    fn seal(&mut self) {
        if let Some(active) = self.active() {
            active.seal();
        }
    }

    fn drop_empty_segment(&mut self) {
        if let Some(empty) = self.segments.pop_back_if(|segment| segment.size() == 0) {
            self.drop_segment(&empty);
        }
    }

    fn drop_segment(&mut self, segment: &Segment) {
        segment.retire();
        self.facts.dropped.push(segment.info.get().base);
    }

    fn move_start(&mut self, offset: i64) {
        if offset > self.facts.end {
            self.facts.epochs = Epochs::default();
            self.facts.producers = Producers::default();
            self.facts.transactions = Transactions::default();
            self.facts.end = offset;
        }
        self.facts.start = offset;
        self.facts.epochs.forget_before(offset);
        while let Some(segment) = self.segments.pop_front_if(|segment| segment.info.get().end <= offset) {
            self.drop_segment(&segment);
        }
        self.facts.transactions.forget_before(offset);
    }

    fn truncate(&mut self, end: i64, kept: Option<&KeptPart>, reopened: &OpenTransactions, memory: &TailMemory) {
        while let Some(segment) = self.segments.pop_back_if(|segment| segment.info.get().end > end) {
            match kept.filter(|kept| kept.info.base == segment.info.get().base) {
                Some(KeptPart { info, last_block }) => {
                    segment.retire();
                    let whole_blocks = info.size - last_block.len() as u64;
                    self.segments.push_back(Segment::new(*info, whole_blocks, last_block, true, memory.clone()));
                }
                None => self.drop_segment(&segment),
            }
        }
        self.facts.end = end;
        self.facts.start = self.facts.start.min(end);
        self.facts.committed = self.facts.committed.min(end);
        self.facts.epochs.truncate(end);
        self.facts.transactions.truncate(end, reopened);
        self.facts.producers.truncate(end, self.facts.transactions.open());
        let untouched_below = kept.map_or(end, |kept| kept.info.base);
        if reopened.values().any(|open| open.first_offset < untouched_below) {
            self.facts.reversals = self.facts.reversals.wrapping_add(1);
        }
        self.facts.cleaning.truncate(end);
    }
}
