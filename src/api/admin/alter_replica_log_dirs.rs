use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, absolute};
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, TopicName};

use crate::api::handler::{Context, Handler};
use crate::api::scatter::ask_partitions;
use crate::broker::Shard;
use crate::partition::Partition;

impl Handler for AlterReplicaLogDirsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    async fn handle(self, cx: &Context) -> AlterReplicaLogDirsResponse {
        // As DescribeLogDirs shows them.
        let directories: Vec<_> = cx.config().log_dirs.iter().map(|dir| absolute(dir).ok()).collect();
        // As in Kafka, the last mention of a partition counts.
        let mut wanted = BTreeMap::new();
        for dir in &self.dirs {
            let store = directories.iter().position(|known| known.as_deref() == Some(Path::new(dir.path.as_str())));
            for topic in &dir.topics {
                wanted.extend(topic.partitions.iter().map(|&index| ((&topic.name, index), store)));
            }
        }
        let questions = wanted.iter().map(|(&(name, index), &store)| (name.as_str(), index, store));
        let start = async |shard: Rc<Shard>, partition: Rc<Partition>, store: Option<usize>| {
            store.map_or(Ok(()), |store| shard.move_replica(partition.log().id, store))
        };
        let outcomes = ask_partitions(cx, &cx.image(), questions, start).await;
        let mut topics = BTreeMap::<&TopicName, Vec<_>>::new();
        for ((&(name, index), store), outcome) in wanted.iter().zip(outcomes) {
            let error = match (store, outcome) {
                (None, _) => Some(ResponseError::LogDirNotFound),
                // Tools ask before a reassignment has brought the replica, and again until it has.
                (_, Err(ResponseError::NotLeaderOrFollower)) => Some(ResponseError::ReplicaNotAvailable),
                (_, outcome) => outcome.err(),
            };
            let result = AlterReplicaLogDirPartitionResult::default().with_partition_index(index);
            topics.entry(name).or_default().push(result.with_error_code(error.map_or(0, |error| error.code())));
        }
        let topics = topics.into_iter().map(|(name, partitions)| {
            AlterReplicaLogDirTopicResult::default().with_topic_name(name.clone()).with_partitions(partitions)
        });
        AlterReplicaLogDirsResponse::default().with_results(topics.collect())
    }
}
