//! Produce requests that wait for a transaction coordinator's word, and those behind them on their connection.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use kafka_protocol::ResponseError;

use super::produce::Pending;
use super::{Acks, Guard, PartitionError, PartitionProduce, Partitions};
use crate::runtime::spawn;

/// Asks the coordinator whether these partitions are in the request's transaction.
pub type Verifier = Box<dyn Fn(Vec<(Arc<str>, i32)>) -> LocalBoxFuture<'static, Result<(), ResponseError>>>;

/// Tells a connection from the others that are open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sender(pub usize);

/// What was found out about a batch before its append.
pub(super) type Clearance = Result<Option<Guard>, PartitionError>;

pub(super) struct Queued {
    batches: Vec<PartitionProduce>,
    acks: Acks,
    verifier: Option<Verifier>,
    admitted: oneshot::Sender<Pending>,
}

impl Partitions {
    /// Admits the batches now, unless they or an earlier request of `sender` have to be verified.
    pub(super) fn verify_and_admit(
        self: &Rc<Self>,
        sender: Sender,
        batches: Vec<PartitionProduce>,
        acks: Acks,
        verifier: Option<Verifier>,
    ) -> Pending {
        let mut queues = self.verifying.borrow_mut();
        let needs_word = verifier.is_some() && batches.iter().any(|batch| self.clearance(batch) != Ok(None));
        if !needs_word && !queues.contains_key(&sender) {
            return self.admit(batches, Vec::new(), acks);
        }
        let (admitted, later) = oneshot::channel();
        let queue = queues.entry(sender).or_insert_with(|| {
            spawn(self.clone().verify_in_turn(sender));
            VecDeque::new()
        });
        queue.push_back(Queued { batches, acks, verifier, admitted });
        Pending::Verifying(later)
    }

    async fn verify_in_turn(self: Rc<Self>, sender: Sender) {
        let next = || self.verifying.borrow_mut().get_mut(&sender)?.pop_front();
        while let Some(Queued { batches, acks, verifier, admitted }) = next() {
            let clearances = match verifier {
                Some(verifier) => self.verify(&batches, verifier).await,
                None => Vec::new(),
            };
            drop(admitted.send(self.admit(batches, clearances, acks)));
        }
        self.verifying.borrow_mut().remove(&sender);
    }

    async fn verify(&self, batches: &[PartitionProduce], verifier: Verifier) -> Vec<Clearance> {
        let clearances = self.ask_once(batches, &verifier).await;
        let is_stale = |(PartitionProduce { id, batch, .. }, clearance): (&PartitionProduce, &Clearance)| {
            let Ok(Some(guard)) = *clearance else { return false };
            self.get(*id).is_ok_and(|partition| partition.has_marker_since(guard, batch.header.producer_id))
        };
        if batches.iter().zip(&clearances).any(is_stale) { self.ask_once(batches, &verifier).await } else { clearances }
    }

    async fn ask_once(&self, batches: &[PartitionProduce], verifier: &Verifier) -> Vec<Clearance> {
        let mut clearances: Vec<_> = batches.iter().map(|batch| self.clearance(batch)).collect();
        let unverified = |(batch, clearance): (&PartitionProduce, _)| {
            Some((self.get(batch.id).ok().filter(|_| matches!(clearance, &Ok(Some(_))))?, batch.id.partition))
        };
        let asked: Vec<_> = batches.iter().zip(&clearances).filter_map(unverified).collect();
        let names: Vec<_> = asked.iter().map(|(partition, index)| (partition.log.topic.clone(), *index)).collect();
        if !names.is_empty()
            && let Err(code) = verifier(names).await
        {
            asked.iter().for_each(|(partition, _)| partition.refused_at.set(Some(Instant::now())));
            let refused = clearances.iter_mut().filter(|clearance| matches!(clearance, Ok(Some(_))));
            refused.for_each(|clearance| *clearance = Err(PartitionError::Unverified(code)));
        }
        clearances
    }

    /// A guard, if the coordinator has to be asked about the batch.
    fn clearance(&self, PartitionProduce { id, batch, .. }: &PartitionProduce) -> Clearance {
        let (header, partition) = (&batch.header, self.get(*id)?);
        if !header.is_transactional() {
            return Ok(None);
        }
        if !partition.is_leader() {
            partition.refused_at.set(Some(Instant::now()));
            return Err(PartitionError::NotLeader);
        }
        // A retry is answered as its original was, even if its transaction has ended since.
        if matches!(partition.log.check_sequence(header), Ok(Some(_))) {
            return Ok(None);
        }
        // By the time that the coordinator has answered, a refusal just now may be forgotten.
        partition.check_overtaking(header)?;
        Ok(partition.verification_guard(header.producer_id, header.producer_epoch))
    }
}
