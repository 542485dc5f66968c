//! Members with disks in memory, on a network that loses, delays and repeats messages as a seed decides.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use uuid::Uuid;

use crate::cluster::image::parse_id;
use crate::cluster::*;
use crate::config::BrokerConfig;
use crate::partition::Incarnation;

const STEP: Duration = Duration::from_millis(10);
const FRAMES_TO_COMPACT: usize = 12;

#[derive(Clone, Default)]
pub struct MemoryLog(Arc<Mutex<Vec<StoredFrame>>>);

impl LogStorage for MemoryLog {
    fn path(&self) -> &Path {
        Path::new("memory")
    }

    fn reserve(&mut self, _: usize, _: Urgency) -> Result<(), LogError> {
        Ok(())
    }

    fn append(&mut self, payload: &[u8]) -> Result<(), LogError> {
        self.0.lock().unwrap().push(StoredFrame { offset: 0, payload: payload.into() });
        Ok(())
    }

    fn wants_compaction(&self) -> bool {
        self.0.lock().unwrap().len() > FRAMES_TO_COMPACT
    }

    fn replace(&mut self, snapshot: &[u8]) -> Result<(), LogError> {
        self.0.lock().unwrap().clear();
        self.append(snapshot)
    }
}

pub fn registration(id: i32, incarnation: Incarnation) -> Registration {
    let (rack, endpoints, directories, boot_id) = Default::default();
    let broker = Broker { id, rack, endpoints, incarnation, shards: 1, directories, boot_id, fenced: false };
    Registration { broker, stopped_cleanly: true, present: BTreeSet::new(), damaged: BTreeSet::new() }
}

pub struct Host {
    config: Arc<BrokerConfig>,
    pub log: MemoryLog,
    /// As in its data directories.
    pub cluster: Option<Uuid>,
    pub member: Option<Member>,
    pub fatal: Option<Fatal>,
    pub is_paused: bool,
    answers: BTreeMap<u64, Outcome>,
}

/// The first hosts are the controllers. A host's node id is its index, unless it is given another.
pub struct World {
    pub hosts: Vec<Host>,
    pub now: Time,
    /// The share of messages that is lost, and the share that is repeated late.
    pub trouble: f32,
    /// From and to.
    pub cut: BTreeSet<(usize, usize)>,
    pub random: fastrand::Rng,
    controllers: usize,
    in_flight: Vec<(Time, usize, Peer, Vec<u8>)>,
}

impl World {
    /// With no host running.
    pub fn new(seed: u64, roles: &[&str]) -> Self {
        println!("seed {seed}");
        let controllers = roles.iter().filter(|roles| roles.contains("controller")).count();
        let (hosts, now, trouble, cut, in_flight) = Default::default();
        let mut world =
            Self { hosts, now, trouble, cut, random: fastrand::Rng::with_seed(seed), controllers, in_flight };
        for (roles, id) in roles.iter().zip(0..) {
            world.add(id, roles);
        }
        world
    }

    pub fn running(seed: u64, roles: &[&str]) -> Self {
        let mut world = Self::new(seed, roles);
        (0..roles.len()).for_each(|host| world.start(host));
        world.run_until(World::is_whole);
        world
    }

    pub fn add(&mut self, node_id: i32, roles: &str) -> usize {
        let voters = Vec::from_iter((0..self.controllers).map(|id| format!("{id}@host{id}:1"))).join(",");
        let listeners = [("broker", "PLAINTEXT://host:2"), ("controller", "C://host:1")];
        let listeners = Vec::from_iter(listeners.iter().filter(|(role, _)| roles.contains(role)).map(|it| it.1));
        let config = Arc::new(BrokerConfig::from_pairs(&[
            ("node.id", &node_id.to_string()),
            ("process.roles", roles),
            ("controller.quorum.voters", &voters),
            ("controller.listener.names", "C"),
            ("listeners", &listeners.join(",")),
        ]));
        let (log, cluster, member, fatal, is_paused, answers) = Default::default();
        self.hosts.push(Host { config, log, cluster, member, fatal, is_paused, answers });
        self.hosts.len() - 1
    }

    pub fn start(&mut self, host: usize) {
        let Host { config, log, cluster, member, answers, .. } = &mut self.hosts[host];
        if log.0.lock().unwrap().is_empty() {
            log.append(&blank_frame(config.node_id, &mut self.random)).unwrap();
        }
        let stored = StoredLog { storage: Box::new(log.clone()), frames: log.0.lock().unwrap().clone() };
        let stored = config.quorum.is_controller.then_some(stored);
        *member = Some(Member::new(config.clone(), stored, *cluster, self.random.u64(..), self.now).unwrap());
        answers.clear();
    }

    pub fn kill(&mut self, host: usize) {
        self.hosts[host].member = None;
    }

    pub fn wipe(&mut self, host: usize) {
        self.kill(host);
        (self.hosts[host].log, self.hosts[host].cluster) = Default::default();
    }

    pub fn member(&self, host: usize) -> &Member {
        self.hosts[host].member.as_ref().unwrap_or_else(|| panic!("host {host} ended: {:?}", self.hosts[host].fatal))
    }

    pub fn active(&self) -> Option<usize> {
        let is_active = |host: &Host| !host.is_paused && host.member.as_ref().is_some_and(Member::is_active_controller);
        self.hosts.iter().position(is_active)
    }

    /// Whether every running broker is registered and unfenced, in the eyes of all.
    pub fn is_whole(&self) -> bool {
        let running = || self.hosts.iter().filter_map(|host| Some((&host.config, host.member.as_ref()?)));
        self.active().is_some()
            && running().filter(|(config, _)| config.quorum.is_broker).all(|(config, broker)| {
                running().all(|(_, any)| any.image().live_incarnation(config.node_id) == Some(broker.incarnation()))
            })
    }

    pub fn begin_call(&mut self, host: usize, request: Request) -> u64 {
        self.hosts[host].member.as_mut().unwrap().handle_call(self.now, request)
    }

    pub fn await_answer(&mut self, host: usize, call: u64) -> Outcome {
        self.run_until(|world| world.hosts[host].answers.contains_key(&call));
        self.hosts[host].answers.remove(&call).unwrap()
    }

    pub fn call(&mut self, host: usize, request: Request) -> Outcome {
        let call = self.begin_call(host, request);
        self.await_answer(host, call)
    }

    /// Returns how long it took.
    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now;
        while !is_done(self) {
            let fatals = || Vec::from_iter(self.hosts.iter().map(|host| &host.fatal));
            assert!(self.now < began + Duration::from_secs(60), "it never came about; {:?}", fatals());
            self.step();
        }
        self.now - began
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.run_until(|world| world.now >= end);
    }

    pub fn step(&mut self) {
        self.now += STEP;
        let (now, hosts) = (self.now, &mut self.hosts);
        let due: Vec<_> = self.in_flight.extract_if(.., |(at, to, ..)| *at <= now && !hosts[*to].is_paused).collect();
        for (_, to, from, bytes) in due {
            hosts[to].member.iter_mut().for_each(|it| it.handle_message(now, from, Message::decode(&bytes).unwrap()));
        }
        (0..hosts.len()).for_each(|host| self.advance(host));
    }

    fn advance(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let Some(member) = host.member.as_mut().filter(|_| !host.is_paused) else { return };
        if let Err(fatal) = member.advance(self.now) {
            (host.fatal, host.member) = (Some(fatal), None);
            return;
        }
        if member.stage() == Stage::Current && host.config.quorum.is_broker {
            host.cluster = parse_id(member.image().cluster_id());
            member.handle_registration(registration(host.config.node_id, member.incarnation()));
        }
        host.answers.extend(std::iter::from_fn(|| member.poll_answer()));
        while let Some((peer, message)) = member.poll_message() {
            let (to, seen_as) = match peer {
                Peer::Configured(to) => (to, Peer::Caller(index as u64)),
                Peer::Caller(to) => (to as usize, Peer::Configured(index)),
                Peer::Local => unreachable!("a member keeps these to itself"),
            };
            let late = self.now + STEP * self.random.u32(..150);
            for (at, happens) in
                [(self.now, self.random.f32() >= self.trouble), (late, self.random.f32() < self.trouble)]
            {
                if happens && !self.cut.contains(&(index, to)) {
                    self.in_flight.push((at, to, seen_as, message.encode()));
                }
            }
        }
    }
}
