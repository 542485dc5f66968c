use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ProducerId, TopicName, TransactionalId,
};

use crate::api::coordinator::ask_each;
use crate::api::handler::{Context, Handler, detached};
use crate::txn::{Transactions, check_transactional_id};

impl Handler for DescribeTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, cx: &Context) -> DescribeTransactionsResponse {
        let answers = ask_each(cx, self.transactional_ids, |id| id, describe).await.into_iter().map(|(id, answer)| {
            let refused = |error: ResponseError| TransactionState::default().with_error_code(error.code());
            answer.unwrap_or_else(refused).with_transactional_id(id)
        });
        DescribeTransactionsResponse::default().with_transaction_states(answers.collect())
    }
}

fn describe(all: &mut Transactions, id: &TransactionalId) -> Result<TransactionState, ResponseError> {
    check_transactional_id(id)?;
    let found = all.get(id).ok_or(ResponseError::TransactionalIdNotFound)?;
    let topics = found.partitions.iter().map(|(topic, partitions)| {
        TopicData::default()
            .with_topic(TopicName(detached(topic)))
            .with_partitions(partitions.iter().copied().collect())
    });
    Ok(TransactionState::default()
        .with_transaction_state(found.state.name().into())
        .with_transaction_timeout_ms(found.timeout_ms)
        .with_transaction_start_time_ms(found.started_at)
        .with_producer_id(ProducerId(found.producer.id))
        .with_producer_epoch(found.producer.epoch)
        .with_topics(topics.collect()))
}
