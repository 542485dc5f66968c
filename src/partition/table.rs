//! The partitions of one shard.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::produce::Waiting;
use super::{Assignment, Partition, PartitionError};
use crate::storage::{Log, LogId, StorageError, Store};

pub struct Partitions {
    /// One for each data directory.
    stores: Vec<Rc<Store>>,
    // Topic ids are random and ours, so clients cannot aim at the weak hash.
    by_id: RefCell<FxHashMap<LogId, Rc<Partition>>>,
    /// Recovered logs that the metadata has not claimed yet.
    unclaimed: RefCell<FxHashMap<LogId, Rc<Log>>>,
    /// Produce requests held back by a store that has no room, in order of arrival.
    pub(super) waiting: RefCell<VecDeque<Waiting>>,
}

impl Partitions {
    pub fn new(stores: Vec<Rc<Store>>) -> Result<Rc<Self>, StorageError> {
        let mut unclaimed = FxHashMap::default();
        for log in stores.iter().flat_map(|store| store.logs()) {
            if let Some(twin) = unclaimed.insert(log.id, log.clone()) {
                let (one, other) = (twin.store(), log.store());
                let (one, other) = (one.data_dir().display(), other.data_dir().display());
                return Err(StorageError::Io(format!(
                    "{}-{} is in both {one} and {other}",
                    log.topic, log.id.partition
                )));
            }
        }
        let unclaimed = RefCell::new(unclaimed);
        Ok(Rc::new(Self { stores, by_id: RefCell::default(), unclaimed, waiting: RefCell::default() }))
    }

    pub fn stores(&self) -> &[Rc<Store>] {
        &self.stores
    }

    pub fn get(&self, id: LogId) -> Result<Rc<Partition>, PartitionError> {
        self.by_id.borrow().get(&id).cloned().ok_or(PartitionError::Unknown)
    }

    pub fn all(&self) -> Vec<Rc<Partition>> {
        self.by_id.borrow().values().cloned().collect()
    }

    /// Makes the partition, or brings it up to date. A new one goes to the directory that has the fewest.
    pub fn assign(&self, assignment: Assignment) -> Result<(), StorageError> {
        let id = assignment.id;
        if let Ok(partition) = self.get(id) {
            partition.reassign(assignment);
            return Ok(());
        }
        let recovered = self.unclaimed.borrow_mut().remove(&id);
        let log = match recovered {
            Some(log) => log,
            None => {
                let store = self.stores.iter().min_by_key(|store| (store.check_writable().is_err(), store.log_count()));
                store.expect("log.dirs is never empty").create(id, assignment.topic.clone())?
            }
        };
        self.by_id.borrow_mut().insert(id, Partition::new(log, assignment));
        Ok(())
    }

    pub fn delete(&self, id: LogId) {
        let removed = self.by_id.borrow_mut().remove(&id);
        if let Some(partition) = removed {
            partition.delete();
        }
    }

    /// Finishes the deletions that a crash cut short. Call it once all partitions are assigned.
    pub fn delete_unclaimed(&self) {
        for log in self.unclaimed.take().into_values() {
            tracing::info!("removing {}-{}, whose topic was deleted", log.topic, log.id.partition);
            log.delete();
        }
    }
}
