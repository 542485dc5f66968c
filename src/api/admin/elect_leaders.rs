use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::batch::{by_topic, distinct, within};
use super::wire::{error_code, error_message, text};
use crate::api::handler::{Context, Handler};
use crate::cluster::{Election, Refusal};

const FIRST_VERSION_WITH_ERROR: i16 = 1;

impl Handler for ElectLeadersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, cx: &Context) -> ElectLeadersResponse {
        let named = self.topic_partitions.as_ref().map(|topics| {
            let all = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (&topic.topic, index)));
            Vec::from_iter(distinct(all, |&key| key).into_iter().map(|(topic, index)| (topic.to_string(), index)))
        });
        let elect =
            async |election| within(self.timeout_ms, cx.controller().elect_leaders(election, named.clone())).await?;
        let outcome = match self.election_type {
            0 => elect(Election::Preferred).await,
            1 => elect(Election::Unclean).await,
            other => Err(Refusal::new(InvalidRequest, format!("There is no election of type {other}."))),
        };
        let error = if cx.version >= FIRST_VERSION_WITH_ERROR { error_code(&outcome) } else { 0 };
        let results = outcome
            .unwrap_or_else(|refusal| named.into_iter().flatten().map(|key| (key, Err(refusal.clone()))).collect());
        let answers = results.into_iter().map(|((topic, index), result)| {
            let answer = PartitionResult::default().with_partition_id(index).with_error_code(error_code(&result));
            (topic, answer.with_error_message(error_message(&result)))
        });
        let topics = by_topic(answers).map(|(topic, answers)| {
            ReplicaElectionResult::default().with_topic(text(topic).into()).with_partition_result(answers)
        });
        ElectLeadersResponse::default().with_error_code(error).with_replica_election_results(topics.collect())
    }
}
