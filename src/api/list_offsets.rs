use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::handler::{Context, Handler};
use super::scatter::ask_partitions;
use crate::broker::Shard;
use crate::partition::{Isolation, OffsetQuery, Partition};

/// `None` asks about tiered storage, which holds nothing.
fn query(timestamp: i64, version: i16) -> Result<Option<OffsetQuery>, ResponseError> {
    match (timestamp, version) {
        (0.., _) => Ok(Some(OffsetQuery::Since(timestamp))),
        (-1, _) => Ok(Some(OffsetQuery::Latest)),
        (-2, _) | (-4, 8..) => Ok(Some(OffsetQuery::Earliest)),
        (-3, 7..) => Ok(Some(OffsetQuery::MaxTimestamp)),
        (-5, 9..) => Ok(None),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

impl Handler for ListOffsetsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=10;

    async fn handle(self, cx: &Context) -> ListOffsetsResponse {
        let asked =
            || self.topics.iter().flat_map(|topic| topic.partitions.iter().map(|asked| (topic.name.as_str(), asked)));
        let mut mentions = HashMap::<_, usize>::new();
        asked().for_each(|(name, asked)| *mentions.entry((name, asked.partition_index)).or_default() += 1);
        let queries: Vec<_> = asked()
            .map(|(name, asked)| match mentions[&(name, asked.partition_index)] {
                1 => query(asked.timestamp, cx.version),
                _ => Err(ResponseError::InvalidRequest),
            })
            .collect();
        let questions = (asked().zip(&queries)).map(|((name, asked), query)| {
            (name, asked.partition_index, (asked.current_leader_epoch, query.unwrap_or(None)))
        });
        let isolation = Isolation::from_wire(self.isolation_level);
        let find = move |shard: Rc<Shard>, partition: Rc<Partition>, (epoch, query)| async move {
            partition.check_leader(epoch)?;
            match query {
                Some(query) => partition.find_offset(query, isolation, &shard.decoder).await,
                None => Ok(None),
            }
        };
        let answers = ask_partitions(cx, &cx.image(), questions, find).await;
        let mut answers = queries.iter().zip(answers).map(|(query, answer)| query.and(answer));
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
                let response = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
                match answer {
                    Ok(Some(found)) => (response.with_offset(found.offset).with_timestamp(found.timestamp))
                        .with_leader_epoch(if cx.version >= 4 { found.leader_epoch } else { -1 }),
                    Ok(None) => response,
                    // Older clients do not know this code, and would not retry.
                    Err(ResponseError::OffsetNotAvailable) if cx.version < 5 => {
                        response.with_error_code(ResponseError::LeaderNotAvailable.code())
                    }
                    Err(error) => response.with_error_code(error.code()),
                }
            });
            ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}
