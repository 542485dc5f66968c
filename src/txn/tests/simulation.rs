//! Rival producers of both generations, against a coordinator that crashes and a network that loses and reorders.
//!
//! Only what carries a bumped epoch may arrive late: without that, Kafka's protocol itself cannot tell one transaction
//! from the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::{TIMEOUT_MS, aged, at, load};
use crate::coordinator::Record;
use crate::txn::entry::LAST_EPOCH;
use crate::txn::{Coordinator, Decision, Producer, Setback, Transactions};

const IDS: [&str; 2] = ["a", "b"];
const PARTITIONS: i32 = 3;

/// A client, and which of its requests this is.
type Call = (usize, u32);

#[derive(Clone, Copy)]
enum Request {
    Init(Option<Producer>),
    /// Adds the partition, and then writes to it in the name of that attempt.
    Write(Producer, i32, usize),
    End(Producer, bool, usize),
}

#[derive(Clone)]
enum Message {
    Request(Call, Request),
    Joined(Call, Producer, i32, usize),
    Answer(Call, Option<Producer>),
    Marker(Decision, i32),
}

struct Client {
    id: &'static str,
    bumps: bool,
    serial: u32,
    request: Request,
}

/// One transaction, as its client meant it.
#[derive(Default)]
struct Attempt {
    partitions: BTreeSet<i32>,
    asked_to_commit: bool,
    told_committed: bool,
    committed: BTreeSet<i32>,
}

/// What a partition knows of a producer id.
#[derive(Default)]
struct Writer {
    epoch: i16,
    coordinator_epoch: i32,
    open: Vec<usize>,
}

struct World {
    random: Rng,
    now: Duration,
    coordinator: Coordinator,
    epoch: i32,
    log: Vec<Record>,
    committed: usize,
    /// What waits for the log to be committed.
    held: Vec<Message>,
    network: Vec<Message>,
    /// The partitions that have yet to take each decision's marker.
    deliveries: Vec<(Decision, BTreeSet<i32>)>,
    clients: Vec<Client>,
    attempts: Vec<Attempt>,
    writers: BTreeMap<(i32, i64), Writer>,
    last_producer_id: i64,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let log = vec![aged(IDS[0], 1, LAST_EPOCH - random.i16(0..30))];
        let client = |number: usize| Client {
            id: IDS[number % 2],
            bumps: random.bool(),
            serial: 0,
            request: Request::Init(None),
        };
        Self {
            clients: (0..3).map(client).collect(),
            random,
            now: Duration::ZERO,
            coordinator: load(&log, 0, Duration::ZERO).0,
            epoch: 0,
            committed: log.len(),
            log,
            held: vec![],
            network: vec![],
            deliveries: vec![],
            attempts: vec![],
            writers: BTreeMap::new(),
            last_producer_id: 1,
        }
    }

    fn step<T>(&mut self, input: impl FnOnce(&mut Transactions) -> T) -> T {
        let (answer, output) = self.coordinator.step(at(self.now), input);
        self.log.extend(output.batches.into_iter().flatten());
        output.effects.into_iter().for_each(|decision| self.begin_delivery(decision));
        answer
    }

    fn begin_delivery(&mut self, decision: Decision) {
        let partitions: BTreeSet<i32> = decision.partitions.iter().map(|(_, partition)| *partition).collect();
        self.held.extend(partitions.iter().map(|partition| Message::Marker(decision.clone(), *partition)));
        self.deliveries.push((decision, partitions));
    }

    fn sync(&mut self) {
        self.committed = self.log.len();
        self.network.append(&mut self.held);
    }

    fn crash(&mut self) {
        self.log.truncate(self.random.usize(self.committed..=self.log.len()));
        (self.epoch, self.committed, self.held, self.deliveries) = (self.epoch + 1, self.log.len(), vec![], vec![]);
        let (coordinator, output) = load(&self.log, self.epoch, self.now);
        self.coordinator = coordinator;
        output.effects.into_iter().for_each(|decision| self.begin_delivery(decision));
    }

    fn pass(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.step(Transactions::run_timers);
    }

    fn send(&mut self, client: usize) {
        let Client { serial, request, .. } = self.clients[client];
        self.network.push(Message::Request((client, serial), request));
    }

    fn is_awaited(&self, (client, serial): Call) -> bool {
        self.clients[client].serial == serial
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Request(call, request) if self.clients[call.0].bumps || self.is_awaited(call) => {
                self.serve(call, request);
            }
            Message::Joined(call, producer, partition, attempt)
                if self.clients[call.0].bumps || self.is_awaited(call) =>
            {
                let writer = self.writers.entry((partition, producer.id)).or_default();
                let accepted = producer.epoch >= writer.epoch;
                if accepted {
                    writer.epoch = producer.epoch;
                    writer.open.push(attempt);
                }
                self.network.push(Message::Answer(call, accepted.then_some(producer)));
            }
            Message::Answer(call, answer) if self.is_awaited(call) => self.proceed(call.0, answer),
            Message::Marker(decision, partition) => self.mark(&decision, partition),
            _ => {}
        }
    }

    fn serve(&mut self, call: Call, request: Request) {
        let Client { id, bumps, .. } = self.clients[call.0];
        let answer = self.step(|all| match request {
            Request::Init(current) => all.init_producer(id, TIMEOUT_MS, current),
            Request::Write(producer, partition, _) => {
                all.add_partitions(id, producer, &[("t".into(), partition)]).map(|()| producer)
            }
            Request::End(producer, commit, _) => all.end(id, producer, commit, bumps),
        });
        match (answer, request) {
            (Err(Setback::AwaitsMarkers), _) => {}
            (Err(Setback::NeedsProducerId), _) => {
                self.last_producer_id += 1;
                let id = self.last_producer_id;
                self.step(|all| all.supply_producer_id(id));
            }
            (Ok(producer), Request::Write(_, partition, attempt)) => {
                self.held.push(Message::Joined(call, producer, partition, attempt));
            }
            (answer, _) => self.held.push(Message::Answer(call, answer.ok())),
        }
    }

    fn mark(&mut self, decision: &Decision, partition: i32) {
        let writer = self.writers.entry((partition, decision.producer.id)).or_default();
        let is_late = decision.bumped_epoch && writer.epoch == decision.producer.epoch && !writer.open.is_empty();
        if decision.coordinator_epoch >= writer.coordinator_epoch && decision.producer.epoch >= writer.epoch && !is_late
        {
            (writer.epoch, writer.coordinator_epoch) = (decision.producer.epoch, decision.coordinator_epoch);
            for attempt in writer.open.drain(..).filter(|_| decision.commit) {
                self.attempts[attempt].committed.insert(partition);
            }
        }
        let Some(place) = self.deliveries.iter().position(|(awaited, _)| awaited == decision) else { return };
        self.deliveries[place].1.remove(&partition);
        if self.deliveries[place].1.is_empty() {
            self.deliveries.remove(place);
            self.step(|all| all.markers_written(decision));
        }
    }

    fn proceed(&mut self, client: usize, answer: Option<Producer>) {
        let next = match (self.clients[client].request, answer) {
            (Request::Init(_), None) => Request::Init(None),
            (Request::Write(producer, _, attempt), None) if self.random.bool() => {
                Request::End(producer, false, attempt)
            }
            (Request::Write(producer, ..) | Request::End(producer, ..), None) => Request::Init(Some(producer)),
            (Request::Write(.., attempt), Some(producer)) => match self.random.u8(0..8) {
                0 => Request::End(producer, false, attempt),
                1..4 => Request::End(producer, true, attempt),
                _ => Request::Write(producer, self.random.i32(0..PARTITIONS), attempt),
            },
            (ended, Some(producer)) => {
                if let Request::End(_, true, attempt) = ended {
                    self.attempts[attempt].told_committed = true;
                }
                self.attempts.push(Attempt::default());
                Request::Write(producer, self.random.i32(0..PARTITIONS), self.attempts.len() - 1)
            }
        };
        match next {
            Request::Write(_, partition, attempt) => drop(self.attempts[attempt].partitions.insert(partition)),
            Request::End(_, commit, attempt) => self.attempts[attempt].asked_to_commit = commit,
            Request::Init(_) => {}
        }
        self.clients[client].serial += 1;
        self.clients[client].request = next;
        self.send(client);
    }

    fn stir(&mut self) {
        match self.random.u32(0..1000) {
            0..8 => self.crash(),
            8..10 => self.pass(70),
            10..100 => {
                let client = self.random.usize(..self.clients.len());
                self.send(client);
            }
            100..300 => self.sync(),
            _ if self.network.is_empty() => {}
            _ => {
                let message = self.network.swap_remove(self.random.usize(..self.network.len()));
                let is_faulty = self.random.u8(0..10) == 0;
                match &message {
                    Message::Marker(decision, _) if is_faulty && decision.bumped_epoch => {
                        self.network.push(message.clone());
                    }
                    Message::Marker(..) => {}
                    _ if is_faulty => return,
                    _ => {}
                }
                self.deliver(message);
            }
        }
    }

    /// Clients fall silent, and the coordinator must clear up by itself.
    fn settle(&mut self) {
        for _ in 0..3 {
            self.pass(100);
            self.sync();
            for message in std::mem::take(&mut self.network) {
                if matches!(message, Message::Marker(..) | Message::Joined(..)) {
                    self.deliver(message);
                }
            }
        }
    }
}

#[test]
fn transactions_are_whole_and_none_is_left_open() {
    let seeds = std::env::var("TXN_SEEDS").unwrap_or_else(|_| "0..200".into());
    let (first, end) = seeds.split_once("..").expect("TXN_SEEDS is FIRST..END");
    let mut commits = 0;
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut world = World::new(seed);
        (0..3000).for_each(|_| world.stir());
        world.settle();
        assert!(world.writers.values().all(|writer| writer.open.is_empty()), "seed {seed}: one is left open");
        for Attempt { partitions, asked_to_commit, told_committed, committed } in &world.attempts {
            assert!(committed.is_empty() || *asked_to_commit, "seed {seed}: an aborted write is committed");
            assert!(committed.is_empty() || committed == partitions, "seed {seed}: a transaction is torn");
            assert!(!committed.is_empty() || !told_committed, "seed {seed}: a commit is lost");
            commits += usize::from(*told_committed);
        }
    }
    assert!(commits > 0);
}
