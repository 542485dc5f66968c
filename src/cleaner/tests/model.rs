//! All that was ever written, and what a log may have lost of it.

use std::collections::{BTreeMap, BTreeSet};

use super::Entry;
use crate::config::TopicConfig;
use crate::record::BatchHeader;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    Transactional { producer: i64 },
    Marker { producer: i64, commit: bool },
}

#[derive(Default)]
pub struct Model {
    /// An entry's offset is its index.
    pub written: Vec<Entry>,
    /// One for each entry.
    pub roles: Vec<Role>,
    /// The producer and the end of each batch that has a producer.
    pub produced: Vec<(i64, i64)>,
    pub acknowledged: i64,
    /// No compaction has been allowed to touch a record from here on.
    touchable_below: i64,
    /// When each record could first have been compacted.
    touchable_since_ms: Vec<i64>,
    expirable: BTreeSet<i64>,
}

impl Model {
    pub fn recovered(&mut self, end: i64) {
        assert!(end >= self.acknowledged, "the log ends at {end}, and {} was acknowledged", self.acknowledged);
        self.written.truncate(end as usize);
        self.roles.truncate(end as usize);
        self.produced.retain(|&(_, batch_end)| batch_end <= end);
    }

    /// Notes what the settings allow a compaction that starts now to remove.
    pub fn allow(&mut self, config: &TopicConfig, synced: i64, lowest_committed: i64, now_ms: i64) {
        for (offset, since_ms) in (0..).zip(&self.touchable_since_ms) {
            let overdue_ms = now_ms - since_ms - config.delete_retention_ms;
            if overdue_ms >= 0 && (offset < lowest_committed || overdue_ms >= config.delete_retention_lag_max_ms) {
                self.expirable.insert(offset);
            }
        }
        let is_old = |entry: &&Entry| now_ms - entry.timestamp >= config.min_compaction_lag_ms;
        self.touchable_below +=
            self.written[self.touchable_below as usize..synced as usize].iter().take_while(is_old).count() as i64;
        self.touchable_since_ms.resize(self.touchable_below as usize, now_ms);
    }

    /// For each transactional entry, the offset of its marker and whether that commits.
    fn markers(&self) -> Vec<Option<(i64, bool)>> {
        let (mut next, mut markers) = (BTreeMap::new(), vec![None; self.roles.len()]);
        for (offset, &role) in self.roles.iter().enumerate().rev() {
            match role {
                Role::Plain => {}
                Role::Transactional { producer } => markers[offset] = next.get(&producer).copied(),
                Role::Marker { producer, commit } => _ = next.insert(producer, (offset as i64, commit)),
            }
        }
        markers
    }

    fn is_committed(&self, offset: i64, markers: &[Option<(i64, bool)>]) -> bool {
        self.roles[offset as usize] == Role::Plain || markers[offset as usize].is_some_and(|(_, commit)| commit)
    }

    pub fn committed_from(&self, start: i64) -> Vec<Entry> {
        let markers = self.markers();
        self.written[start as usize..].iter().filter(|it| self.is_committed(it.offset, &markers)).cloned().collect()
    }

    fn check_transactions(
        &self,
        start: i64,
        headers: &[BatchHeader],
        shown: &BTreeSet<i64>,
        markers: &[Option<(i64, bool)>],
    ) {
        let kept: BTreeSet<_> = headers.iter().filter(|it| it.is_control()).map(|it| it.base_offset).collect();
        for (offset, role) in (0..).zip(&self.roles).skip(start as usize) {
            match (role, markers[offset as usize]) {
                (Role::Plain, _) => {}
                (Role::Marker { .. }, _) => assert!(kept.contains(&offset) || self.expirable.contains(&offset)),
                (_, None) => assert!(shown.contains(&offset), "{offset} is gone, and its transaction is open"),
                (_, Some((_, commit))) => assert!(commit || !shown.contains(&offset), "{offset} was aborted"),
            }
        }
        for header in headers.iter().filter(|header| header.record_count > 0 || header.is_transactional()) {
            let marker = markers[header.base_offset as usize];
            assert!(marker.is_none_or(|(offset, _)| kept.contains(&offset)), "it has lost its marker: {header:?}");
        }
    }

    pub fn check(&self, start: i64, headers: &[BatchHeader], found: &[Entry]) {
        assert!(found.is_sorted_by(|one, next| one.offset < next.offset));
        found.iter().for_each(|entry| assert_eq!(entry, &self.written[entry.offset as usize]));
        let markers = self.markers();
        let found_committed: Vec<_> =
            found.iter().filter(|it| self.is_committed(it.offset, &markers)).cloned().collect();
        let written = &self.committed_from(start)[..];
        assert_eq!(table(&found_committed), table(written), "a key was lost or revived");

        let present: BTreeSet<_> = found.iter().map(|entry| entry.offset).collect();
        self.check_transactions(start, headers, &present, &markers);
        let latest: BTreeMap<_, _> = written.iter().map(|entry| (&entry.key, entry.offset)).collect();
        for entry in written.iter().filter(|entry| !present.contains(&entry.offset)) {
            assert!(entry.offset < self.touchable_below, "too recent to go: {entry:?}");
            let is_expired = entry.value.is_none() && self.expirable.contains(&entry.offset);
            assert!(entry.key.is_none() || latest[&entry.key] > entry.offset || is_expired, "gone too soon: {entry:?}");
        }

        let last_batches: BTreeMap<_, _> = self.produced.iter().copied().collect();
        for (producer, end) in last_batches.into_iter().filter(|&(_, end)| end > start) {
            let is_it = |header: &BatchHeader| (header.producer_id, header.next_offset()) == (producer, end);
            assert!(headers.iter().any(is_it), "the last batch of producer {producer} is gone");
        }
    }
}

/// What a consumer that applies the entries to a plain map ends with.
pub fn table(entries: &[Entry]) -> BTreeMap<&[u8], &Entry> {
    let mut table = BTreeMap::new();
    for entry in entries {
        match (entry.key.as_deref(), &entry.value) {
            (Some(key), Some(_)) => drop(table.insert(key, entry)),
            (Some(key), None) => drop(table.remove(key)),
            (None, _) => {}
        }
    }
    table
}
