//! Finding a key's latest value among a topic's partitions.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::questions::Ask;
use super::{Node, Shard, Unreachable};
use crate::cleaner::Cleaners;
use crate::cleaner::keys::{KeyError, KeyIndexes, KeyLimits, Latest, SealJob, Workspace};
use crate::cluster::Topic;
use crate::partition::{LogId, NO_LEADER, PartitionError};
use crate::runtime::{self, Clock, Disk, Helper, timeout};

/// How many of its partitions a shard asks at a time.
const CONCURRENT_PARTITIONS: usize = 16;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const PARTITIONS_BETWEEN_YIELDS: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum LookupError {
    #[error("the topic does not exist")]
    NoTopic,
    #[error("the topic is not compacted: its cleanup.policy does not include compact")]
    NotCompacted,
    #[error("the topic has no partition {partition}: its last is {last}")]
    NoPartition { partition: i32, last: i32 },
    #[error("partition {partition}: {cause}")]
    Partition { partition: i32, cause: KeyError },
    #[error("partition {partition} {why}; try again")]
    Unavailable { partition: i32, why: String },
    #[error(transparent)]
    Broker(#[from] Unreachable),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
}

/// Asks a broker about partitions that it leads.
#[derive(Serialize, Deserialize)]
pub struct LookUp {
    topic: Uuid,
    name: Arc<str>,
    partitions: Vec<i32>,
    key: Vec<u8>,
}

type Outcome = Result<Option<Found>, LookupError>;

/// The calling shard's key indexes. `disk` is that of its stores.
pub fn start_key_indexes(
    disk: Rc<dyn Disk>,
    clock: Rc<dyn Clock>,
    limits: KeyLimits,
    decoder: Helper,
    cleaners: Cleaners,
) -> Rc<KeyIndexes> {
    let sealer =
        move |job: SealJob| Box::pin(cleaners.run(|cleaner| job.run(cleaner.disk.clone(), cleaner.clock.clone()))) as _;
    let indexes = KeyIndexes::new(Workspace::new(disk, clock, limits, Some(decoder)), Box::new(sealer));
    runtime::spawn(runtime::in_background(indexes.clone().keep_up()));
    indexes
}

impl Node {
    /// The latest committed record with `key`, which may be a tombstone. Among partitions the latest timestamp wins.
    pub async fn look_up(&self, topic: String, partition: Option<i32>, key: Bytes) -> Outcome {
        // This shard has work to do anyway, and is the only one if a single partition is asked.
        let first = self.owner(&topic, partition.unwrap_or(0));
        self.on_shard(first, async move |shard| {
            let outcome = shard.ask_leaders(&*shard.compacted_topic(&topic)?, partition, key).await;
            // The topic may have changed meanwhile, which is then the reason for any failure.
            shard.compacted_topic(&topic).and(outcome)
        })
        .await
    }
}

impl Shard {
    fn compacted_topic(&self, name: &str) -> Result<Arc<Topic>, LookupError> {
        let topic = self.with_image(|image| image.topic(name).cloned()).ok_or(LookupError::NoTopic)?;
        if topic.config.compact { Ok(topic) } else { Err(LookupError::NotCompacted) }
    }

    async fn ask_leaders(self: &Rc<Self>, topic: &Topic, only: Option<i32>, key: Bytes) -> Outcome {
        let last = topic.partitions.len() as i32 - 1;
        let partitions = match only {
            Some(partition) if !(0..=last).contains(&partition) => {
                return Err(LookupError::NoPartition { partition, last });
            }
            Some(partition) => partition..=partition,
            None => 0..=last,
        };
        let mut shares = BTreeMap::<i32, Vec<i32>>::new();
        for partition in partitions {
            match topic.partitions[partition as usize].leader {
                NO_LEADER => return Err(LookupError::Unavailable { partition, why: "has no leader".into() }),
                leader => shares.entry(leader).or_default().push(partition),
            }
        }
        let asked = shares.into_iter().map(|(leader, partitions)| {
            self.ask_peer(leader, LookUp { topic: topic.id, name: topic.name.clone(), partitions, key: key.to_vec() })
        });
        join_all(asked).await.into_iter().try_fold(None, |newest, answer| newer(Ok(newest), answer?))
    }

    async fn ask_partition(&self, id: LogId, key: &[u8]) -> Outcome {
        let unavailable = |why: &str| LookupError::Unavailable { partition: id.partition, why: why.into() };
        let partition = self.partitions.get(id).ok().filter(|partition| partition.is_leader());
        let partition = partition.ok_or_else(|| unavailable("is changing its leader"))?;
        if !partition.knows_last_stable_offset() {
            return Err(unavailable("has a new leader that does not know yet which transactions have ended"));
        }
        let (weak, epoch) = (Rc::downgrade(&partition), partition.leader_epoch());
        let failed = |cause| LookupError::Partition { partition: id.partition, cause };
        // A record with `acks=1` is acknowledged once it is written, so the search goes beyond the high watermark.
        // Only an answer from there has to wait until it is committed. It stops at an undecided transaction.
        let written = move || {
            let partition = weak.upgrade().filter(|it| it.config().compact)?;
            let (log, high_watermark) = (partition.log(), partition.high_watermark());
            Some(log.written().offset.min(log.first_unstable(high_watermark).unwrap_or(i64::MAX)))
        };
        let latest = self.keys.latest(partition.log(), written, key).await.map_err(failed)?;
        partition.check_leader(epoch).map_err(|_| unavailable("is changing its leader"))?;
        let Some(Latest { offset, timestamp, value }) = latest else { return Ok(None) };
        if offset >= partition.high_watermark() {
            match timeout(COMMIT_TIMEOUT, partition.committed_below(offset + 1)).await {
                Some(Ok(())) => {}
                Some(Err(PartitionError::Storage(error))) => return Err(failed(KeyError::Failed(error.to_string()))),
                _ => return Err(unavailable("has a record for the key that is not committed yet")),
            }
        }
        Ok(Some(Found { partition: id.partition, offset, timestamp, value: value.map(Vec::from) }))
    }
}

impl Ask for LookUp {
    type Answer = Outcome;

    async fn answer(self, here: Rc<Shard>) -> Outcome {
        let (mut shares, key) = (vec![Vec::new(); here.node.mailboxes.len()], Bytes::from(self.key));
        for partition in self.partitions {
            shares[here.node.owner(&self.name, partition)].push(LogId { topic: self.topic, partition });
        }
        let asked = shares.into_iter().enumerate().filter(|(_, ids)| !ids.is_empty()).map(|(owner, ids)| {
            let key = key.clone();
            here.node.on_shard(owner, async move |shard| {
                let outcomes = stream::iter(ids).enumerate().then(pace).map(|id| shard.ask_partition(id, &key));
                outcomes.buffer_unordered(CONCURRENT_PARTITIONS).fold(Ok(None), async |a, b| newer(a, b)).await
            })
        });
        join_all(asked).await.into_iter().fold(Ok(None), newer)
    }
}

/// Partitions whose filters are in memory answer without ever waiting.
async fn pace((nth, id): (usize, LogId)) -> LogId {
    if (nth + 1).is_multiple_of(PARTITIONS_BETWEEN_YIELDS) {
        runtime::yield_now().await;
    }
    id
}

/// A partition that fails may hold the newest record, so its failure is everyone's.
fn newer(one: Outcome, other: Outcome) -> Outcome {
    Ok(one?.into_iter().chain(other?).max_by_key(|found| (found.timestamp, found.partition)))
}
