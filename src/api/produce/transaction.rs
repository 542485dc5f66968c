//! The transaction that a Produce request writes in.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use crate::broker::Shard;
use crate::partition::Verifier;
use crate::record::BatchHeader;

const FIRST_VERSION_ABORTABLE: i16 = 11;
/// From here on a producer leaves it to the broker to add its partitions (KIP-890).
const FIRST_VERSION_THAT_ADDS: i16 = 12;

#[derive(Clone)]
pub struct Transaction {
    id: Arc<str>,
    version: i16,
    /// That of the request's first transactional batch.
    producer: Option<(i64, i16)>,
}

impl Transaction {
    pub fn new(id: &str, version: i16) -> Self {
        Self { id: id.into(), version, producer: None }
    }

    /// Whether a transactional batch is of the same producer and epoch as those before it.
    pub fn takes(&mut self, header: &BatchHeader) -> bool {
        let producer = (header.producer_id, header.producer_epoch);
        *self.producer.get_or_insert(producer) == producer
    }

    /// `None` if the request has no transactional batch.
    pub fn verifier(self, shard: &Rc<Shard>) -> Option<Verifier> {
        let (Self { id, version, producer }, shard) = (self, shard.clone());
        let (producer_id, epoch) = producer?;
        Some(Box::new(move |partitions| {
            let (id, shard) = (id.clone(), shard.clone());
            Box::pin(async move {
                let add = version >= FIRST_VERSION_THAT_ADDS;
                let joined = shard.join_transaction(&id, producer_id, epoch, partitions, add).await;
                joined.map_err(|code| match code {
                    ResponseError::InvalidTxnState if version >= FIRST_VERSION_ABORTABLE => {
                        ResponseError::TransactionAbortable
                    }
                    code => code,
                })
            })
        }))
    }
}
