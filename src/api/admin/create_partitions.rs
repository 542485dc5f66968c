use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::batch::change_each_within;
use super::wire::{error_code, error_message, plain_ids};
use crate::api::handler::{Context, Handler};
use crate::cluster::NewPartitions;

impl Handler for CreatePartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=3;

    async fn handle(self, cx: &Context) -> CreatePartitionsResponse {
        let topics = self.topics.into_iter().map(|topic| {
            let assignments = topic.assignments.map(|all| all.iter().map(|one| plain_ids(&one.broker_ids)).collect());
            let growth = NewPartitions { topic: topic.name.to_string(), total: topic.count, assignments };
            (topic.name, Ok(growth))
        });
        let grow = async |topics| cx.controller().create_partitions(topics, self.validate_only).await;
        let answers = change_each_within(self.timeout_ms, topics, grow).await.into_iter().map(|(name, result)| {
            CreatePartitionsTopicResult::default()
                .with_name(name)
                .with_error_code(error_code(&result))
                .with_error_message(error_message(&result))
        });
        CreatePartitionsResponse::default().with_results(answers.collect())
    }
}
