//! Runs a group through crashes, lost messages, topic changes and coordinator restarts, all drawn from one seed.
//! At every tick no partition may have two owners, and once the faults stop the group must settle.
//!
//! `GROUP_SEEDS=100..5000` picks other seeds.

mod classic;
mod consumer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerGroupHeartbeatResponse;
use uuid::Uuid;

use super::*;

const TICK: Duration = Duration::from_millis(50);
const HEARTBEAT: Duration = Duration::from_millis(300);
const SESSION: Duration = Duration::from_secs(2);
const REBALANCE: Duration = Duration::from_secs(4);
const FAULTS_END: Duration = Duration::from_secs(40);
const TOPICS: [&str; 3] = ["a-1", "a-2", "b-1"];

type Owned = BTreeSet<(Uuid, i32)>;
type Answers = Vec<(Ticket, Answer)>;
type Request = Box<dyn FnOnce(&mut Groups, Ticket) -> Option<Answer>>;

#[derive(Debug)]
enum Answer {
    Lost,
    Deferred(Reply),
    Heartbeat(Result<(), ResponseError>),
    Consumer(Result<ConsumerGroupHeartbeatResponse, ResponseError>),
}

/// What a client knows without asking the coordinator.
struct View<'a> {
    now: Duration,
    topics: &'a FakeTopics,
    subscribed: &'a [&'static str],
    random: &'a mut Rng,
}

trait Client {
    /// Asked only when no request is under way.
    fn poll(&mut self, view: &mut View) -> Option<Request>;
    /// Returns whether the coordinator confirmed that it may keep its partitions.
    fn receive(&mut self, answer: Answer, view: &mut View) -> bool;
    fn owned(&self) -> &Owned;
    /// It has gone a session without confirmation, so it must assume that its partitions are gone.
    fn give_up(&mut self);
    fn farewell(&self) -> Option<Request>;
}

type NewClient = fn(instance_id: Option<String>, &mut Rng) -> Box<dyn Client>;

struct Process {
    client: Option<Box<dyn Client>>,
    instance_id: Option<String>,
    subscribed: Vec<&'static str>,
    restart_at: Duration,
    lease: Option<Duration>,
    /// The request under way, and when it was sent.
    waiting: Option<(Ticket, Duration)>,
    /// Its lease ended while it waited, so the answer is out of date.
    gave_up: bool,
}

struct World {
    seed: u64,
    random: Rng,
    now: Duration,
    loss: f64,
    config: GroupConfig,
    topics: FakeTopics,
    coordinator: Coordinator,
    log: Vec<Record>,
    /// Steps whose records are not yet committed, with the answers that they hold back.
    uncommitted: VecDeque<(Vec<Record>, Answers)>,
    requests: VecDeque<(Ticket, Request)>,
    answers: BTreeMap<Ticket, (Duration, Answer)>,
    processes: Vec<Process>,
    new_client: NewClient,
    tickets: u64,
}

fn some_topics(random: &mut Rng) -> Vec<&'static str> {
    TOPICS.into_iter().filter(|_| random.u8(..4) > 0).collect()
}

impl World {
    fn new(seed: u64, new_client: NewClient) -> Self {
        let mut random = Rng::with_seed(seed);
        let config = GroupConfig {
            initial_rebalance_delay: TICK * random.u32(..10),
            min_session_timeout: SESSION,
            consumer_session_timeout: SESSION,
            offsets_retention_check_interval: Duration::from_secs(7),
            ..BrokerConfig::from_pairs(&[]).groups
        };
        let process = |index| Process {
            client: None,
            instance_id: (index % 3 == seed % 5).then(|| format!("instance-{index}")),
            subscribed: TOPICS.to_vec(),
            restart_at: Duration::ZERO,
            lease: None,
            waiting: None,
            gave_up: false,
        };
        let mut world = Self {
            seed,
            now: Duration::ZERO,
            loss: random.f64() * 0.15,
            coordinator: load(&[], &config, &FakeTopics::default(), seed, Duration::ZERO).0,
            config,
            topics: FakeTopics::default(),
            log: Vec::new(),
            uncommitted: VecDeque::new(),
            requests: VecDeque::new(),
            answers: BTreeMap::new(),
            processes: (0..random.u64(2..7)).map(process).collect(),
            new_client,
            tickets: 0,
            random,
        };
        (0..4).for_each(|_| world.change_a_topic());
        world
    }

    fn run(mut self) {
        let turmoil = self.random.u32(40..400);
        while self.now < FAULTS_END {
            match self.random.u32(..turmoil) {
                0 => self.restart_coordinator(),
                1 => self.change_a_topic(),
                2..=4 => self.upset_a_process(),
                _ => {}
            }
            self.tick();
        }
        self.loss = 0.0;
        let mut settled_for = Duration::ZERO;
        while settled_for <= REBALANCE {
            assert!(self.now < FAULTS_END * 2, "seed {}: the group did not settle", self.seed);
            self.tick();
            settled_for = if self.is_settled() { settled_for + TICK } else { Duration::ZERO };
        }
    }

    fn step(&mut self, input: impl FnOnce(&mut Groups) -> Option<(Ticket, Answer)>) {
        let (answer, output) = self.coordinator.step(at(self.now), input);
        let answers = output.effects.into_iter().map(|(ticket, reply)| (ticket, Answer::Deferred(reply)));
        self.uncommitted.push_back((output.batches.concat(), answers.chain(answer).collect()));
    }

    fn tick(&mut self) {
        self.now += TICK;
        self.step(|groups| {
            groups.run_timers();
            None
        });
        while let Some((ticket, request)) = self.requests.pop_front() {
            match self.random.f64() < self.loss {
                true => self.lose(ticket),
                false => self.step(|groups| request(groups, ticket).map(|answer| (ticket, answer))),
            }
        }
        // The disk is slow now and then.
        while self.random.f64() >= self.loss * 2.0
            && let Some((records, answers)) = self.uncommitted.pop_front()
        {
            self.log.extend(records);
            for (ticket, answer) in answers {
                match self.random.f64() < self.loss {
                    true => self.lose(ticket),
                    false => drop(self.answers.insert(ticket, (self.now + TICK * self.random.u32(..3), answer))),
                }
            }
        }
        (0..self.processes.len()).for_each(|index| self.run_process(index));
        let mut owned = Owned::new();
        for partition in self.processes.iter().flat_map(|process| &process.client).flat_map(|client| client.owned()) {
            assert!(owned.insert(*partition), "seed {}: {partition:?} has two owners at {:?}", self.seed, self.now);
        }
    }

    /// Some losses take longer than a session to notice.
    fn lose(&mut self, ticket: Ticket) {
        let delay = if self.random.u8(..8) == 0 { SESSION * 2 } else { HEARTBEAT };
        self.answers.insert(ticket, (self.now + delay.mul_f64(self.random.f64()), Answer::Lost));
    }

    fn run_process(&mut self, index: usize) {
        let process = &mut self.processes[index];
        if self.now < process.restart_at {
            return;
        }
        let client =
            process.client.get_or_insert_with(|| (self.new_client)(process.instance_id.clone(), &mut self.random));
        let view = &mut View {
            now: self.now,
            topics: &self.topics,
            subscribed: &process.subscribed,
            random: &mut self.random,
        };
        let has_come =
            |(ticket, _): &mut (Ticket, _)| self.answers.get(ticket).is_some_and(|(due, _)| *due <= self.now);
        if let Some((ticket, sent_at)) = process.waiting.take_if(has_come) {
            let (_, answer) = self.answers.remove(&ticket).unwrap();
            if client.receive(if std::mem::take(&mut process.gave_up) { Answer::Lost } else { answer }, view) {
                process.lease = Some(sent_at + SESSION);
            }
        }
        if process.lease.take_if(|lease| *lease <= self.now).is_some() {
            client.give_up();
            process.gave_up = process.waiting.is_some();
        }
        if process.waiting.is_none()
            && let Some(request) = client.poll(view)
        {
            self.tickets += 1;
            process.waiting = Some((Ticket(self.tickets), self.now));
            self.requests.push_back((Ticket(self.tickets), request));
        }
    }

    fn upset_a_process(&mut self) {
        let index = self.random.usize(..self.processes.len());
        let process = &mut self.processes[index];
        let fault = self.random.u8(..3);
        if fault == 0 {
            process.subscribed = some_topics(&mut self.random);
            return;
        }
        let farewell = process.client.take().and_then(|client| client.farewell()).filter(|_| fault == 1);
        self.requests.extend(farewell.map(|request| (Ticket(0), request)));
        (process.waiting, process.lease, process.gave_up) = (None, None, false);
        process.restart_at = self.now + TICK * self.random.u32(2..80);
    }

    fn change_a_topic(&mut self) {
        let name = TOPICS[self.random.usize(..TOPICS.len())];
        match (self.topics.0.get_mut(name), self.random.u8(..4)) {
            (Some(_), 0) => drop(self.topics.0.remove(name)),
            (Some(topic), 1 | 2) => topic.partitions += 1,
            _ => {
                let topic = TopicInfo { id: Uuid::from_u128(self.random.u128(..)), partitions: self.random.i32(1..7) };
                self.topics.0.insert(name.to_owned(), topic);
            }
        }
        let topics = Arc::new(self.topics.clone());
        self.step(|groups| {
            groups.set_metadata(topics, MAX_BATCH_BYTES);
            None
        });
    }

    fn restart_coordinator(&mut self) {
        // The consumer protocol stores every change, so its log must tell all that its memory does.
        let describe = |it: &mut Coordinator| it.step(at(self.now), |groups| groups.describe_consumer(GROUP).ok()).0;
        let whole: Vec<Record> = self.log.iter().chain(self.uncommitted.iter().flat_map(|it| &it.0)).cloned().collect();
        let (mut twin, _) = load(&compacted(&whole), &self.config, &self.topics, 0, self.now);
        assert_eq!(describe(&mut twin), describe(&mut self.coordinator), "seed {}", self.seed);

        // Records may reach the disk without anyone being told.
        let survivors = self.random.usize(..=self.uncommitted.len());
        self.log.extend(self.uncommitted.drain(..).take(survivors).flat_map(|(records, _)| records));
        let dirty = self.log.split_off(self.random.usize(..=self.log.len()));
        self.log = [compacted(&self.log), dirty].concat();
        let (coordinator, output) = load(&self.log, &self.config, &self.topics, self.random.u64(..), self.now);
        self.coordinator = coordinator;
        self.uncommitted.push_back((output.batches.concat(), Vec::new()));
        self.requests.clear();
        let waiting: Vec<Ticket> = self.processes.iter().filter_map(|process| Some(process.waiting?.0)).collect();
        waiting.into_iter().for_each(|ticket| self.lose(ticket));
    }

    /// The group is stable, and each partition that anyone wants is owned by one who wants it.
    fn is_settled(&mut self) -> bool {
        let (mut wanted, mut owned) = (Owned::new(), Owned::new());
        for process in &self.processes {
            let wants = partitions_of(&self.topics, &process.subscribed);
            match &process.client {
                Some(client) if client.owned().is_subset(&wants) => owned.extend(client.owned()),
                _ => return false,
            }
            wanted.extend(wants);
        }
        let (listed, _) = self.coordinator.step(at(self.now), |groups| groups.list());
        wanted == owned && listed.first().is_some_and(|group| group.group_state == *"Stable")
    }
}

fn partitions_of(topics: &FakeTopics, names: &[impl AsRef<str>]) -> Owned {
    let found = names.iter().filter_map(|name| topics.find(name.as_ref()));
    found.flat_map(|topic| (0..topic.partitions).map(move |number| (topic.id, number))).collect()
}

fn simulate(new_client: NewClient) {
    let seeds = std::env::var("GROUP_SEEDS").unwrap_or_else(|_| "0..100".to_owned());
    let (first, end) = seeds.split_once("..").expect("GROUP_SEEDS is a range, such as 7..8");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let run = std::panic::catch_unwind(|| World::new(seed, new_client).run());
        assert!(run.is_ok(), "to repeat this, set GROUP_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn eager_classic_groups_are_safe_and_settle() {
    simulate(|instance_id, random| classic::Member::start(instance_id, false, random));
}

#[test]
fn cooperative_classic_groups_are_safe_and_settle() {
    simulate(|instance_id, random| classic::Member::start(instance_id, true, random));
}

#[test]
fn consumer_groups_are_safe_and_settle() {
    simulate(consumer::Member::start);
}
