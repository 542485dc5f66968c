//! Compaction across the cluster: asking the brokers that have a topic's replicas, or its consumers' offsets.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::broker::questions::Ask;
use crate::broker::{Shard, Unreachable};
use crate::cleaner::{CompactionError, CompactionStatus, OFFSETS_UNKNOWN};
use crate::cluster::{OFFSETS_TOPIC, Topic};
use crate::partition::NO_LEADER;

/// Of the partitions of a topic that the broker leads.
#[derive(Serialize, Deserialize)]
pub struct StatusOfLed(Uuid);

/// Every replica of a topic that the broker has.
#[derive(Serialize, Deserialize)]
pub struct CompactNow(Uuid);

/// Among the groups that the broker coordinates.
#[derive(Clone, Serialize, Deserialize)]
pub struct LowestCommitted {
    topic: Arc<str>,
    partition: i32,
}

impl Ask for StatusOfLed {
    type Answer = Vec<CompactionStatus>;

    async fn answer(self, shard: Rc<Shard>) -> Self::Answer {
        let Some(topic) = shard.image().topic_by_id(self.0).cloned() else { return Vec::new() };
        shard.node.status_of_led(&topic).await
    }
}

impl Ask for CompactNow {
    type Answer = Result<(), CompactionError>;

    async fn answer(self, shard: Rc<Shard>) -> Self::Answer {
        let Some(topic) = shard.image().topic_by_id(self.0).cloned() else { return Ok(()) };
        shard.node.compact_own_replicas(&topic).await
    }
}

impl Ask for LowestCommitted {
    /// For each coordinator that has loaded, its partition of the offsets topic and the offset.
    type Answer = Vec<(i32, i64)>;

    async fn answer(self, shard: Rc<Shard>) -> Self::Answer {
        let lowest = async move |shard: Rc<Shard>| shard.groups.lowest_committed(&self.topic, self.partition).await;
        shard.node.on_every_shard(lowest).await.concat()
    }
}

fn leaders(topic: &Topic) -> BTreeSet<i32> {
    topic.partitions.iter().map(|info| info.leader).filter(|&leader| leader != NO_LEADER).collect()
}

impl Shard {
    /// One for each partition, in order, as its leader sees it.
    pub async fn compaction_report(self: Rc<Self>, topic: &Topic) -> Vec<CompactionStatus> {
        let unknown = |(info, partition): (&crate::cluster::PartitionInfo, i32)| {
            CompactionStatus::unknown(
                partition,
                match info.leader {
                    NO_LEADER => "it has no leader".into(),
                    leader => format!("its leader, broker {leader}, did not say"),
                },
            )
        };
        let mut report: Vec<_> = topic.partitions.iter().zip(0..).map(unknown).collect();
        let asked = leaders(topic).into_iter().map(|leader| self.ask_peer(leader, StatusOfLed(topic.id)));
        for status in join_all(asked).await.into_iter().flatten().flatten() {
            if let Some(slot) = report.get_mut(status.partition as usize) {
                *slot = status;
            }
        }
        report
    }

    /// Rolls and compacts every replica on the brokers that are up, and returns when all are done.
    pub async fn compact_everywhere(self: Rc<Self>, topic: &Topic) -> Result<Result<(), CompactionError>, Unreachable> {
        let image = self.image();
        let replicas = topic.partitions.iter().flat_map(|info| &info.replicas).copied();
        let brokers: BTreeSet<_> = replicas.filter(|&broker| image.live_incarnation(broker).is_some()).collect();
        let outcomes = join_all(brokers.into_iter().map(|broker| self.ask_peer(broker, CompactNow(topic.id)))).await;
        outcomes.into_iter().collect()
    }

    /// The lowest offset that any group has committed, or `i64::MAX`.
    pub(super) async fn lowest_committed(self: Rc<Self>, topic: Arc<str>, partition: i32) -> i64 {
        let Some(offsets) = self.image().topic(OFFSETS_TOPIC).cloned() else { return i64::MAX };
        let question = LowestCommitted { topic, partition };
        let asked = leaders(&offsets).into_iter().map(|leader| self.ask_peer(leader, question.clone()));
        let (coordinators, lowest): (BTreeSet<i32>, Vec<i64>) =
            join_all(asked).await.into_iter().flatten().flatten().unzip();
        let lowest = lowest.into_iter().min().filter(|_| coordinators.len() == offsets.partitions.len());
        lowest.unwrap_or(OFFSETS_UNKNOWN)
    }
}
