use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::handler::{Context, Handler};
use super::scatter::ask_partitions;
use crate::partition::Partition;
use crate::storage::ProducerView;

impl Handler for DescribeProducersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    /// Any replica answers, as in Kafka.
    async fn handle(self, cx: &Context) -> DescribeProducersResponse {
        // Naming a partition again and again must not multiply its list.
        let mut named = HashSet::new();
        let asked = self
            .topics
            .iter()
            .flat_map(|topic| topic.partition_indexes.iter().map(|&index| (topic.name.as_str(), index)));
        let questions = asked.map(|(name, index)| (name, index, named.insert((name, index))));
        let list =
            async |_, partition: Rc<Partition>, is_first: bool| Ok(is_first.then(|| partition.log().producers()));
        let mut answers = ask_partitions(cx, &cx.image(), questions, list).await.into_iter();
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().zip(&mut answers).map(|(&index, answer)| {
                let response = PartitionResponse::default().with_partition_index(index).with_error_message(None);
                match answer.and_then(|producers| producers.ok_or(ResponseError::InvalidRequest)) {
                    Ok(producers) => response.with_active_producers(producers.into_iter().map(state).collect()),
                    Err(error) => response.with_error_code(error.code()),
                }
            });
            TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    }
}

fn state(producer: ProducerView) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence.unwrap_or(-1))
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(-1))
        .with_current_txn_start_offset(producer.transaction_start.unwrap_or(-1))
}
