//! The two periodic jobs: retention on each data shard, and each cleaner shard's search for work.

use std::rc::Rc;
use std::time::Duration;

use super::claims::situation;
use super::job::{Place, Trigger};
use crate::broker::{Node, Shard};
use crate::cleaner::{Cause, CleanerShard, roll_time};
use crate::partition::Partition;
use crate::runtime::{in_background, sleep, yield_now};

/// A setting of zero would never let the shards rest.
const LEAST_PAUSE: Duration = Duration::from_millis(10);
/// By then a segment that has just rolled is usually written out.
const PAUSE_AFTER_ROLL: Duration = Duration::from_secs(1);
const PARTITIONS_PER_YIELD: usize = 128;

#[derive(Default)]
struct Survey {
    due: Vec<Due>,
    has_rolled: bool,
}

struct Due {
    place: Place,
    cause: Cause,
    dirty_ratio: f64,
}

impl Node {
    /// Call it once, when every data shard has started.
    pub fn start_cleaning(&self) {
        // Both kinds of task run on without a caller.
        for shard in 0..self.mailboxes.len() {
            drop(self.on_shard(shard, |shard| in_background(shard.run_retention())));
        }
        for index in (0..self.config.cleaner.threads).filter(|_| self.cleaner_disabled_by().is_none()) {
            let node = self.clone();
            drop(self.cleaners.run_on(index, move |cleaner| node.run_cleaner(cleaner)));
        }
    }

    async fn run_cleaner(self, cleaner: Rc<CleanerShard>) {
        let backoff = self.config.cleaner.backoff.max(LEAST_PAUSE);
        loop {
            let surveys = self.on_every_shard(|shard| in_background(shard.survey())).await;
            let has_rolled = surveys.iter().any(|survey| survey.has_rolled);
            let mut due: Vec<_> = surveys.into_iter().flat_map(|survey| survey.due).collect();
            due.sort_by(|one, other| other.cause.cmp(&one.cause).then(other.dirty_ratio.total_cmp(&one.dirty_ratio)));
            let mut has_worked = false;
            for Due { place, .. } in due {
                has_worked |= self.clean(&cleaner, &place, Trigger::Schedule).await == Ok(true);
            }
            if !has_worked {
                sleep(if has_rolled { backoff.min(PAUSE_AFTER_ROLL) } else { backoff }).await;
            }
        }
    }
}

impl Shard {
    async fn run_retention(self: Rc<Self>) {
        sleep(self.node.config.initial_task_delay).await;
        for partition in self.partitions.all() {
            self.remove_abandoned(&partition).await;
        }
        loop {
            self.visit_partitions(|partition| self.apply_retention(partition)).await;
            sleep(self.node.config.retention_check_interval.max(LEAST_PAUSE)).await;
        }
    }

    /// Rolls the compacted partitions whose time has come, and lists those that are due.
    async fn survey(self: Rc<Self>) -> Survey {
        let mut survey = Survey::default();
        self.visit_partitions(|partition| {
            let (config, log) = (partition.config(), partition.log());
            if !config.compact || log.store().check_writable().is_err() {
                return;
            }
            // The groups are asked only about a partition that is due without them.
            let situation = situation(partition, &config, i64::MAX);
            self.claims.pardon_if_cut(log.id, situation.cleaning.truncations);
            if let Some(active) = situation.segments.last().filter(|last| !last.info.sealed)
                && roll_time(&active.info, &config, partition.roll_age_ms(&config)).0 <= situation.now_ms
            {
                log.seal();
                survey.has_rolled = true;
            }
            let found = situation.assess();
            if let Some((cause, _)) = found.due.filter(|_| self.claims.is_free(log.id)) {
                let place = Place::new(&self.node, log.id, &log.topic, &config);
                survey.due.push(Due { place, cause, dirty_ratio: found.dirty_ratio });
            }
        })
        .await;
        survey
    }

    async fn visit_partitions(&self, mut visit: impl FnMut(&Partition)) {
        for some in self.partitions.all().chunks(PARTITIONS_PER_YIELD) {
            some.iter()
                .filter_map(|partition| self.open_partition(partition.log().id).ok())
                .for_each(|open| visit(&open));
            yield_now().await;
        }
    }
}
