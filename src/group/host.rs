//! Runs one coordinator on its partition: loads it, stores its records, wakes it for its timers, and holds its
//! answers back until what they rest on is committed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::coordinator::{Coordinator, Groups, Loader};
use super::env::{Output, Reply, Ticket};
use super::load::{LoadError, replay};
use crate::cluster::Image;
use crate::config::BrokerConfig;
use crate::coordinator::{Now, Record};
use crate::partition::{Acks, Appended, Partition, PartitionError};
use crate::record::{BatchBuilder, Codec, HEADER_LEN, ValidBatch};
use crate::runtime::{Event, in_background, now_ms, sleep, spawn, timeout};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

/// The last append that an answer rests on.
type Basis = Option<Appended>;

pub struct Host {
    partition: Rc<Partition>,
    leader_epoch: i32,
    config: Arc<BrokerConfig>,
    image: RefCell<Arc<Image>>,
    started: Instant,
    state: RefCell<State>,
    /// When the timer task will next wake by itself.
    alarm: Cell<Option<Duration>>,
    wake: Event,
    tickets: Cell<u64>,
}

enum State {
    Loading,
    Running(Box<Running>),
    /// The log could not be read or written. Another load follows.
    Failed,
    Stopped,
}

struct Running {
    coordinator: Coordinator,
    basis: Basis,
    parked: BTreeMap<Ticket, oneshot::Sender<(Reply, Basis)>>,
}

impl Host {
    pub(super) fn start(partition: Rc<Partition>, config: Arc<BrokerConfig>, image: Arc<Image>) -> Rc<Self> {
        let host = Rc::new(Self {
            leader_epoch: partition.leader_epoch(),
            partition,
            config,
            image: RefCell::new(image),
            started: Instant::now(),
            state: RefCell::new(State::Loading),
            alarm: Cell::new(None),
            wake: Event::default(),
            tickets: Cell::new(0),
        });
        // The request that made the topic is followed at once by others, which need not be turned away.
        if host.partition.log().end() == 0 {
            host.activate(Loader::default());
        }
        spawn(host.clone().serve());
        host
    }

    pub(super) fn stop(&self) {
        self.state.replace(State::Stopped);
        self.wake.notify();
    }

    /// In any later epoch the log may hold another coordinator's records, and is loaded afresh.
    pub(super) fn still_leads(&self) -> bool {
        self.partition.check_leader(self.leader_epoch).is_ok()
    }

    pub(super) fn number(&self) -> i32 {
        self.partition.log().id.partition
    }

    pub(super) fn set_image(&self, image: Arc<Image>) {
        self.image.replace(image.clone());
        // A coordinator that is not running takes the image when it has loaded.
        let _ = self.step(|groups| groups.set_metadata(image, self.max_batch_bytes()));
    }

    /// Runs `input` now, so that concurrent requests share a round of the journal, and answers once it is safe to.
    pub async fn ask<T>(&self, input: impl FnOnce(&mut Groups) -> T) -> Result<T, ResponseError> {
        let (answer, basis) = self.step(input)?;
        self.committed(basis).await.map(|()| answer)
    }

    /// As `ask`, for an input that is answered by a reply to its ticket.
    pub async fn park(&self, input: impl FnOnce(&mut Groups, Ticket)) -> Result<Reply, ResponseError> {
        let ticket = Ticket(self.tickets.replace(self.tickets.get() + 1));
        let (sender, receiver) = oneshot::channel();
        if let State::Running(running) = &mut *self.state.borrow_mut() {
            running.parked.insert(ticket, sender);
        }
        self.step(|groups| input(groups, ticket))?;
        let (reply, basis) = receiver.await.map_err(|oneshot::Canceled| ResponseError::NotCoordinator)?;
        self.committed(basis).await.map(|()| reply)
    }

    /// Commits come often and are sure to write, so they wait for room in the journal as producers do. Refusing them
    /// here also spares the coordinator a reload for each while the disk is full or too few replicas are in sync.
    pub async fn room(&self) -> Result<(), ResponseError> {
        let store = self.partition.log().store();
        match timeout(self.config.groups.offsets_commit_timeout, store.room()).await {
            Some(()) if !self.still_leads() => Err(ResponseError::NotCoordinator),
            Some(()) if store.check_writable().is_ok() && self.partition.check_append(Acks::All).is_ok() => Ok(()),
            _ => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    async fn committed(&self, basis: Basis) -> Result<(), ResponseError> {
        let Some(appended) = basis else { return Ok(()) };
        // A failed sync is final, so every later answer fails here too, and none shows what was lost.
        match timeout(self.config.groups.offsets_commit_timeout, self.partition.acknowledged(appended, Acks::All)).await
        {
            Some(Ok(())) => Ok(()),
            Some(Err(PartitionError::NotLeader)) => Err(ResponseError::NotCoordinator),
            Some(Err(_)) | None => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    fn step<T>(&self, input: impl FnOnce(&mut Groups) -> T) -> Result<(T, Basis), ResponseError> {
        let now = self.now();
        let (answer, output) = match &mut *self.state.borrow_mut() {
            State::Running(running) => running.coordinator.step(now, input),
            State::Loading => return Err(ResponseError::CoordinatorLoadInProgress),
            State::Failed => return Err(ResponseError::CoordinatorNotAvailable),
            State::Stopped => return Err(ResponseError::NotCoordinator),
        };
        Ok((answer, self.carry_out(output, now)?))
    }

    fn carry_out(&self, output: Output, now: Now) -> Result<Basis, ResponseError> {
        let mut state = self.state.borrow_mut();
        let State::Running(running) = &mut *state else { return Err(ResponseError::NotCoordinator) };
        for records in &output.batches {
            match self.append(records, now.unix_ms) {
                Ok(appended) => running.basis = Some(appended),
                Err(error) => {
                    tracing::warn!("cannot write to {}, so its groups will be loaded again: {error}", self.name());
                    *state = State::Failed;
                    self.wake.notify();
                    return Err(ResponseError::CoordinatorNotAvailable);
                }
            }
        }
        for (ticket, reply) in output.effects {
            if let Some(sender) = running.parked.remove(&ticket) {
                drop(sender.send((reply, running.basis)));
            }
        }
        if is_sooner(running.coordinator.next_deadline(), self.alarm.get()) {
            self.wake.notify();
        }
        Ok(running.basis)
    }

    fn append(&self, records: &[Record], unix_ms: i64) -> Result<Appended, PartitionError> {
        let size = HEADER_LEN + records.iter().map(Record::size).sum::<usize>();
        let mut batch = BatchBuilder::with_capacity(Codec::None, size);
        for record in records {
            batch.push(unix_ms, Some(&record.key), record.value.as_deref(), &[]);
        }
        self.partition.append(&ValidBatch::trusted(batch.finish()), Acks::All, unix_ms)
    }

    async fn serve(self: Rc<Self>) {
        let mut pause = FIRST_RETRY;
        loop {
            if matches!(*self.state.borrow(), State::Loading | State::Failed) {
                self.load().await;
            }
            if self.next_deadline().is_some() {
                pause = FIRST_RETRY;
                self.run_timers().await;
            }
            if matches!(*self.state.borrow(), State::Stopped) {
                return;
            }
            sleep(pause).await;
            pause = (pause * 2).min(SLOWEST_RETRY);
        }
    }

    async fn load(self: &Rc<Self>) {
        let (partition, began) = (self.partition.clone(), Instant::now());
        let loaded = in_background(async move {
            // What an earlier coordinator appended may still be on its way to the high watermark.
            partition.committed_below(partition.log().end()).await?;
            replay(&partition).await
        });
        let loaded: Result<Loader, LoadError> = loaded.await;
        if matches!(*self.state.borrow(), State::Stopped) {
            return;
        }
        match loaded {
            Ok(loader) => {
                tracing::debug!("loaded {} in {:?}", self.name(), began.elapsed());
                self.activate(loader);
            }
            Err(error) => {
                tracing::error!("cannot load {}, so its groups are unavailable: {error}", self.name());
                self.state.replace(State::Failed);
            }
        }
    }

    fn activate(&self, loader: Loader) {
        let (config, image, now) = (self.config.groups.clone(), self.image.borrow().clone(), self.now());
        // Member ids come from this, and must differ from those of every earlier run.
        let random = fastrand::Rng::with_seed(Uuid::new_v4().as_u64_pair().0);
        let (coordinator, output) = loader.finish(config, self.max_batch_bytes(), image, random, now);
        self.state.replace(State::Running(Box::new(Running { coordinator, basis: None, parked: BTreeMap::new() })));
        // A failure shows in the state.
        let _ = self.carry_out(output, now);
    }

    /// Returns when the coordinator no longer runs.
    async fn run_timers(&self) {
        while let Some(deadline) = self.next_deadline() {
            self.alarm.set(deadline);
            let changed = self.wake.wait_until(|| self.next_deadline().is_none_or(|next| is_sooner(next, deadline)));
            match deadline {
                Some(deadline) => drop(timeout(deadline.saturating_sub(self.started.elapsed()), changed).await),
                None => changed.await,
            }
            let _ = self.step(Groups::run_timers);
        }
    }

    /// `None` unless the coordinator runs, and `Some(None)` if it has no timer.
    fn next_deadline(&self) -> Option<Option<Duration>> {
        match &*self.state.borrow() {
            State::Running(running) => Some(running.coordinator.next_deadline()),
            _ => None,
        }
    }

    fn max_batch_bytes(&self) -> usize {
        let config = self.partition.config();
        config.max_message_bytes.min(config.segment_bytes as usize).saturating_sub(HEADER_LEN)
    }

    fn now(&self) -> Now {
        Now { steady: self.started.elapsed(), unix_ms: now_ms() }
    }

    fn name(&self) -> String {
        self.partition.log().to_string()
    }
}

/// `None` is never.
fn is_sooner(deadline: Option<Duration>, than: Option<Duration>) -> bool {
    deadline.is_some_and(|deadline| than.is_none_or(|than| deadline < than))
}
