use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse, TopicName};

use crate::api::handler::{Context, Handler};
use crate::api::scatter::{Scatter, partition_of};
use crate::broker::Shard;
use crate::cluster::Image;
use crate::partition::LogId;

impl Handler for DeleteRecordsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, cx: &Context) -> DeleteRecordsResponse {
        // As in Kafka, the last mention of a partition counts.
        let mut offsets = BTreeMap::new();
        for topic in &self.topics {
            offsets.extend(topic.partitions.iter().map(|asked| ((&topic.name, asked.partition_index), asked.offset)));
        }
        let (image, mut scatter, mut outcomes) = (cx.image(), Scatter::new(cx.shard(), 0), Vec::new());
        for ((name, index), offset) in offsets {
            match deletable(&image, name, index) {
                Ok(id) => scatter.push(cx.shard().node.owner(name, index), (name, index), (id, offset)),
                Err(error) => outcomes.push(((name, index), Err(error))),
            }
        }
        let patience = Duration::from_millis(self.timeout_ms.max(0).unsigned_abs().into());
        for (partitions, results) in scatter.send(cx.shard(), move |shard, all| delete_all(shard, all, patience)).await
        {
            outcomes.extend(partitions.into_iter().zip(results));
        }
        let mut topics = BTreeMap::<&TopicName, Vec<_>>::new();
        for ((name, index), outcome) in outcomes {
            let result = DeleteRecordsPartitionResult::default()
                .with_partition_index(index)
                .with_low_watermark(outcome.unwrap_or(-1))
                .with_error_code(outcome.err().map_or(0, |error| error.code()));
            topics.entry(name).or_default().push(result);
        }
        let topics = topics.into_iter().map(|(name, partitions)| {
            DeleteRecordsTopicResult::default().with_name(name.clone()).with_partitions(partitions)
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}

fn deletable(image: &Image, name: &str, index: i32) -> Result<LogId, ResponseError> {
    let topic = image.topic(name).ok_or(ResponseError::UnknownTopicOrPartition)?;
    let id = partition_of(topic, index)?;
    if topic.is_internal() {
        Err(ResponseError::InvalidTopicException)
    } else if topic.config.compact && !topic.config.delete {
        Err(ResponseError::PolicyViolation)
    } else {
        Ok(id)
    }
}

/// All at once, so that they share a sync.
async fn delete_all(
    shard: Rc<Shard>,
    offsets: Vec<(LogId, i64)>,
    patience: Duration,
) -> Vec<Result<i64, ResponseError>> {
    let delete = async |(id, offset)| shard.partitions.get(id)?.delete_records(offset, patience).await;
    let results = join_all(offsets.into_iter().map(delete)).await;
    results.into_iter().map(|result| result.map_err(|error| error.code())).collect()
}
