//! Moving a replica to another data directory of its broker, while it goes on serving.
//!
//! The copy is made like a follower's. It counts for nothing until one journal entry ranks it above the original, so
//! a crash leaves one or the other.

use std::rc::Rc;
use std::time::Duration;

use super::replica::Copying;
use super::{Partition, PartitionError, Partitions};
use crate::runtime::{sleep, yield_now};
use crate::storage::{Log, LogId, ReadLimits, StorageError, Store, UNFINISHED_COPY};

const READ_BYTES: usize = 1 << 20;
const RETRY: Duration = Duration::from_millis(100);

impl Partitions {
    /// Notes where the replica is wanted, in place of any earlier wish. Returns whether `relocate` has to be started.
    pub fn want_in(&self, id: LogId, store: usize) -> Result<bool, PartitionError> {
        self.get(id)?;
        self.stores()[store].check_writable()?;
        Ok(self.moves.borrow_mut().insert(id, store).is_none())
    }

    /// Moves the replica to where it is wanted. `swapped` is called each time the table has a new partition for `id`.
    pub async fn relocate(&self, id: LogId, swapped: impl Fn()) {
        let _turn = self.move_turn.reserve(1).await;
        while let Ok(source) = self.get(id) {
            let target = self.stores()[self.moves.borrow()[&id]].clone();
            if Rc::ptr_eq(&source.log.store(), &target) {
                break;
            }
            match self.try_to_move(&source, &target).await {
                Ok(()) => {
                    tracing::info!("moved {} to {}", source.log, target.data_dir().display());
                    swapped();
                }
                Err(PartitionError::OutOfRange) => {}
                Err(PartitionError::Storage(StorageError::Closed)) => sleep(RETRY).await,
                Err(error) => {
                    tracing::error!("cannot move {} to {}: {error}", source.log, target.data_dir().display());
                    break;
                }
            }
        }
        self.moves.borrow_mut().remove(&id);
    }

    /// `Closed` and `OutOfRange` mean that things have changed under it.
    async fn try_to_move(&self, source: &Rc<Partition>, target: &Rc<Store>) -> Result<(), PartitionError> {
        let log = target.create(source.log.id, source.log.topic.clone())?;
        log.set_rank(UNFINISHED_COPY);
        let mut assignment = source.assignment.borrow().clone();
        assignment.terms.is_live = false;
        let copy = self.make(log, assignment);
        let outcome = async {
            self.catch_up(source, &copy).await?;
            self.swap(source, &copy).await
        };
        outcome.await.inspect_err(|_| _ = copy.log.delete())
    }

    fn check_wanted(&self, source: &Rc<Partition>, copy: &Log) -> Result<(), StorageError> {
        let is_wanted = self.get(copy.id).is_ok_and(|current| Rc::ptr_eq(&current, source))
            && Rc::ptr_eq(&self.stores()[self.moves.borrow()[&copy.id]], &copy.store());
        // A cut that has been decided on ends at the source, so its successor would wait for it for ever.
        if is_wanted && !source.replica().is_cutting() { Ok(()) } else { Err(StorageError::Closed) }
    }

    /// Returns at a moment when the copy has all of the source.
    async fn catch_up(&self, source: &Rc<Partition>, copy: &Partition) -> Result<(), PartitionError> {
        let (from, truncations, mut next) = (&source.log, source.log.cleaning().truncations, 0);
        loop {
            copy.log.store().room().await;
            let offset = next.max(from.start());
            let limits = ReadLimits { below: from.end(), max_bytes: READ_BYTES, at_least_one: true, splice: false };
            let records = source.read(offset, limits).await?;
            self.check_wanted(source, &copy.log)?;
            let missed_a_tombstone = next > 0 && next.max(copy.log.horizon()) < from.horizon();
            if from.cleaning().truncations != truncations || from.start() > offset || missed_a_tombstone {
                return Err(PartitionError::OutOfRange);
            }
            let (end, batches) = (records.next.max(offset), records.into_bytes());
            let first = crate::record::Batch::parse(&batches).map_or(end, |batch| batch.header().base_offset);
            let copying = Copying {
                skip_to: from.start().min(first),
                // What it has copied already is only as clean as the source was then.
                horizon: if next == 0 { from.horizon() } else { copy.log.horizon() },
                epochs: from.epochs_between(next, end),
                log_start: from.start(),
                high_watermark: 0,
            };
            copy.copy(&copying, &batches).map_err(|error| StorageError::Io(error.to_string()))?;
            next = end;
            if next >= from.end() {
                return Ok(());
            }
            yield_now().await;
        }
    }

    async fn swap(&self, source: &Rc<Partition>, copy: &Rc<Partition>) -> Result<(), PartitionError> {
        let (old, new) = (&source.log, &copy.log);
        // Producers are told to try again meanwhile.
        let _frozen = old.freeze().ok_or(StorageError::Closed)?;
        new.set_committed(source.high_watermark());
        let ranked = new.store().synced(new.set_rank(old.rank() + 1)).await;
        if let Err(error) = ranked.and_then(|()| self.check_wanted(source, new)) {
            // The copy's rank may have reached the disk, and it must not win at the next start.
            if !old.is_deleted() {
                old.set_rank(old.rank() + 2);
            }
            return Err(error.into());
        }
        self.by_id.borrow_mut().insert(new.id, copy.clone());
        copy.succeed(source);
        old.delete();
        Ok(())
    }
}

impl Partition {
    /// Takes over all that `source` is in the cluster, and leaves it idle.
    fn succeed(self: &Rc<Self>, source: &Partition) {
        self.assignment.swap(&source.assignment);
        self.replica.swap(&source.replica);
        self.refused_at.set(Some(std::time::Instant::now()));
        for (broker, link) in source.links.take() {
            link.agenda().inspect(|agenda| self.link(broker, agenda));
        }
        self.replica.borrow_mut().advance(&*self.log);
        self.check_health();
        source.settle();
        source.wake_watchers();
    }
}
