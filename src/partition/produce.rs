//! One shard's part of a Produce request.

use std::rc::Rc;
use std::time::Instant;

use futures::channel::oneshot;
use futures::future::Either;

use super::{Acks, Appended, Partition, PartitionError, Partitions};
use crate::record::ValidBatch;
use crate::runtime::{now_ms, spawn};
use crate::storage::{LogId, StorageError};

pub struct PartitionProduce {
    pub id: LogId,
    pub batch: ValidBatch,
}

type Outcomes = Vec<Result<(Rc<Partition>, Appended), PartitionError>>;

pub(super) struct Waiting {
    batches: Vec<PartitionProduce>,
    acks: Acks,
    appended: oneshot::Sender<Outcomes>,
}

impl Partitions {
    /// Appends the batches, in the order of the calls, whether or not the result is awaited.
    pub fn produce(
        self: &Rc<Self>,
        batches: Vec<PartitionProduce>,
        acks: Acks,
        deadline: Instant,
    ) -> impl Future<Output = Vec<Result<Appended, PartitionError>>> + use<> {
        let count = batches.len();
        let has_room = self.waiting.borrow().is_empty() && self.stores().iter().all(|store| store.has_room());
        let outcomes = if has_room {
            Either::Left(self.append_all(batches, acks))
        } else {
            Either::Right(self.hold_back(batches, acks))
        };
        async move {
            let outcomes = match outcomes {
                Either::Left(outcomes) => outcomes,
                Either::Right(later) => later.await.unwrap_or_else(|_| vec![Err(StorageError::Closed.into()); count]),
            };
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

    fn append_all(&self, batches: Vec<PartitionProduce>, acks: Acks) -> Outcomes {
        let now_ms = now_ms();
        let append = |PartitionProduce { id, batch }| {
            let partition = self.get(id)?;
            let appended = partition.append(&batch, acks, now_ms)?;
            if acks == Acks::Leader {
                partition.log().store().expect_written(partition.log().ticket());
            }
            Ok((partition, appended))
        };
        batches.into_iter().map(append).collect()
    }

    /// The batches keep their request's memory reserved, which is what stops the broker reading more.
    fn hold_back(self: &Rc<Self>, batches: Vec<PartitionProduce>, acks: Acks) -> oneshot::Receiver<Outcomes> {
        let (appended, later) = oneshot::channel();
        let mut waiting = self.waiting.borrow_mut();
        waiting.push_back(Waiting { batches, acks, appended });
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
            if let Some(Waiting { batches, acks, appended }) = next {
                drop(appended.send(self.append_all(batches, acks)));
            }
        }
    }
}
