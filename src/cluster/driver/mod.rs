//! The threads that give a `Member` its disk, network and clock.

mod gate;
mod link;
mod metadata_log;
mod network;
mod publisher;

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context as _;

use self::gate::Gate;
use self::network::Network;
pub(super) use self::publisher::Answer;
use self::publisher::Publisher;
use super::error::Fatal;
use super::handle::ControllerHandle;
use super::image::{Image, parse_id};
use super::member::{Member, Stage};
use super::message::{Message, Peer};
use super::operations::Registration;
use super::request::Request;
use crate::config::BrokerConfig;
use crate::partition::IsrChange;

const QUEUE_LENGTH: usize = 4096;
/// Commands that are waiting share one sync, unless they have kept Raft's timers waiting this long.
const BATCH_TIME: Duration = Duration::from_millis(10);
/// Small records can touch every topic, so the log's size alone does not tell what a start costs.
const SLOW_REPLAY: Duration = Duration::from_millis(20);

pub(super) enum Command {
    Message(Peer, Message),
    Call(Request, Answer),
    ChangeIsrs(Vec<IsrChange>),
    Register(Registration),
    HandOver,
    Close,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub stage: Stage,
    /// What keeps the node from starting, in words that follow "waiting for".
    pub awaited: Option<String>,
}

/// What can be seen of the member without asking it.
#[derive(Clone)]
pub struct ControlView {
    publisher: Publisher,
    is_active: Arc<AtomicBool>,
}

impl ControlView {
    pub fn image(&self) -> Arc<Image> {
        self.publisher.image()
    }

    pub fn is_active_controller(&self) -> bool {
        self.is_active.load(Ordering::Relaxed)
    }
}

/// This process's member of the cluster, running.
pub struct ControlPlane {
    handle: ControllerHandle,
    publisher: Publisher,
    is_active: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl ControlPlane {
    /// `listener` comes with its limit of connections, and `cluster_id` is the one in the data directories. `report` is
    /// told each new status once the image that goes with it has been applied, and at last, perhaps, why the member
    /// has ended.
    pub fn start(
        config: Arc<BrokerConfig>,
        listener: Option<(TcpListener, usize)>,
        cluster_id: Option<&str>,
        report: impl Fn(Result<Status, Fatal>) + Send + 'static,
    ) -> anyhow::Result<Self> {
        let log = config.quorum.is_controller.then(|| metadata_log::open(&config)).transpose()?;
        let (seed, epoch) = (random_seed(), Instant::now());
        let member = Member::new(config.clone(), log, cluster_id.and_then(parse_id), seed, Duration::ZERO)?;
        let replay_was_slow = epoch.elapsed() > SLOW_REPLAY;
        let (commands, queue) = mpsc::sync_channel(QUEUE_LENGTH);
        let publisher = Publisher::start(report).context("cannot start a thread")?;
        let network = Gate::new(config.clone(), publisher.clone())
            .and_then(|gate| Network::start(&config, gate, listener, commands.clone()))
            .context("cannot start the quorum's thread")?;
        let handle = ControllerHandle { commands, config, incarnation: member.incarnation() };
        let is_active = Arc::<AtomicBool>::default();
        let driver = Driver {
            is_active: is_active.clone(),
            member,
            epoch,
            network,
            publisher: publisher.clone(),
            calls: HashMap::new(),
        };
        let thread = thread::Builder::new().name("controller".into());
        let thread = thread.spawn(move || driver.run(queue, replay_was_slow)).context("cannot start a thread")?;
        Ok(Self { handle, publisher, is_active, thread })
    }

    pub fn handle(&self) -> ControllerHandle {
        self.handle.clone()
    }

    pub fn view(&self) -> ControlView {
        ControlView { publisher: self.publisher.clone(), is_active: self.is_active.clone() }
    }

    /// At least as new as the last status reported.
    pub fn image(&self) -> Arc<Image> {
        self.publisher.image()
    }

    /// Has `listener` called with the newest image whenever that is not the one that it has, which is `known` at first.
    pub fn on_change(&self, known: Arc<Image>, listener: impl Fn(Arc<Image>) + Send + 'static) {
        self.publisher.listen(known, Box::new(listener));
    }

    pub fn register(&self, registration: Registration) {
        let _ = self.handle.commands.send(Command::Register(registration));
    }

    /// Leads to `Stage::Stopped`.
    pub fn hand_over(&self) {
        let _ = self.handle.commands.send(Command::HandOver);
    }

    /// Blocks until the log is closed. Calls that are still open, and later ones, are refused.
    pub fn close(self) {
        let _ = self.handle.commands.send(Command::Close);
        let _ = self.thread.join();
    }
}

/// From the kernel, since cloned machines must not draw the same ids.
fn random_seed() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

struct Driver {
    is_active: Arc<AtomicBool>,
    member: Member,
    epoch: Instant,
    network: Network,
    publisher: Publisher,
    calls: HashMap<u64, Answer>,
}

impl Driver {
    fn run(mut self, queue: Receiver<Command>, mut compaction_is_due: bool) {
        let mut is_open = true;
        loop {
            let advanced = self.member.advance(self.epoch.elapsed());
            self.flush();
            if let Err(fatal) = advanced {
                return self.publisher.fail(fatal);
            }
            if std::mem::take(&mut compaction_is_due) {
                self.member.compact_log();
            }
            if !is_open {
                return;
            }
            let first = match self.member.poll_timeout() {
                Some(due) => queue.recv_timeout(due.saturating_sub(self.epoch.elapsed())),
                None => queue.recv().map_err(RecvTimeoutError::from),
            };
            is_open = !matches!(first, Err(RecvTimeoutError::Disconnected));
            let began = Instant::now();
            for command in first.into_iter().chain(queue.try_iter()) {
                is_open &= self.obey(command);
                if !is_open || began.elapsed() > BATCH_TIME {
                    break;
                }
            }
        }
    }

    /// False if the member is to end.
    fn obey(&mut self, command: Command) -> bool {
        let now = self.epoch.elapsed();
        match command {
            Command::Message(from, message) => self.member.handle_message(now, from, message),
            Command::Call(request, answer) => drop(self.calls.insert(self.member.handle_call(now, request), answer)),
            Command::ChangeIsrs(changes) => self.member.handle_isr_changes(changes),
            Command::Register(registration) => self.member.handle_registration(registration),
            Command::HandOver => self.member.handle_stop(now),
            Command::Close => return false,
        }
        true
    }

    fn flush(&mut self) {
        while let Some((to, message)) = self.member.poll_message() {
            self.network.send(to, message.encode());
        }
        let answers = std::iter::from_fn(|| self.member.poll_answer());
        let answers = answers.filter_map(|(number, outcome)| Some((self.calls.remove(&number)?, outcome))).collect();
        let status = Status { stage: self.member.stage(), awaited: self.member.awaited() };
        self.is_active.store(self.member.is_active_controller(), Ordering::Relaxed);
        self.publisher.publish(self.member.image(), answers, status);
    }
}
