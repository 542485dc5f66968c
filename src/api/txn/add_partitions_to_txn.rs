use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::code;
use crate::api::handler::{Context, Handler};
use crate::api::scatter::partition_of;
use crate::txn::Producer;

/// From this version on, the request is a broker's, and may be about many transactions.
const BATCHED: i16 = 4;

impl Handler for AddPartitionsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, cx: &Context) -> AddPartitionsToTxnResponse {
        let mut response = AddPartitionsToTxnResponse::default();
        if cx.version < BATCHED {
            let asked = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(self.v3_and_below_transactional_id)
                .with_producer_id(self.v3_and_below_producer_id)
                .with_producer_epoch(self.v3_and_below_producer_epoch)
                .with_topics(self.v3_and_below_topics);
            return response.with_results_by_topic_v3_and_below(serve(cx, &asked).await.topic_results);
        }
        // Enough to share rounds of the journal, without a task for each of a huge request's entries.
        const AT_ONCE: usize = 256;
        for batch in self.transactions.chunks(AT_ONCE) {
            let results = futures::future::join_all(batch.iter().map(|asked| serve(cx, asked)));
            response.results_by_transaction.extend(results.await);
        }
        response
    }
}

async fn serve(cx: &Context, asked: &AddPartitionsToTxnTransaction) -> AddPartitionsToTxnResult {
    let mut errors = errors(cx, asked).await.into_iter();
    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut errors).map(|(index, error)| {
            let result = AddPartitionsToTxnPartitionResult::default().with_partition_index(*index);
            result.with_partition_error_code(error.map_or(0, |error| code(error, cx.version >= 2)))
        });
        let result = AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone());
        result.with_results_by_partition(partitions.collect())
    });
    let result = AddPartitionsToTxnResult::default().with_transactional_id(asked.transactional_id.clone());
    result.with_topic_results(topics.collect())
}

/// One for each partition, in the request's order.
async fn errors(cx: &Context, asked: &AddPartitionsToTxnTransaction) -> Vec<Option<ResponseError>> {
    let image = cx.image();
    let find = |name: &str, index| match image.topic(name) {
        Some(topic) if topic.is_internal() && cx.version < BATCHED => Err(ResponseError::TopicAuthorizationFailed),
        Some(topic) => partition_of(topic, index).map(|_| (topic.name.clone(), index)),
        None => Err(ResponseError::UnknownTopicOrPartition),
    };
    let named = asked.topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| find(&topic.name, *index)));
    let found: Vec<_> = named.collect();
    if found.iter().any(Result::is_err) {
        return found.into_iter().map(|it| it.err().or(Some(ResponseError::OperationNotAttempted))).collect();
    }
    let (count, partitions) = (found.len(), found.into_iter().flatten().collect::<Vec<_>>());
    let (id, producer) = (&asked.transactional_id, Producer { id: asked.producer_id.0, epoch: asked.producer_epoch });
    if !asked.verify_only {
        return vec![cx.shard().add_to_transaction(id, producer, partitions).await.err(); count];
    }
    let absent = if cx.version >= 5 { ResponseError::TransactionAbortable } else { ResponseError::InvalidTxnState };
    match cx.shard().ask_transactions(id, move |all, id| all.verify(id, producer, &partitions)).await {
        Ok(present) => present.into_iter().map(|present| (!present).then_some(absent)).collect(),
        Err(error) => vec![Some(error); count],
    }
}
