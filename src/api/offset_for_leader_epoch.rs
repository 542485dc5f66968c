use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::handler::{Context, Handler};
use super::scatter::ask_partitions;
use crate::partition::Partition;

impl Handler for OffsetForLeaderEpochRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=4;

    async fn handle(self, cx: &Context) -> OffsetForLeaderEpochResponse {
        let questions = self.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions
                .map(|asked| (topic.topic.as_str(), asked.partition, (asked.current_leader_epoch, asked.leader_epoch)))
        });
        let find = async |_, partition: Rc<Partition>, (current, wanted)| {
            partition.check_leader(current).map(|()| partition.end_of_epoch(wanted))
        };
        let mut answers = ask_partitions(cx, &cx.image(), questions, find).await.into_iter();
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
                let response = EpochEndOffset::default().with_partition(asked.partition);
                match answer {
                    Ok(Some((epoch, end))) => response.with_leader_epoch(epoch).with_end_offset(end),
                    Ok(None) => response,
                    Err(error) => response.with_error_code(error.code()),
                }
            });
            OffsetForLeaderTopicResult::default().with_topic(topic.topic.clone()).with_partitions(partitions.collect())
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }
}
