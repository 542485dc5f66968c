use std::ops::RangeInclusive;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::batch::{by_topic, distinct};
use super::wire::{broker_ids, text};
use crate::api::handler::{Context, Handler};
use crate::partition::{LogId, PartitionInfo};

impl Handler for ListPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, cx: &Context) -> ListPartitionReassignmentsResponse {
        let image = cx.image();
        let moving: Vec<_> = match &self.topics {
            None => image.partitions().filter(|(_, _, partition)| partition.is_reassigning()).collect(),
            Some(topics) => {
                let known = topics.iter().filter_map(|asked| Some((image.topic(&asked.name)?.id, asked)));
                let ids = known.flat_map(|(topic, asked)| {
                    asked.partition_indexes.iter().map(move |&partition| LogId { topic, partition })
                });
                let found = ids.filter_map(|id| image.partition(id).map(|(topic, partition)| (topic, id, partition)));
                distinct(found.filter(|(_, _, partition)| partition.is_reassigning()), |&(_, id, _)| id)
            }
        };
        let moving = moving.into_iter().map(|(topic, id, partition)| (&*topic.name, describe(id, partition)));
        let topics = by_topic(moving).map(|(name, partitions)| {
            OngoingTopicReassignment::default().with_name(text(name).into()).with_partitions(partitions)
        });
        ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect())
    }
}

fn describe(id: LogId, partition: &PartitionInfo) -> OngoingPartitionReassignment {
    // What a replaced reassignment has left behind is in both lists, which Kafka's tools do not expect.
    let adding = partition.adding.iter().filter(|replica| !partition.removing.contains(replica));
    OngoingPartitionReassignment::default()
        .with_partition_index(id.partition)
        .with_replicas(broker_ids(&partition.replicas))
        .with_adding_replicas(adding.map(|&replica| replica.into()).collect())
        .with_removing_replicas(broker_ids(&partition.removing))
}
