//! A coordinator with a log in memory and a clock that tests move.

mod classic;
mod consumer;
mod offsets;
mod simulation;
mod transactional;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::coordinator::{Coordinator, Groups, Loader};
use super::env::{Caller, Output, Reply, Ticket, TopicInfo, Topics};
use crate::config::{BrokerConfig, GroupConfig, Overrides};
use crate::coordinator::{Name, Now, Record, Replay};

const GROUP: &str = "group";
const MAX_BATCH_BYTES: usize = 100_000;

#[derive(Clone, Default)]
struct FakeTopics(BTreeMap<String, TopicInfo>);

impl Topics for FakeTopics {
    fn overrides_of_group(&self, _: &str) -> &Overrides {
        static NONE: Overrides = Overrides::new();
        &NONE
    }

    fn find(&self, name: &str) -> Option<TopicInfo> {
        self.0.get(name).copied()
    }

    fn name_of(&self, id: Uuid) -> Option<&str> {
        self.0.iter().find(|(_, topic)| topic.id == id).map(|(name, _)| name.as_str())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.0.keys().map(String::as_str))
    }
}

fn at(steady: Duration) -> Now {
    Now { steady, unix_ms: 1_700_000_000_000 + steady.as_millis() as i64 }
}

fn caller(version: i16) -> Caller {
    Caller { client_id: Name::new("client"), host: Name::new("/127.0.0.1"), version, viewer: None }
}

fn load(log: &[Record], config: &GroupConfig, topics: &FakeTopics, seed: u64, now: Duration) -> (Coordinator, Output) {
    let mut loader = Loader::default();
    for record in log {
        loader.record(&record.key, record.value.as_deref()).unwrap();
    }
    loader.finish(config.clone(), MAX_BATCH_BYTES, Arc::new(topics.clone()), fastrand::Rng::with_seed(seed), at(now))
}

/// What the cleaner leaves of a log: the last record of each key, unless that is a tombstone.
fn compacted(log: &[Record]) -> Vec<Record> {
    let last: BTreeMap<&[u8], usize> = log.iter().enumerate().map(|(index, it)| (&it.key[..], index)).collect();
    let kept = log.iter().enumerate().filter(|(index, it)| last[&it.key[..]] == *index && it.value.is_some());
    kept.map(|(_, record)| record.clone()).collect()
}

struct Rig {
    coordinator: Coordinator,
    config: GroupConfig,
    topics: FakeTopics,
    log: Vec<Record>,
    now: Duration,
    replies: BTreeMap<Ticket, Reply>,
    counter: u64,
}

impl Rig {
    /// It starts with the topic `orders`, of four partitions.
    fn new(settings: &[(&str, &str)]) -> Self {
        let (config, topics) = (BrokerConfig::from_pairs(settings).groups, FakeTopics::default());
        let (coordinator, _) = load(&[], &config, &topics, 0, Duration::ZERO);
        let mut rig = Self {
            coordinator,
            config,
            topics,
            log: vec![],
            now: Duration::ZERO,
            replies: BTreeMap::new(),
            counter: 0,
        };
        rig.create_topic("orders", 4);
        rig
    }

    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn create_topic(&mut self, name: &str, partitions: i32) {
        let id = Uuid::from_u128(fastrand::Rng::with_seed(self.next()).u128(..));
        self.topics.0.insert(name.to_owned(), TopicInfo { id, partitions });
        self.announce_topics();
    }

    fn announce_topics(&mut self) {
        let topics = Arc::new(self.topics.clone());
        self.step(|groups| groups.set_metadata(topics, MAX_BATCH_BYTES));
    }

    fn step<T>(&mut self, input: impl FnOnce(&mut Groups) -> T) -> T {
        let (answer, output) = self.coordinator.step(at(self.now), input);
        self.absorb(output);
        answer
    }

    fn absorb(&mut self, output: Output) {
        self.log.extend(output.batches.into_iter().flatten());
        self.replies.extend(output.effects);
    }

    fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(deadline) = self.coordinator.next_deadline().filter(|deadline| *deadline <= end) {
            self.now = deadline;
            self.step(Groups::run_timers);
        }
        self.now = end;
    }

    fn restart(&mut self) {
        let seed = self.next();
        let (coordinator, output) = load(&self.log, &self.config, &self.topics, seed, self.now);
        self.coordinator = coordinator;
        self.absorb(output);
    }

    /// The type and state of the only group, if there is one.
    fn state(&mut self) -> Option<String> {
        let listed = self.step(|groups| groups.list());
        listed.first().map(|group| format!("{} {}", group.group_type, group.group_state))
    }
}
