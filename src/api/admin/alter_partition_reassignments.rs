use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::batch::{by_topic, change_each_within};
use super::wire::{error_code, error_message, plain_ids};
use crate::api::handler::{Context, Handler};
use crate::cluster::Reassignment;

impl Handler for AlterPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, cx: &Context) -> AlterPartitionReassignmentsResponse {
        let partitions = self.topics.iter().flat_map(|topic| topic.partitions.iter().map(|one| (&topic.name, one)));
        let changes = partitions.map(|(topic, asked)| {
            let reassignment = Reassignment {
                topic: topic.to_string(),
                partition: asked.partition_index,
                replicas: asked.replicas.as_deref().map(plain_ids),
                allow_replication_factor_change: self.allow_replication_factor_change,
            };
            ((topic, asked.partition_index), Ok(reassignment))
        });
        let results = change_each_within(self.timeout_ms, changes, async |all| cx.controller().reassign(all).await);
        let answers = results.await.into_iter().map(|((topic, index), result)| {
            let answer = ReassignablePartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(error_code(&result))
                .with_error_message(error_message(&result));
            (topic, answer)
        });
        let topics = by_topic(answers).map(|(topic, answers)| {
            ReassignableTopicResponse::default().with_name(topic.clone()).with_partitions(answers)
        });
        AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(self.allow_replication_factor_change)
            .with_error_message(None)
            .with_responses(topics.collect())
    }
}
