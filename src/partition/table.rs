//! The partitions of one shard.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::rc::Rc;

use futures::{StreamExt, stream};
use rustc_hash::FxHashMap;

use super::produce::Waiting;
use super::refusals::Refusals;
use super::replica::FetchNumber;
use super::verify::{Queued, Sender};
use super::{Agenda, Assignment, Partition, PartitionError};
use crate::runtime::Budget;
use crate::storage::{Log, LogId, StorageError, Store, UNFINISHED_COPY};

const CONCURRENT_CHECKS: usize = 16;

pub struct Partitions {
    /// One for each data directory.
    stores: Vec<Rc<Store>>,
    // Topic ids are random and ours, so clients cannot aim at the weak hash.
    pub(super) by_id: RefCell<FxHashMap<LogId, Rc<Partition>>>,
    /// Recovered logs that the metadata has not claimed yet.
    unclaimed: RefCell<FxHashMap<LogId, Rc<Log>>>,
    /// Produce requests held back by a store that has no room, in order of arrival.
    pub(super) waiting: RefCell<VecDeque<Waiting>>,
    /// For each connection with a request that is being verified, the requests behind that one.
    pub(super) verifying: RefCell<FxHashMap<Sender, VecDeque<Queued>>>,
    pub(super) refusals: RefCell<Refusals>,
    /// The replicated partitions to which the passing of time may matter.
    pub upkeep: Rc<Agenda>,
    /// Those of them that have been found damaged.
    pub repairs: Rc<Agenda>,
    made: Cell<u64>,
    /// The store in which each replica that is being moved is wanted. They move one at a time.
    pub(super) moves: RefCell<FxHashMap<LogId, usize>>,
    pub(super) move_turn: Rc<Budget>,
}

fn lies_in(log: &Log, stores: &[Rc<Store>], places: &[usize]) -> bool {
    places.iter().any(|&place| Rc::ptr_eq(&stores[place], &log.store()))
}

impl Partitions {
    /// A rank in the `outdated` places of `log.dirs` says nothing about a log that was made without them.
    pub fn new(stores: Vec<Rc<Store>>, outdated: &[usize]) -> Result<Rc<Self>, StorageError> {
        let mut unclaimed = FxHashMap::<_, Rc<Log>>::default();
        let mut logs: Vec<_> = stores.iter().flat_map(|store| store.logs()).collect();
        logs.sort_by_key(|log| Reverse(log.rank()));
        let is_outdated = |log: &Log| lies_in(log, &stores, outdated);
        for log in logs {
            let may_be_newer = |twin: &Log| is_outdated(twin) && !is_outdated(&log) && log.rank() != UNFINISHED_COPY;
            match unclaimed.get(&log.id) {
                Some(twin) if twin.rank() == log.rank() || may_be_newer(twin) => {
                    let (one, other) = (twin.store(), log.store());
                    let (one, other) = (one.data_dir().display(), other.data_dir().display());
                    return Err(StorageError::Io(format!("{log} is in both {one} and {other}")));
                }
                None if log.rank() != UNFINISHED_COPY => drop(unclaimed.insert(log.id, log)),
                // What a move between directories left behind.
                _ => _ = log.delete(),
            }
        }
        let unclaimed = RefCell::new(unclaimed);
        let (by_id, waiting, verifying, refusals, upkeep, repairs, made, moves) = Default::default();
        Ok(Rc::new(Self {
            stores,
            by_id,
            unclaimed,
            waiting,
            verifying,
            refusals,
            upkeep,
            repairs,
            made,
            moves,
            move_turn: Budget::new(1),
        }))
    }

    pub fn stores(&self) -> &[Rc<Store>] {
        &self.stores
    }

    pub fn get(&self, id: LogId) -> Result<Rc<Partition>, PartitionError> {
        self.by_id.borrow().get(&id).cloned().ok_or(PartitionError::NotLeader)
    }

    /// The logs that were recovered, and those among them that lack files or bytes. Only where `check` says so are
    /// the files looked at. Those in the `outdated` places of `log.dirs` are left out.
    pub async fn inventory(&self, outdated: &[usize], check: impl Fn(LogId) -> bool) -> (Vec<LogId>, Vec<LogId>) {
        let is_current = |log: &&Rc<Log>| !lies_in(log, &self.stores, outdated);
        let logs: Vec<_> = self.unclaimed.borrow().values().filter(is_current).cloned().collect();
        let checked = stream::iter(logs.iter().filter(|log| check(log.id)));
        checked.for_each_concurrent(CONCURRENT_CHECKS, |log| log.check_files()).await;
        let damaged = logs.iter().filter(|log| log.damaged_from().is_some());
        (logs.iter().map(|log| log.id).collect(), damaged.map(|log| log.id).collect())
    }

    pub fn all(&self) -> Vec<Rc<Partition>> {
        self.by_id.borrow().values().cloned().collect()
    }

    /// Makes the partition, or brings it up to date. A new one goes to the directory that has the fewest.
    pub fn assign(&self, assignment: Assignment) -> Result<Rc<Partition>, StorageError> {
        let id = assignment.id;
        if let Ok(partition) = self.get(id) {
            partition.reassign(assignment);
            return Ok(partition);
        }
        let recovered = self.unclaimed.borrow_mut().remove(&id);
        let log = match recovered {
            Some(log) => log,
            None => {
                let store = self.stores.iter().min_by_key(|store| (store.check_writable().is_err(), store.log_count()));
                store.expect("log.dirs is never empty").create(id, assignment.topic.clone())?
            }
        };
        let partition = self.make(log, assignment);
        self.by_id.borrow_mut().insert(id, partition.clone());
        Ok(partition)
    }

    pub(super) fn make(&self, log: Rc<Log>, assignment: Assignment) -> Rc<Partition> {
        let fetches = FetchNumber(self.made.replace(self.made.get() + 1) << 32);
        Partition::new(log, assignment, fetches, self)
    }

    pub fn delete(&self, id: LogId) {
        let removed = self.by_id.borrow_mut().remove(&id);
        if let Some(partition) = removed {
            partition.retire();
            partition.log.delete();
        }
    }

    /// Finishes the deletions that a crash cut short. Call it once all partitions are assigned.
    pub fn delete_unclaimed(&self) {
        for log in self.unclaimed.take().into_values() {
            tracing::info!("removing {log}, which was deleted or moved to other brokers");
            log.delete();
        }
    }
}
