//! Asking a transaction coordinator of this broker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use crate::broker::Shard;
use crate::cluster::{Image, TRANSACTIONS_TOPIC};
use crate::coordinator::home;
use crate::runtime::timeout;
use crate::txn::{Producer, Setback, Transactions, check_transactional_id};

/// A producer begins its next transaction while the markers of the last are on their way. Waiting for them here
/// saves it a refusal and a pause.
const MARKER_PATIENCE: Duration = Duration::from_secs(1);

impl Shard {
    /// Runs `input` on the coordinator of `id`, again if it has to wait, and answers once that is committed.
    pub async fn ask_transactions<T: Send + 'static>(
        &self,
        id: &str,
        input: impl Fn(&mut Transactions, &str) -> Result<T, Setback> + Send + 'static,
    ) -> Result<T, ResponseError> {
        check_transactional_id(id)?;
        let (home, id) = (self.with_image(|image| home(image, TRANSACTIONS_TOPIC, id)), id.to_owned());
        let owner = self.node.owner(TRANSACTIONS_TOPIC, home);
        self.node.on_shard(owner, move |shard| async move { shard.ask_own_host(home, &id, input).await }).await
    }

    async fn ask_own_host<T>(
        &self,
        home: i32,
        id: &str,
        input: impl Fn(&mut Transactions, &str) -> Result<T, Setback>,
    ) -> Result<T, ResponseError> {
        let (host, began, mut producer_id) = (self.transactions.host(home)?, Instant::now(), None);
        loop {
            host.room().await?;
            let (answer, basis) = host.step(|all| {
                producer_id.take().into_iter().for_each(|fresh| all.supply_producer_id(fresh));
                input(all, id)
            })?;
            match answer {
                Ok(answer) => return host.committed(basis).await.map(|()| answer),
                Err(Setback::Refused(error)) => return host.committed(basis).await.and(Err(error)),
                Err(Setback::NeedsProducerId) => producer_id = Some(self.new_producer_id().await?),
                Err(Setback::AwaitsMarkers) => {
                    let written = host.until(|all| all.get(id).is_none_or(|found| !found.state.awaits_markers()));
                    let left =
                        MARKER_PATIENCE.checked_sub(began.elapsed()).ok_or(ResponseError::ConcurrentTransactions)?;
                    timeout(left, written).await;
                }
            }
        }
    }

    pub async fn add_to_transaction(
        &self,
        id: &str,
        producer: Producer,
        partitions: Vec<(Arc<str>, i32)>,
    ) -> Result<(), ResponseError> {
        let add = move |all: &mut Transactions, id: &str| {
            // By the coordinator's own metadata, so that a partition which it or a successor cannot find was deleted.
            let exists = |image: &Image, (topic, index): &(Arc<str>, i32)| {
                image.topic(topic).is_some_and(|topic| (0..topic.partitions.len() as i32).contains(index))
            };
            if !Shard::current().with_image(|image| partitions.iter().all(|partition| exists(image, partition))) {
                return Err(ResponseError::UnknownTopicOrPartition.into());
            }
            all.add_partitions(id, producer, &partitions)
        };
        self.ask_transactions(id, add).await
    }

    pub async fn new_producer_id(&self) -> Result<i64, ResponseError> {
        self.node.controller.allocate_producer_id().await.map_err(|_| ResponseError::CoordinatorLoadInProgress)
    }
}
