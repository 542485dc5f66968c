//! What a log may hold after a crash, given what was asked of it and what was acknowledged.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{log_id, read_all, stored};
use crate::record::{Marker, ValidBatch, batches};
use crate::storage::simulation::Crash;
use crate::storage::{Log, LogId};

#[derive(Default)]
pub struct Model {
    /// Counts the topics that have had this name.
    pub incarnation: u128,
    /// The topic ids below this are deleted for good; the current one exists for good if `created`.
    pub deleted_below: u128,
    pub created: bool,
    pub batches: Vec<ValidBatch>,
    pub end: i64,
    /// Acknowledged as synced, and as written.
    pub synced_end: i64,
    pub written_end: i64,
    pub acknowledged_start: i64,
    pub requested_start: i64,
    /// A truncation to this end may or may not have happened.
    pub truncating_to: Option<i64>,
    /// A replacement may have removed all the batches with these offsets, or none.
    pub removing: Vec<i64>,
    /// Changes when offsets may be used again, which voids the acknowledgements still on their way.
    pub history: u64,
}

impl Model {
    pub fn id(&self, slot: usize) -> LogId {
        log_id((slot as u128) << 64 | self.incarnation)
    }

    pub fn start_again(&mut self) {
        let Self { incarnation, deleted_below, history, .. } = *self;
        *self = Self { incarnation: incarnation + 1, deleted_below, history: history + 1, ..Self::default() };
    }

    pub fn crashed(&mut self, crash: Crash) {
        self.history += 1;
        if crash == Crash::PowerCut {
            self.written_end = 0;
        }
    }

    pub fn cut_to(&mut self, end: i64) {
        self.batches.retain(|batch| batch.header.base_offset < end);
        self.end = end;
        self.synced_end = self.synced_end.min(end);
        self.written_end = self.written_end.min(end);
        self.acknowledged_start = self.acknowledged_start.min(end);
        self.requested_start = self.requested_start.min(end);
        self.truncating_to = None;
        self.history += 1;
    }

    pub fn finish_removing(&mut self) {
        let removed = std::mem::take(&mut self.removing);
        self.batches.retain(|batch| !removed.contains(&batch.header.base_offset));
    }

    pub fn from(&self, offset: i64) -> impl Iterator<Item = &ValidBatch> {
        self.batches.iter().filter(move |batch| batch.header.next_offset() > offset)
    }

    /// Checks what recovery found, and takes it as acknowledged, since consumers may now read it.
    pub fn check(&mut self, start: i64, end: i64, found: &[u8]) {
        if self.truncating_to.is_some_and(|to| to == end) {
            self.cut_to(end);
        }
        assert!(end >= self.synced_end.max(self.written_end), "lost: it ends at {end}");
        assert!((self.acknowledged_start..=self.requested_start).contains(&start), "the log start is {start}");
        assert!(end <= self.end, "revived: it ends at {end}");
        self.cut_to(end);
        if !batches(found).any(|batch| self.removing.contains(&batch.unwrap().header().base_offset)) {
            self.finish_removing();
        }
        self.removing.clear();
        assert!(self.from(start).flat_map(stored).eq(found.iter().copied()), "the records differ");
        (self.synced_end, self.acknowledged_start, self.requested_start, self.created) = (end, start, start, true);
    }
}

pub async fn check_log(model: &std::cell::RefCell<Model>, log: &Rc<Log>) {
    let found = read_all(log).await;
    let mut model = model.borrow_mut();
    model.check(log.start(), log.end(), &found);
    check_transactions(&model.batches, log);
    if let Some(last) = model.from(log.start()).last().filter(|last| last.header.next_offset() == log.end()) {
        let retry = log.check_sequence(&last.header).ok().flatten().map(|stored| stored.base_offset);
        // A truncation may cut off all that was remembered of a producer, but then it does not refuse it either.
        assert!(retry == Some(last.header.base_offset) || log.check_sequence(&last.header) == Ok(None));
        assert_eq!(log.epoch_at(log.end() - 1), Some(last.header.leader_epoch));
    }
}

/// The log must know how the transaction of each batch that it holds has ended, and have no other open.
pub fn check_transactions(batches: &[ValidBatch], log: &Log) {
    let (mut next_markers, mut open) = (BTreeMap::new(), BTreeMap::new());
    for ValidBatch { header, body } in batches.iter().rev().filter(|batch| batch.header.is_transactional()) {
        let (producer, offset) = (header.producer_id, header.base_offset);
        if let Some(marker) = Marker::parse(header, body) {
            next_markers.insert(producer, (offset, marker.commit));
            continue;
        }
        let marker = next_markers.get(&producer).copied();
        open.extend(marker.is_none().then_some((producer, offset)));
        if header.next_offset() > log.start() {
            let is_aborted = log.aborted_in(offset..header.next_offset()).includes(header);
            assert_eq!(is_aborted, marker.is_some_and(|(_, commit)| !commit), "the batch at {offset}");
            let undecided_at = marker.map_or(log.end(), |(offset, _)| offset);
            assert!(log.first_unstable(undecided_at).is_some_and(|first| first <= offset.max(log.start())));
            assert!(marker.is_some() || log.open_transaction(producer).is_some_and(|it| it.first_offset <= offset));
        }
    }
    for producer in log.producers() {
        assert!(producer.transaction_start.is_none_or(|first| open.get(&producer.id).is_some_and(|&it| it <= first)));
    }
    assert!(log.first_unstable(log.end()).is_none_or(|first| open.values().any(|&it| it <= first)));
}
