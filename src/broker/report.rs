//! A shard's answer to a scrape, and the high watermarks that consumer lag needs from other brokers.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Shard;
use super::cleaning::situation;
use super::questions::Ask;
use crate::cleaner::OFFSETS_UNKNOWN;
use crate::group::Position;
use crate::metrics::{self, Requests, Stages, Traffic, Turns, Work};
use crate::partition::{LogId, Partition};
use crate::runtime::{now_ms, timeout, yield_now};

/// How long a scrape may keep the shard from other work.
const SLICE: Duration = Duration::from_micros(200);
/// Committed offsets that a broker reads for one scrape.
const MAX_POSITIONS: usize = 200_000;
const SHARD_PATIENCE: Duration = Duration::from_secs(1);

pub struct ShardReport {
    pub index: usize,
    pub turns: Turns,
    pub work: Work,
    pub requests: Requests,
    pub stages: Stages,
    /// Name, bytes used, and limit.
    pub memory: Vec<(&'static str, usize, usize)>,
    /// With whether each takes writes.
    pub directories: Vec<(String, bool)>,
    pub topics: FxHashMap<Uuid, TopicReport>,
    pub damaged: usize,
    pub due: usize,
    pub backlog_bytes: u64,
    pub set_aside: usize,
    pub unavailable_coordinators: usize,
    pub groups: usize,
    pub positions: Vec<Position>,
    /// Those whose offsets were not read.
    pub groups_omitted: usize,
    pub open_transactions: usize,
    pub oldest_transaction_ms: i64,
}

#[derive(Default)]
pub struct TopicReport {
    pub traffic: Traffic,
    pub bytes: u64,
    pub dirty_bytes: u64,
    pub unstable_records: u64,
}

impl TopicReport {
    pub fn add(&mut self, other: &Self) {
        self.traffic.add(&other.traffic);
        self.bytes += other.bytes;
        self.dirty_bytes += other.dirty_bytes;
        self.unstable_records += other.unstable_records;
    }
}

/// Gives way to other tasks after each `SLICE`.
struct Pace(Instant);

impl Pace {
    async fn keep(&mut self) {
        if self.0.elapsed() > SLICE {
            yield_now().await;
            self.0 = Instant::now();
        }
    }
}

impl Shard {
    pub async fn report(&self) -> ShardReport {
        let (mut pace, stores) = (Pace(Instant::now()), self.partitions.stores());
        let directories = stores.iter().map(|it| (it.data_dir().display().to_string(), it.check_writable().is_ok()));
        let mut report = ShardReport {
            index: self.index,
            turns: Turns::of_this_thread(),
            work: Work::of_this_thread(),
            requests: Requests::of_this_thread(),
            stages: Stages::of_this_thread(),
            memory: self.memory(),
            directories: directories.collect(),
            topics: FxHashMap::default(),
            damaged: 0,
            due: 0,
            backlog_bytes: 0,
            set_aside: self.claims.set_aside(),
            unavailable_coordinators: 0,
            groups: 0,
            positions: Vec::new(),
            groups_omitted: 0,
            open_transactions: 0,
            oldest_transaction_ms: 0,
        };
        for (topic, traffic) in metrics::traffic() {
            report.topics.entry(topic).or_default().traffic = traffic;
            pace.keep().await;
        }
        for partition in self.partitions.all() {
            report.add_replica(&partition);
            pace.keep().await;
        }
        self.report_groups(&mut report, &mut pace).await;
        for host in self.transactions.hosts() {
            match host.step(|all| all.open_since()) {
                Ok(((count, oldest), _)) => {
                    report.open_transactions += count;
                    let age_ms = oldest.map_or(0, |started_at| now_ms() - started_at);
                    report.oldest_transaction_ms = report.oldest_transaction_ms.max(age_ms);
                }
                Err(_) => report.unavailable_coordinators += 1,
            }
            pace.keep().await;
        }
        report
    }

    fn memory(&self) -> Vec<(&'static str, usize, usize)> {
        let stores = self.partitions.stores().iter();
        let tails = stores.clone().map(|store| store.tail_bytes() as usize).sum();
        let mut pools = vec![("tails", tails, stores.map(|store| store.limits().tail_bytes as usize).sum())];
        let budgets = [("responses", &*self.response_memory), ("sessions", &self.session_memory)];
        let budgets = budgets.into_iter().chain(self.keys.budgets());
        pools.extend(budgets.map(|(name, budget)| (name, budget.used(), budget.limit())));
        pools
    }

    async fn report_groups(&self, report: &mut ShardReport, pace: &mut Pace) {
        let limit = MAX_POSITIONS / self.node.mailboxes.len();
        for host in self.groups.hosts() {
            let Ok((count, _)) = host.step(|groups| groups.count()) else {
                report.unavailable_coordinators += 1;
                continue;
            };
            let (mut last, mut read) = (None, 0);
            while report.positions.len() < limit {
                let step = host.step(|groups| groups.positions_after(last.as_ref(), limit, &mut report.positions));
                let Ok((Some(group), _)) = step else {
                    read = count;
                    break;
                };
                (last, read) = (Some(group), read + 1);
                pace.keep().await;
            }
            report.groups += count;
            report.groups_omitted += count.saturating_sub(read);
        }
    }

    /// Of those partitions that `broker` does lead, and none if it cannot be asked.
    pub async fn high_watermarks(self: Rc<Self>, broker: i32, ids: Vec<LogId>) -> Vec<(LogId, i64)> {
        self.ask_peer(broker, HighWatermarks(ids)).await.unwrap_or_default()
    }
}

impl ShardReport {
    fn add_replica(&mut self, partition: &Partition) {
        let (log, config) = (partition.log(), partition.config());
        let topic = self.topics.entry(log.id.topic).or_default();
        topic.bytes += log.size();
        self.damaged += usize::from(log.damaged_from().is_some());
        if partition.is_leader() {
            topic.unstable_records += partition.high_watermark().abs_diff(partition.last_stable_offset());
        }
        if config.compact {
            let found = situation(partition, &config, OFFSETS_UNKNOWN).assess();
            topic.dirty_bytes += found.dirty_bytes;
            if found.due.is_some() {
                self.due += 1;
                self.backlog_bytes += found.dirty_bytes;
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct HighWatermarks(Vec<LogId>);

impl Ask for HighWatermarks {
    type Answer = Vec<(LogId, i64)>;

    async fn answer(self, shard: Rc<Shard>) -> Self::Answer {
        let (image, mut pace) = (shard.image(), Pace(Instant::now()));
        let mut by_owner = vec![Vec::new(); shard.node.mailboxes.len()];
        for id in self.0 {
            if let Some((topic, _)) = image.partition(id) {
                by_owner[shard.node.owner(&topic.name, id.partition)].push(id);
            }
            pace.keep().await;
        }
        let asked = by_owner.into_iter().enumerate().filter(|(_, ids)| !ids.is_empty()).map(|(owner, ids)| {
            timeout(SHARD_PATIENCE, shard.node.on_shard(owner, move |shard| led_high_watermarks(shard, ids)))
        });
        join_all(asked).await.into_iter().flatten().flatten().collect()
    }
}

async fn led_high_watermarks(shard: Rc<Shard>, ids: Vec<LogId>) -> Vec<(LogId, i64)> {
    let (mut found, mut pace) = (Vec::with_capacity(ids.len()), Pace(Instant::now()));
    for id in ids {
        let led = shard.partitions.get(id).ok().filter(|partition| partition.is_leader());
        found.extend(led.map(|partition| (id, partition.high_watermark())));
        pace.keep().await;
    }
    found
}
