//! What a seed decides before its run begins.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::config::{BrokerConfig, Overrides};

pub const TOPIC: &str = "events";
/// The keys of the last partition repeat, and it is compacted. The others lose their oldest records instead.
pub const PARTITIONS: i32 = 3;
pub const LAG_TIME_MAX: Duration = Duration::from_millis(1500);

/// A safeguard that is taken away, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// Followers do not tell the epoch of their last record.
    HideEpochs,
    /// A written record counts as synced.
    SkipSync,
    /// Logs do not remember that they have dropped tombstones.
    ForgetHorizon,
    /// A transaction coordinator answers and sends markers before its records are committed.
    SkipCommitWait,
    /// A new transaction coordinator does not finish what the last one had decided.
    SkipResumption,
}

pub struct Plan {
    pub random: fastrand::Rng,
    pub sabotage: Option<Sabotage>,
    /// By node, whose id is its index. The controllers come first.
    pub configs: Vec<Arc<BrokerConfig>>,
    pub brokers: Vec<i32>,
    pub controllers: usize,
    pub min_insync_replicas: usize,
    pub write_caching: bool,
    /// Whether transactions run too. No records are deleted then.
    pub has_transfers: bool,
    /// The shares of messages that are lost, repeated, and very late.
    pub loss: f64,
    pub repeats: f64,
    pub stragglers: f64,
    pub slowest_sync: Duration,
}

impl Plan {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let shapes: [&[&str]; 4] = [
            &["broker,controller"; 3],
            &["broker,controller", "broker,controller", "broker,controller", "broker"],
            &["controller", "broker", "broker", "broker"],
            &["controller", "broker,controller", "broker,controller", "broker", "broker"],
        ];
        let roles = shapes[random.usize(..shapes.len())];
        let controllers = roles.iter().filter(|roles| roles.contains("controller")).count();
        let mut rate = |highest: f64| if random.bool() { 0.0 } else { highest * random.f64() };
        Self {
            loss: rate(0.1),
            repeats: rate(0.1),
            stragglers: rate(0.05),
            configs: (0..).zip(roles).map(|(id, roles)| config(id, roles, controllers)).collect(),
            brokers: (0..).zip(roles).filter(|(_, roles)| roles.contains("broker")).map(|(id, _)| id).collect(),
            controllers,
            min_insync_replicas: [1, 2, 2, 3][random.usize(..4)],
            write_caching: random.u8(..5) == 0,
            slowest_sync: Duration::from_millis([2, 30, 300][random.usize(..3)]),
            has_transfers: seed.is_multiple_of(3),
            sabotage,
            random,
        }
    }

    pub fn topic_settings(&self) -> Overrides {
        let min_isr = ("min.insync.replicas".into(), self.min_insync_replicas.to_string());
        [min_isr, ("write.caching".into(), self.write_caching.to_string())].into()
    }
}

/// Reading settings takes about as long as a run, so each set is read once.
fn config(id: i32, roles: &str, controllers: usize) -> Arc<BrokerConfig> {
    type Known = BTreeMap<(i32, String, usize), Arc<BrokerConfig>>;
    static KNOWN: Mutex<Known> = Mutex::new(BTreeMap::new());
    let read = || {
        let voters: Vec<_> = (0..controllers).map(|voter| format!("{voter}@node{voter}:9093")).collect();
        let listener = |role| match role {
            "broker" => format!("PLAINTEXT://node{id}:9092"),
            _ => format!("CONTROLLER://node{id}:9093"),
        };
        Arc::new(BrokerConfig::from_pairs(&[
            ("node.id", &id.to_string()),
            ("process.roles", roles),
            ("listeners", &Vec::from_iter(roles.split(',').map(listener)).join(",")),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", &voters.join(",")),
            ("leader.imbalance.check.interval.seconds", "3"),
        ]))
    };
    KNOWN.lock().unwrap().entry((id, roles.into(), controllers)).or_insert_with(read).clone()
}
