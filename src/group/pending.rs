//! A group's offsets in transactions that are still open.

use std::collections::BTreeMap;

use super::offsets::Committed;
use super::weight;
use crate::coordinator::Name;

/// Producer ids and their offsets for one partition, in the order of the log. Never empty.
type Writers = Vec<(i64, Committed)>;

#[derive(Default)]
pub struct Pending(BTreeMap<Name, BTreeMap<i32, Writers>>);

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, topic: &str, partition: i32) -> bool {
        self.0.get(topic).is_some_and(|partitions| partitions.contains_key(&partition))
    }

    pub fn weight(&self) -> usize {
        let offsets = self.0.values().flat_map(BTreeMap::values).flatten().map(|(_, it)| weight::of_pending_offset(it));
        self.0.keys().map(|topic| weight::of_topic(topic)).chain(offsets).sum()
    }

    /// The last offset written for each partition.
    pub fn latest(&self) -> impl Iterator<Item = (&Name, i32, &Committed)> {
        self.0.iter().flat_map(|(topic, partitions)| {
            partitions.iter().filter_map(move |(partition, writers)| Some((topic, *partition, &writers.last()?.1)))
        })
    }

    pub fn add(&mut self, producer_id: i64, topic: &str, partition: i32, committed: Committed) {
        let writers = self.0.entry(Name::new(topic)).or_default().entry(partition).or_default();
        writers.retain(|(writer, _)| *writer != producer_id);
        writers.push((producer_id, committed));
    }

    /// Whether there was anything to remove.
    pub fn remove(&mut self, topic: &str, partition: i32) -> bool {
        let Some(partitions) = self.0.get_mut(topic) else { return false };
        let found = partitions.remove(&partition).is_some();
        if partitions.is_empty() {
            self.0.remove(topic);
        }
        found
    }

    /// Returns the offsets that take effect. Each overrides those written before it, however they end.
    pub fn end(&mut self, producer_id: i64, commit: bool) -> Vec<(Name, i32, Committed)> {
        let mut effective = Vec::new();
        self.0.retain(|topic, partitions| {
            partitions.retain(|&partition, writers| {
                if let Some(place) = writers.iter().position(|(writer, _)| *writer == producer_id) {
                    let (_, committed) = writers.remove(place);
                    if commit {
                        writers.drain(..place);
                        effective.push((topic.clone(), partition, committed));
                    }
                }
                !writers.is_empty()
            });
            !partitions.is_empty()
        });
        effective
    }
}
