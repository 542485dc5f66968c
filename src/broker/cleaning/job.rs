//! One visit of a cleaner shard to one partition.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{Either, select};

use crate::broker::{Node, Shard};
use crate::cleaner::{Allowance, CleanerShard, OFFSETS_UNKNOWN, Owner, Watch, Work, Workshop, perform};
use crate::config::TopicConfig;
use crate::partition::LogId;
use crate::runtime::sleep;
use crate::storage::{Log, StorageError};

const REGULATE_EVERY: Duration = Duration::from_millis(50);
/// At a dirty ratio of a half, the cleaner reads up to four bytes for each that was produced.
const LEAST_LEAD: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Schedule,
    Demand,
}

/// A partition, as other shards know it.
#[derive(Clone, Debug)]
pub struct Place {
    pub id: LogId,
    pub shard: usize,
    topic: Arc<str>,
    waits_for_groups: bool,
}

impl Place {
    pub fn new(node: &Node, id: LogId, topic: &Arc<str>, config: &TopicConfig) -> Self {
        let waits_for_groups = config.delete_retention_lag_max_ms > 0;
        Self { id, shard: node.owner(topic, id.partition), topic: topic.clone(), waits_for_groups }
    }
}

impl Node {
    /// Returns whether there was anything to do.
    pub(super) async fn clean(
        &self,
        cleaner: &CleanerShard,
        place: &Place,
        trigger: Trigger,
    ) -> Result<bool, StorageError> {
        let _turn = cleaner.turn().await;
        let (id, lowest_committed) = (place.id, self.lowest_committed(place).await);
        let claim = self.on_shard(place.shard, async move |shard| shard.claim(id, lowest_committed, trigger).await);
        let Some((task, watch)) = claim.await? else { return Ok(false) };
        let (allowance, began) = (Allowance::new(&self.config.cleaner), Instant::now());
        let workshop = Workshop::new(cleaner.disk.clone(), cleaner.clock.clone(), allowance, watch.clone());
        let owner = RemoteOwner { node: self, place };
        let (work, regulator) = (pin!(perform(task, &owner, &workshop)), pin!(self.regulate(&workshop, &watch)));
        let Either::Left((outcome, _)) = select(work, regulator).await;
        let name = format!("{}-{}", place.topic, id.partition);
        match &outcome {
            Ok(()) if task.work == Work::Survey => {}
            Ok(()) => {
                let (below, read, took) = (task.below, watch.progress().bytes_done, began.elapsed());
                tracing::info!("compacted {name} below offset {below}, reading {read} bytes in {took:.1?}");
            }
            Err(StorageError::Closed) => tracing::debug!("{name} changed while it was being compacted"),
            Err(error) => tracing::error!("cannot compact {name}, which is set aside for now: {error}"),
        }
        let failure = outcome.clone().err();
        self.on_shard(place.shard, async move |shard| shard.release(id, failure)).await;
        outcome.map(|()| true)
    }

    /// Has a compaction give way on the disk while producers write, for as long as it stays well ahead of them.
    async fn regulate(&self, workshop: &Workshop, watch: &Watch) -> Infallible {
        let appended_bytes = async || -> u64 {
            let of_shard = async |shard: Rc<Shard>| {
                shard.partitions.stores().iter().map(|store| store.appended_bytes()).sum::<u64>()
            };
            self.on_every_shard(of_shard).await.into_iter().sum()
        };
        let at_start = appended_bytes().await;
        let mut before = at_start;
        loop {
            sleep(REGULATE_EVERY).await;
            let now = appended_bytes().await;
            workshop.give_way(now > before && (now - at_start) * LEAST_LEAD <= watch.progress().bytes_done);
            before = now;
        }
    }

    pub(super) async fn lowest_committed(&self, place: &Place) -> i64 {
        // Should the setting have been turned on meanwhile, this makes tombstones wait.
        if !place.waits_for_groups {
            return OFFSETS_UNKNOWN;
        }
        let (topic, partition) = (place.topic.clone(), place.id.partition);
        self.on_shard(place.shard, move |shard| shard.lowest_committed(topic, partition)).await
    }
}

struct RemoteOwner<'a> {
    node: &'a Node,
    place: &'a Place,
}

impl Owner for RemoteOwner<'_> {
    async fn with_log<T, F>(&self, step: impl FnOnce(Rc<Log>) -> F + Send + 'static) -> Result<T, StorageError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StorageError>> + 'static,
    {
        let id = self.place.id;
        self.node
            .on_shard(self.place.shard, async move |shard| step(shard.open_partition(id)?.log().clone()).await)
            .await
    }
}
