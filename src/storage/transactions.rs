//! What a log remembers of transactions: which are open, which were aborted, and how far back the ended ones reach.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::aborted::{Aborted, AbortedTransaction};
use super::{Log, StorageError};
use crate::record::{BatchHeader, Marker};

/// Endings below the high watermark that are kept apart. Only a cut asks about them.
const MAX_SETTLED: usize = 24;
/// The log says so when it has this many aborted transactions, and again at each doubling.
const MANY_ABORTED: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub first_offset: i64,
    pub epoch: i16,
}

/// By producer id.
pub type OpenTransactions = BTreeMap<i64, OpenTransaction>;

/// Stands for the markers after the ending before it, up to `last_marker`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Ending {
    last_marker: i64,
    /// No transaction that was open at one of those markers, or later, began below this.
    floor: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transactions {
    open: OpenTransactions,
    first_offsets: BTreeSet<i64>,
    endings: VecDeque<Ending>,
    pub aborted: Aborted,
}

impl Transactions {
    pub fn open(&self) -> &OpenTransactions {
        &self.open
    }

    pub fn observe(&mut self, header: &BatchHeader, marker: Option<Marker>) {
        let (producer_id, offset, epoch) = (header.producer_id, header.base_offset, header.producer_epoch);
        if let Some(marker) = marker {
            let Some(OpenTransaction { first_offset, .. }) = self.open.remove(&producer_id) else { return };
            let floor = self.first_offsets.first().copied().unwrap_or(first_offset);
            self.endings.push_back(Ending { last_marker: offset, floor });
            self.first_offsets.remove(&first_offset);
            if !marker.commit {
                self.aborted.push(AbortedTransaction { producer_id, first_offset, marker_offset: offset });
            }
        } else if header.is_transactional() {
            let open = self.open.entry(producer_id).or_insert(OpenTransaction { first_offset: offset, epoch });
            open.epoch = epoch;
            self.first_offsets.insert(open.first_offset);
        }
    }

    /// No transaction began below this that has a marker at or after `offset`. `None` if none has.
    fn floor_of_markers_from(&self, offset: i64) -> Option<i64> {
        self.endings.get(self.endings.partition_point(|it| it.last_marker < offset)).map(|it| it.floor)
    }

    /// Where the first transaction begins that has no marker below `high_watermark`, if there is one.
    pub fn first_unstable(&self, high_watermark: i64) -> Option<i64> {
        self.floor_of_markers_from(high_watermark).or(self.first_offsets.first().copied())
    }

    /// Joins endings below `high_watermark`, old ones sooner, so that a cut reads about as far back as it cuts.
    pub fn settle(&mut self, high_watermark: i64) {
        while self.endings.get(MAX_SETTLED).is_some_and(|it| it.last_marker < high_watermark) {
            let cost = |at: usize| {
                let (earlier, later) = (self.endings[at], self.endings[at + 1]);
                later.last_marker.abs_diff(earlier.floor) as f64 / high_watermark.abs_diff(later.last_marker) as f64
            };
            let at = (0..MAX_SETTLED).min_by(|&one, &other| cost(one).total_cmp(&cost(other))).unwrap_or(0);
            self.endings[at + 1].floor = self.endings[at].floor;
            self.endings.remove(at);
        }
    }

    pub fn forget_before(&mut self, offset: i64) {
        while self.endings.pop_front_if(|it| it.last_marker < offset).is_some() {}
        self.aborted.forget_before(offset);
    }

    /// `reopened` are those whose markers go.
    pub fn truncate(&mut self, end: i64, reopened: &OpenTransactions) {
        self.open.retain(|_, open| open.first_offset < end);
        self.open.extend(reopened);
        self.first_offsets = self.open.values().map(|open| open.first_offset).collect();
        // The ending that is cut may stand for earlier markers too.
        let cut = self.floor_of_markers_from(end).filter(|&floor| floor < end);
        self.endings.retain(|it| it.last_marker < end);
        self.endings.extend(cut.map(|floor| Ending { last_marker: end - 1, floor }));
        self.aborted.truncate(end);
    }
}

impl Log {
    pub fn open_transaction(&self, producer_id: i64) -> Option<OpenTransaction> {
        self.state.borrow().facts.transactions.open.get(&producer_id).copied()
    }

    /// As [`Transactions::first_unstable`], but not below the log's start.
    pub fn first_unstable(&self, high_watermark: i64) -> Option<i64> {
        let facts = &self.state.borrow().facts;
        facts.transactions.first_unstable(high_watermark).map(|first| first.max(facts.start))
    }

    /// Lets it be less exact about the markers below `high_watermark`.
    pub fn settle_transactions(&self, high_watermark: i64) {
        self.state.borrow_mut().facts.transactions.settle(high_watermark);
    }

    /// Ask as soon as `offsets` are read: aborted transactions are forgotten once their records have gone.
    pub fn aborted_in(&self, offsets: Range<i64>) -> Aborted {
        self.state.borrow().facts.transactions.aborted.excerpt(offsets)
    }

    /// Changes when records in a segment that stays as it is may turn from committed to aborted, or back.
    pub fn reversals(&self) -> u32 {
        self.state.borrow().facts.reversals
    }

    pub(super) fn warn_of_many_aborted(&self) {
        let count = self.state.borrow().facts.transactions.aborted.len();
        if count >= MANY_ABORTED && count.is_power_of_two() {
            tracing::warn!("{self} keeps {count} aborted transactions in memory, until their records are removed");
        }
    }

    /// The transactions that began below `end` and have their markers at or after it.
    pub(super) async fn reopened_by_cut(self: &Rc<Self>, end: i64) -> Result<OpenTransactions, StorageError> {
        let mut found = OpenTransactions::new();
        let Some(floor) = self.state.borrow().facts.transactions.floor_of_markers_from(end) else { return Ok(found) };
        self.visit_headers(floor.max(self.start())..end, |header| {
            if header.is_control() {
                found.remove(&header.producer_id);
            } else if header.is_transactional() {
                let (first_offset, epoch) = (header.base_offset, header.producer_epoch);
                found.entry(header.producer_id).or_insert(OpenTransaction { first_offset, epoch }).epoch = epoch;
            }
        })
        .await?;
        found.retain(|&id, _| self.open_transaction(id).is_none_or(|open| open.first_offset >= end));
        Ok(found)
    }
}
