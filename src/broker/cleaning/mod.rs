//! Retention and compaction across the shards: the data shards say what is due, and the cleaner shards do it.

mod claims;
mod cluster;
mod job;
mod rounds;

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

pub(super) use self::claims::{Claims, situation};
pub(super) use self::cluster::{CompactNow, LowestCommitted, StatusOfLed};
use self::job::{Place, Trigger};
use super::{Node, Shard};
use crate::cleaner::{CompactionError, CompactionStatus};
use crate::cluster::{PartitionInfo, Topic};
use crate::partition::LogId;
use crate::runtime::{sleep, timeout};
use crate::storage::StorageError;

/// Partitions whose status is being asked for at once.
const STATUS_BATCH: usize = 64;
const ROLL_POLL: Duration = Duration::from_millis(5);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const ROLL_TIMEOUT: Duration = Duration::from_secs(60);
/// DeleteRecords can take away a compaction's input, which is no reason to fail.
const ON_DEMAND_ATTEMPTS: usize = 3;

impl Node {
    async fn status_of_led(&self, topic: &Topic) -> Vec<CompactionStatus> {
        let status = |place: Place| async move {
            let lowest_committed = self.lowest_committed(&place).await;
            self.on_shard(place.shard, async move |shard| shard.compaction_status(place.id, lowest_committed)).await
        };
        let led = self.places(topic, |info| info.leader == self.config.node_id);
        let found: Vec<_> = stream::iter(led).map(status).buffered(STATUS_BATCH).collect().await;
        found.into_iter().flatten().collect()
    }

    /// Rolls and compacts each of them, whatever its dirty ratio, and returns when all are done.
    /// One that fails does not stop the others.
    async fn compact_own_replicas(&self, topic: &Topic) -> Result<(), CompactionError> {
        if !topic.config.compact {
            return Err(CompactionError::NotCompacted);
        }
        if let Some(setting) = self.cleaner_disabled_by() {
            return Err(CompactionError::Disabled { setting: setting.into() });
        }
        // All roll at once, so that their files are completed together.
        let roll = |place: Place| {
            let id = place.id;
            (self.on_shard(place.shard, async move |shard| shard.roll(id).await), place)
        };
        let own = self.places(topic, |info| info.replicas.contains(&self.config.node_id));
        let rolling: Vec<_> = own.into_iter().map(roll).collect();
        let compact = |(rolled, place): (_, Place)| self.compact_once_rolled(rolled, place);
        let outcomes: Vec<_> = stream::iter(rolling).map(compact).buffered(self.config.cleaner.threads).collect().await;
        outcomes.into_iter().collect()
    }

    async fn compact_once_rolled(
        &self,
        rolled: impl Future<Output = Result<(), StorageError>>,
        place: Place,
    ) -> Result<(), CompactionError> {
        let (node, partition) = (self.clone(), place.id.partition);
        let failed = |cause| match cause {
            StorageError::Closed => CompactionError::Interrupted { partition },
            cause => CompactionError::Failed { partition, cause },
        };
        rolled.await.map_err(failed)?;
        let attempts = self.cleaners.run(async move |cleaner| {
            for _ in 0..ON_DEMAND_ATTEMPTS {
                match node.clean(&cleaner, &place, Trigger::Demand).await {
                    Err(StorageError::Closed) => {}
                    outcome => return outcome.map(drop),
                }
            }
            Err(StorageError::Closed)
        });
        attempts.await.map_err(failed)
    }

    fn places(&self, topic: &Topic, is_wanted: impl Fn(&PartitionInfo) -> bool) -> Vec<Place> {
        let place = |partition| Place::new(self, LogId { topic: topic.id, partition }, &topic.name, &topic.config);
        (0..).zip(&topic.partitions).filter(|(_, info)| is_wanted(info)).map(|(number, _)| place(number)).collect()
    }

    fn cleaner_disabled_by(&self) -> Option<&'static str> {
        match &self.config.cleaner {
            cleaner if !cleaner.enable => Some("log.cleaner.enable=false"),
            cleaner if cleaner.threads == 0 => Some("log.cleaner.threads=0"),
            _ => None,
        }
    }
}

impl Shard {
    /// Seals the active segment, and waits until the cleaner could read every record so far.
    async fn roll(&self, id: LogId) -> Result<(), StorageError> {
        let partition = self.partitions.get(id).map_err(|_| StorageError::Closed)?;
        let (log, end) = (partition.log(), partition.log().end());
        log.store().check_writable()?;
        log.seal();
        let began = Instant::now();
        // With too few replicas in sync the rest may never be committed, and is then left out.
        let is_ready = || {
            (partition.high_watermark() >= end || began.elapsed() > COMMIT_TIMEOUT)
                && log.segments().iter().all(|view| view.file.is_some() || view.info.base >= end)
        };
        let waiting = async {
            while !is_ready() && !log.is_deleted() {
                log.store().check_writable()?;
                sleep(ROLL_POLL).await;
            }
            Ok(())
        };
        let too_slow = || Err(StorageError::Io(format!("its segments were not written out within {ROLL_TIMEOUT:?}")));
        timeout(ROLL_TIMEOUT, waiting).await.unwrap_or_else(too_slow)
    }
}
