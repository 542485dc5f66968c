//! One shard's part of a Produce request.

use std::rc::Rc;
use std::time::Instant;

use futures::channel::oneshot;

use super::verify::Clearance;
use super::{Acks, Appended, Partition, PartitionError, Partitions, Sender, Verifier};
use crate::record::ValidBatch;
use crate::runtime::{now_ms, prefetch, spawn};
use crate::storage::{Log, LogId, StorageError};

/// More partitions than this would push each other out of the nearest cache.
const PREFETCHED: usize = 24;

pub struct PartitionProduce {
    pub id: LogId,
    pub batch: ValidBatch,
    /// When its request arrived.
    pub received: Instant,
}

type Outcomes = Vec<Result<(Rc<Partition>, Appended), PartitionError>>;

pub(super) struct Waiting {
    batches: Vec<PartitionProduce>,
    clearances: Vec<Clearance>,
    acks: Acks,
    appended: oneshot::Sender<Outcomes>,
}

/// How far a request has come on its way into the logs.
pub(super) enum Pending {
    Verifying(oneshot::Receiver<Pending>),
    HeldBack(oneshot::Receiver<Outcomes>),
    Appended(Outcomes),
}

impl Pending {
    async fn outcomes(mut self) -> Option<Outcomes> {
        loop {
            match self {
                Self::Verifying(later) => self = later.await.ok()?,
                Self::HeldBack(later) => return later.await.ok(),
                Self::Appended(outcomes) => return Some(outcomes),
            }
        }
    }
}

impl Partitions {
    /// Appends the batches, in the order of `sender`'s calls, whether or not the result is awaited. Transactional ones
    /// need a `verifier`.
    pub fn produce(
        self: &Rc<Self>,
        sender: Sender,
        batches: Vec<PartitionProduce>,
        verifier: Option<Verifier>,
        acks: Acks,
        deadline: Instant,
    ) -> impl Future<Output = Vec<Result<Appended, PartitionError>>> + use<> {
        let count = batches.len();
        let pending = self.verify_and_admit(sender, batches, acks, verifier);
        async move {
            let outcomes = pending.outcomes().await.unwrap_or_else(|| vec![Err(StorageError::Closed.into()); count]);
            let mut results = Vec::with_capacity(count);
            for outcome in outcomes {
                results.push(match outcome {
                    Ok((partition, appended)) => {
                        partition.acknowledged_by(appended, acks, Some(deadline)).await.map(|()| appended)
                    }
                    Err(error) => Err(error),
                });
            }
            results
        }
    }

    /// `clearances` has one for each batch, or is empty if none needs any.
    pub(super) fn admit(
        self: &Rc<Self>,
        batches: Vec<PartitionProduce>,
        clearances: Vec<Clearance>,
        acks: Acks,
    ) -> Pending {
        if self.waiting.borrow().is_empty() && self.stores().iter().all(|store| store.has_room()) {
            Pending::Appended(self.append_all(batches, clearances, acks))
        } else {
            Pending::HeldBack(self.hold_back(batches, clearances, acks))
        }
    }

    fn append_all(&self, batches: Vec<PartitionProduce>, clearances: Vec<Clearance>, acks: Acks) -> Outcomes {
        let (now_ms, mut clearances) = (now_ms(), clearances.into_iter());
        let mut append = |PartitionProduce { id, batch, .. }: &PartitionProduce| {
            let note = |error: &PartitionError| self.refusals.borrow_mut().note(*id, &batch.header, error, now_ms);
            let guard = clearances.next().unwrap_or(Ok(None)).inspect_err(note)?;
            let partition = self.get(*id).inspect_err(note)?;
            if self.refusals.borrow_mut().take_straggler(&partition, &batch.header, acks, now_ms) {
                return Err(PartitionError::Overtaking);
            }
            let excuse = |error| self.refusals.borrow_mut().excuse(&partition, &batch.header, error, now_ms);
            let appended = partition.append_verified(batch, guard, acks, now_ms).inspect_err(note).map_err(excuse)?;
            partition.count_batch(&batch.header, &appended, acks);
            if acks == Acks::Leader {
                partition.log().store().expect_written(partition.log().ticket());
            }
            Ok((partition, appended))
        };
        let received = batches.first().map(|first| first.received);
        let mut outcomes = Outcomes::with_capacity(batches.len());
        for some in batches.chunks(PREFETCHED) {
            self.prefetch(some);
            outcomes.extend(some.iter().map(&mut append));
        }
        if let Some((received, (partition, appended))) = received.zip(outcomes.iter().flatten().next_back()) {
            partition.time_request(received, appended, acks);
        }
        outcomes
    }

    /// With many partitions, few of them are in the processor's cache, and waiting for each in turn is the main cost.
    fn prefetch(&self, batches: &[PartitionProduce]) {
        let by_id = self.by_id.borrow();
        let mut found = [None; PREFETCHED];
        for (place, batch) in found.iter_mut().zip(batches) {
            *place = by_id.get(&batch.id).inspect(|partition| prefetch(&***partition));
        }
        Log::prefetch_all(found[..batches.len()].iter().flatten().map(|partition| partition.log()));
    }

    /// The batches keep their request's memory reserved, which is what stops the broker reading more.
    fn hold_back(
        self: &Rc<Self>,
        batches: Vec<PartitionProduce>,
        clearances: Vec<Clearance>,
        acks: Acks,
    ) -> oneshot::Receiver<Outcomes> {
        let (appended, later) = oneshot::channel();
        let mut waiting = self.waiting.borrow_mut();
        waiting.push_back(Waiting { batches, clearances, acks, appended });
        if waiting.len() == 1 {
            spawn(self.clone().admit_waiting());
        }
        later
    }

    async fn admit_waiting(self: Rc<Self>) {
        while !self.waiting.borrow().is_empty() {
            for store in self.stores() {
                store.room().await;
            }
            let next = self.waiting.borrow_mut().pop_front();
            if let Some(Waiting { batches, clearances, acks, appended }) = next {
                drop(appended.send(self.append_all(batches, clearances, acks)));
            }
        }
    }
}
