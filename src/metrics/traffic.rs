//! What clients write to each topic and read from it.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use uuid::Uuid;

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub produced_bytes: u64,
    pub produced_records: u64,
    pub fetched_bytes: u64,
}

thread_local! {
    // By topic and not in the partitions, so that no count falls when a replica moves away.
    static BY_TOPIC: RefCell<FxHashMap<Uuid, Traffic>> = RefCell::default();
}

/// `topic` must exist, so that clients cannot make entries.
pub fn count_traffic(topic: Uuid, more: Traffic) {
    BY_TOPIC.with_borrow_mut(|all| all.entry(topic).or_default().add(&more));
}

pub fn retain_traffic(exists: impl Fn(Uuid) -> bool) {
    BY_TOPIC.with_borrow_mut(|all| all.retain(|&topic, _| exists(topic)));
}

/// On this thread.
pub fn traffic() -> FxHashMap<Uuid, Traffic> {
    BY_TOPIC.with_borrow(Clone::clone)
}

impl Traffic {
    pub fn add(&mut self, other: &Self) {
        self.produced_bytes += other.produced_bytes;
        self.produced_records += other.produced_records;
        self.fetched_bytes += other.fetched_bytes;
    }
}
