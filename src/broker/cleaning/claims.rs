//! A data shard's side of compaction: which of its partitions are being compacted, and which are set aside.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::job::Trigger;
use crate::broker::Shard;
use crate::cleaner::{CompactionStatus, Situation, Task, Watch};
use crate::config::TopicConfig;
use crate::partition::{LogId, Partition, Partitions};
use crate::runtime::{Event, now_ms};
use crate::storage::StorageError;

/// A full disk or a lack of descriptors may soon pass. Damage passes only when its segment is deleted.
const RETRY_AFTER: Duration = Duration::from_secs(60);
const RETRY_DAMAGED_AFTER: Duration = Duration::from_secs(3600);

/// Partitions that are neither have no entry.
#[derive(Default)]
pub struct Claims {
    by_id: RefCell<FxHashMap<LogId, Claim>>,
    released: Event,
}

#[derive(Clone)]
enum Claim {
    Running {
        watch: Arc<Watch>,
        owes_retention: bool,
    },
    /// Cutting the log, as a repair does, ends it early.
    SetAside {
        cause: StorageError,
        until: Instant,
        truncations: u32,
    },
}

impl Claims {
    /// Stops work on partitions that are gone, or no longer compacted.
    pub fn drop_unwanted(&self, partitions: &Partitions) {
        self.by_id.borrow_mut().retain(|&id, claim| {
            let is_wanted = partitions.get(id).is_ok_and(|partition| partition.config().compact);
            match claim {
                Claim::Running { watch, .. } if !is_wanted => watch.cancel(),
                Claim::SetAside { .. } => return is_wanted,
                Claim::Running { .. } => {}
            }
            true
        });
    }

    /// For when the partition's log has gone, since another may take its place.
    pub fn cancel(&self, id: LogId) {
        match self.get(id) {
            Some(Claim::Running { watch, .. }) => watch.cancel(),
            _ => drop(self.by_id.borrow_mut().remove(&id)),
        }
    }

    /// Those whose pause is over count until they are tried again.
    pub fn set_aside(&self) -> usize {
        self.by_id.borrow().values().filter(|claim| matches!(claim, Claim::SetAside { .. })).count()
    }

    pub(super) fn pardon_if_cut(&self, id: LogId, truncations_now: u32) {
        if matches!(self.get(id), Some(Claim::SetAside { truncations, .. }) if truncations != truncations_now) {
            self.by_id.borrow_mut().remove(&id);
        }
    }

    fn begin(&self, id: LogId) -> Arc<Watch> {
        let watch = Arc::<Watch>::default();
        self.by_id.borrow_mut().insert(id, Claim::Running { watch: watch.clone(), owes_retention: false });
        watch
    }

    fn get(&self, id: LogId) -> Option<Claim> {
        let has_lapsed = |claim: &Claim| matches!(claim, Claim::SetAside { until, .. } if *until <= Instant::now());
        self.by_id.borrow().get(&id).filter(|claim| !has_lapsed(claim)).cloned()
    }

    pub(super) fn is_free(&self, id: LogId) -> bool {
        self.get(id).is_none()
    }
}

pub fn situation<'a>(partition: &Partition, config: &'a TopicConfig, lowest_committed: i64) -> Situation<'a> {
    let alone = Situation::of(partition.log(), partition.high_watermark(), config, lowest_committed, now_ms());
    Situation { replicas_clean_below: partition.replica().all_clean_below(), ..alone }
}

impl Shard {
    /// The partition, unless it is gone or the broker is stopping.
    pub(super) fn open_partition(&self, id: LogId) -> Result<Rc<Partition>, StorageError> {
        let is_open = |partition: &Rc<Partition>| partition.log().store().check_writable() != Err(StorageError::Closed);
        self.partitions.get(id).ok().filter(is_open).ok_or(StorageError::Closed)
    }

    /// A task that is returned must be followed by `release`.
    pub(super) async fn claim(
        &self,
        id: LogId,
        lowest_committed: i64,
        trigger: Trigger,
    ) -> Result<Option<(Task, Arc<Watch>)>, StorageError> {
        let claims = &self.claims;
        match trigger {
            Trigger::Demand => {
                claims.released.wait_until(|| !matches!(claims.get(id), Some(Claim::Running { .. }))).await
            }
            Trigger::Schedule if !claims.is_free(id) => return Ok(None),
            Trigger::Schedule => {}
        }
        let partition = self.open_partition(id)?;
        partition.log().store().check_writable()?;
        let config = partition.config();
        if !config.compact {
            return Err(StorageError::Closed);
        }
        let found = situation(&partition, &config, lowest_committed).assess();
        let task = if trigger == Trigger::Demand { found.on_demand } else { found.due.map(|(_, task)| task) };
        Ok(task.map(|task| (task, claims.begin(id))))
    }

    pub(super) fn release(&self, id: LogId, failure: Option<StorageError>) {
        let claim = self.claims.by_id.borrow_mut().remove(&id);
        self.claims.released.notify();
        let Ok(partition) = self.open_partition(id) else { return };
        if let Some(Claim::Running { owes_retention: true, .. }) = claim {
            self.apply_retention(&partition);
        }
        if let Some(cause) = failure.filter(|cause| *cause != StorageError::Closed) {
            partition.note_damage(&cause);
            let pause = if matches!(cause, StorageError::Damaged { .. }) { RETRY_DAMAGED_AFTER } else { RETRY_AFTER };
            let (until, truncations) = (Instant::now() + pause, partition.log().cleaning().truncations);
            self.claims.by_id.borrow_mut().insert(id, Claim::SetAside { cause, until, truncations });
        }
    }

    /// A crash can leave the output of a compaction in a partition that is not due for another.
    pub(super) async fn remove_abandoned(&self, partition: &Partition) {
        let log = partition.log();
        if partition.config().compact && self.claims.is_free(log.id) && log.size() > 0 {
            self.claims.begin(log.id);
            let outcome = log.remove_abandoned().await;
            self.release(log.id, outcome.err());
        }
    }

    /// Retention waits for a compaction, which might otherwise lose its input again and again.
    pub(super) fn apply_retention(&self, partition: &Partition) {
        let log = partition.log();
        if let Some(Claim::Running { owes_retention, .. }) = self.claims.by_id.borrow_mut().get_mut(&log.id) {
            *owes_retention = true;
        } else if let Err(error) = partition.apply_retention(now_ms()) {
            tracing::warn!("cannot apply retention to {}-{}: {error}", log.topic, log.id.partition);
        }
    }

    pub(super) fn compaction_status(&self, id: LogId, lowest_committed: i64) -> Option<CompactionStatus> {
        let partition = self.partitions.get(id).ok()?;
        let (config, log) = (partition.config(), partition.log());
        let situation = situation(&partition, &config, lowest_committed);
        let (found, claim) = (situation.assess(), self.claims.get(id));
        let reason = match (&claim, self.node.cleaner_disabled_by(), log.store().check_writable()) {
            _ if !config.compact => "cleanup.policy does not include compact".into(),
            (_, Some(setting), _) => format!("the cleaner is turned off by {setting}"),
            (Some(Claim::Running { .. }), ..) => "it is being compacted now".into(),
            (Some(Claim::SetAside { cause, until, .. }), ..) => {
                let seconds = until.saturating_duration_since(Instant::now()).as_secs();
                format!("set aside for another {seconds} s, because the last compaction failed: {cause}")
            }
            (None, None, Err(error)) => format!("its data directory takes no writes: {error}"),
            (None, None, Ok(())) => situation.reason(&found, partition.roll_age_ms(&config)),
        };
        Some(CompactionStatus {
            partition: id.partition,
            dirty_ratio: found.dirty_ratio,
            clean_bytes: found.clean_bytes,
            dirty_bytes: found.dirty_bytes,
            uncleanable_bytes: found.uncleanable_bytes,
            last_cleaned_ms: situation.cleaning.last_cleaned_ms,
            running: if let Some(Claim::Running { watch, .. }) = claim { Some(watch.progress()) } else { None },
            reason,
        })
    }
}
