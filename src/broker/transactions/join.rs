//! What a partition's leader asks before it takes a transaction's first write (KIP-890). Without this, a late write
//! could open a transaction that no marker would ever end.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use serde::{Deserialize, Serialize};

use super::from_code;
use crate::broker::Shard;
use crate::broker::questions::Ask;
use crate::cluster::TRANSACTIONS_TOPIC;
use crate::coordinator::home;
use crate::group::error_code;
use crate::txn::{Producer, check_transactional_id};

#[derive(Serialize, Deserialize)]
pub struct JoinTransaction {
    transactional_id: String,
    producer: Producer,
    partitions: Vec<(Arc<str>, i32)>,
    add: bool,
}

impl Shard {
    /// Verifies that all the partitions are in the producer's open transaction, or with `add` puts them there, wherever
    /// its coordinator is. The error is the one for a Produce response.
    pub async fn join_transaction(
        self: &Rc<Self>,
        transactional_id: &str,
        producer_id: i64,
        epoch: i16,
        partitions: Vec<(Arc<str>, i32)>,
        add: bool,
    ) -> Result<(), ResponseError> {
        if !add && !self.node.config.transactions.verify_partitions {
            return Ok(());
        }
        check_transactional_id(transactional_id)?;
        let coordinator = self.with_image(|image| {
            let home = home(image, TRANSACTIONS_TOPIC, transactional_id);
            Some(image.topic(TRANSACTIONS_TOPIC)?.partitions[home as usize].leader).filter(|leader| *leader >= 0)
        });
        let producer = Producer { id: producer_id, epoch };
        let question = JoinTransaction { transactional_id: transactional_id.into(), producer, partitions, add };
        let answer = match coordinator {
            Some(broker) => self.ask_peer(broker, question).await.map_or(Err(CoordinatorNotAvailable), from_code),
            None => Err(CoordinatorNotAvailable),
        };
        answer.map_err(|error| match error {
            ProducerFenced => InvalidProducerEpoch,
            ConcurrentTransactions if add => error,
            // Every producer retries this one, and without asking for metadata first.
            ConcurrentTransactions | CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator => {
                NotEnoughReplicas
            }
            other => other,
        })
    }
}

impl Ask for JoinTransaction {
    type Answer = i16;

    async fn answer(self, shard: Rc<Shard>) -> i16 {
        let Self { transactional_id, producer, partitions, add } = self;
        if add {
            return error_code(shard.add_to_transaction(&transactional_id, producer, partitions).await);
        }
        let present = shard.ask_transactions(&transactional_id, move |all, id| all.verify(id, producer, &partitions));
        error_code(
            present.await.and_then(|present| if present.contains(&false) { Err(InvalidTxnState) } else { Ok(()) }),
        )
    }
}
