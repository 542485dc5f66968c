use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use nix::sys::statvfs::statvfs;

use super::wire::text;
use crate::api::handler::{Context, Handler};
use crate::broker::Shard;
use crate::cluster::Image;
use crate::partition::LogId;
use crate::storage::Log;

/// What one shard keeps in one directory.
struct Share {
    directory: PathBuf,
    failed: bool,
    logs: Vec<(Arc<str>, DescribeLogDirsPartition)>,
}

impl Handler for DescribeLogDirsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;

    async fn handle(self, cx: &Context) -> DescribeLogDirsResponse {
        let wanted = self.topics.map(|topics| Arc::new(log_ids(&cx.image(), &topics)));
        let shares = cx.shard().node.on_every_shard(async move |shard| shares(shard, wanted.as_deref())).await;
        let mut results = Vec::new();
        for directory in &cx.config().log_dirs {
            let shares = shares.iter().flatten().filter(|share| share.directory == *directory);
            let directory = directory.clone();
            // Both calls can block.
            let result = cx.shard().decoder.run(move || describe_directory(directory)).await;
            results.push(if shares.clone().any(|share| share.failed) {
                result.with_error_code(ResponseError::KafkaStorageError.code())
            } else {
                result.with_topics(by_topic(shares))
            });
        }
        DescribeLogDirsResponse::default().with_results(results)
    }
}

fn log_ids(image: &Image, topics: &[DescribableLogDirTopic]) -> HashSet<LogId> {
    let known = topics.iter().filter_map(|asked| Some((image.topic(&asked.topic)?.id, &asked.partitions)));
    known.flat_map(|(topic, indexes)| indexes.iter().map(move |&partition| LogId { topic, partition })).collect()
}

fn shares(shard: Rc<Shard>, wanted: Option<&HashSet<LogId>>) -> Vec<Share> {
    let shares = shard.partitions.stores().iter().map(|store| {
        let logs = store.logs().into_iter();
        let logs = logs.filter(|log| !log.is_deleted() && wanted.is_none_or(|wanted| wanted.contains(&log.id)));
        let describe = |log: Rc<Log>| {
            // Only a copy that is on its way from another directory can be behind.
            let lag = shard.partitions.get(log.id).map_or(0, |current| current.log().end() - log.end());
            let described = DescribeLogDirsPartition::default().with_partition_index(log.id.partition);
            let described = described.with_partition_size(log.size() as i64).with_offset_lag(lag.max(0));
            let is_current = shard.partitions.get(log.id).is_ok_and(|current| Rc::ptr_eq(current.log(), &log));
            (log.topic.clone(), described.with_is_future_key(!is_current))
        };
        let logs = logs.map(describe).collect();
        Share { directory: store.data_dir().to_owned(), failed: store.failure().is_some(), logs }
    });
    shares.collect()
}

fn describe_directory(directory: PathBuf) -> DescribeLogDirsResult {
    let directory = std::path::absolute(&directory).unwrap_or(directory);
    let result = DescribeLogDirsResult::default().with_log_dir(text(directory.to_string_lossy()));
    let Ok(space) = statvfs(&directory) else { return result.with_error_code(ResponseError::KafkaStorageError.code()) };
    let bytes = |blocks: u64| i64::try_from(blocks.saturating_mul(space.fragment_size())).unwrap_or(i64::MAX);
    result.with_total_bytes(bytes(space.blocks())).with_usable_bytes(bytes(space.blocks_available()))
}

fn by_topic<'a>(shares: impl Iterator<Item = &'a Share>) -> Vec<DescribeLogDirsTopic> {
    let mut topics = BTreeMap::<&str, Vec<_>>::new();
    for (topic, partition) in shares.flat_map(|share| &share.logs) {
        topics.entry(topic).or_default().push(partition.clone());
    }
    let topics = topics.into_iter().map(|(name, mut partitions)| {
        partitions.sort_by_key(|partition| partition.partition_index);
        DescribeLogDirsTopic::default().with_name(text(name).into()).with_partitions(partitions)
    });
    topics.collect()
}
