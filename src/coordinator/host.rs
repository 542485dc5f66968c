//! Runs one coordinator on its partition: loads it, stores its records, wakes it for its timers, and holds its
//! answers back until what they rest on is committed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::load::{LoadError, replay};
use super::{Hosted, Now, Output, Surroundings, batch_of};
use crate::cluster::Image;
use crate::config::BrokerConfig;
use crate::partition::{Acks, Appended, Partition, PartitionError};
use crate::record::{HEADER_LEN, ValidBatch};
use crate::runtime::{Event, in_background, now_ms, sleep, spawn, timeout};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

/// The last append that an answer rests on.
pub type Basis = Option<Appended>;

pub struct Host<M: Hosted> {
    partition: Rc<Partition>,
    leader_epoch: i32,
    config: Arc<BrokerConfig>,
    image: RefCell<Arc<Image>>,
    started: Instant,
    state: RefCell<State<M>>,
    /// When the timer task will next wake by itself.
    alarm: Cell<Option<Duration>>,
    wake: Event,
    /// Follows each step that stored something.
    changed: Event,
}

enum State<M: Hosted> {
    Loading,
    Running(Box<Running<M>>),
    /// The log could not be read or written. Another load follows.
    Failed,
    Stopped,
}

struct Running<M: Hosted> {
    coordinator: M::Coordinator,
    basis: Basis,
    outlet: M::Outlet,
}

impl<M: Hosted> Host<M> {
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
            changed: Event::default(),
        });
        // The request that made the topic is followed at once by others, which need not be turned away.
        if host.partition.log().end() == 0 {
            host.activate(M::Loader::default());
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

    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    pub fn number(&self) -> i32 {
        self.partition.log().id.partition
    }

    pub(super) fn set_image(&self, image: Arc<Image>) {
        self.image.replace(image);
        // A coordinator that is not running takes the image when it has loaded.
        let _ = self.step(|machine| machine.adapt(self.surroundings()));
    }

    /// Runs `input` now, so that concurrent requests share a round of the journal, and answers once it is safe to.
    pub async fn ask<T>(&self, input: impl FnOnce(&mut M) -> T) -> Result<T, ResponseError> {
        let (answer, basis) = self.step(input)?;
        self.committed(basis).await.map(|()| answer)
    }

    /// As `ask`, for an input that appends to the partition by itself, and makes that the basis.
    pub async fn ask_appending<T>(&self, input: impl FnOnce(&mut M, &mut Basis) -> T) -> Result<T, ResponseError> {
        let (answer, basis) = self.step_with(|machine, basis, _| input(machine, basis))?;
        self.committed(basis).await.map(|()| answer)
    }

    /// Returns once `condition` holds, committed or not. Give it a timeout: a coordinator that stops wakes nobody.
    pub async fn until(&self, condition: impl Fn(&M) -> bool) {
        self.changed.wait_until(|| self.step(|machine| condition(machine)).ok().is_none_or(|(holds, _)| holds)).await;
    }

    /// Commits come often and are sure to write, so they wait for room in the journal as producers do. Refusing them
    /// here also spares the coordinator a reload for each while the disk is full or too few replicas are in sync.
    pub async fn room(&self) -> Result<(), ResponseError> {
        let store = self.partition.log().store();
        match timeout(M::commit_timeout(&self.config), store.room()).await {
            Some(()) if !self.still_leads() => Err(ResponseError::NotCoordinator),
            Some(()) if store.check_writable().is_ok() && self.partition.check_append(Acks::All).is_ok() => Ok(()),
            _ => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    pub async fn committed(&self, basis: Basis) -> Result<(), ResponseError> {
        let Some(appended) = basis else { return Ok(()) };
        // A failed sync is final, so every later answer fails here too, and none shows what was lost.
        match timeout(M::commit_timeout(&self.config), self.partition.acknowledged(appended, Acks::All)).await {
            Some(Ok(())) => Ok(()),
            Some(Err(PartitionError::NotLeader)) => Err(ResponseError::NotCoordinator),
            Some(Err(_)) | None => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    /// The answer must not get out before its basis is committed.
    pub fn step<T>(&self, input: impl FnOnce(&mut M) -> T) -> Result<(T, Basis), ResponseError> {
        self.step_with(|machine, _, _| input(machine))
    }

    pub fn step_with<T>(
        &self,
        input: impl FnOnce(&mut M, &mut Basis, &mut M::Outlet) -> T,
    ) -> Result<(T, Basis), ResponseError> {
        let now = self.now();
        let (answer, output) = match &mut *self.state.borrow_mut() {
            State::Running(running) => {
                let Running { coordinator, basis, outlet } = &mut **running;
                M::step(coordinator, now, |machine| input(machine, basis, outlet))
            }
            State::Loading => return Err(ResponseError::CoordinatorLoadInProgress),
            State::Failed => return Err(ResponseError::CoordinatorNotAvailable),
            State::Stopped => return Err(ResponseError::NotCoordinator),
        };
        Ok((answer, self.carry_out(output, now)?))
    }

    fn carry_out(&self, output: Output<M::Effect>, now: Now) -> Result<Basis, ResponseError> {
        let mut state = self.state.borrow_mut();
        let State::Running(running) = &mut *state else { return Err(ResponseError::NotCoordinator) };
        for records in &output.batches {
            let batch = ValidBatch::trusted(batch_of(records, now.unix_ms).finish());
            match self.partition.append(&batch, Acks::All, now.unix_ms) {
                Ok(appended) => running.basis = Some(appended),
                Err(error) => {
                    tracing::warn!("cannot write to {}, so its coordinator will be loaded again: {error}", self.name());
                    *state = State::Failed;
                    self.wake.notify();
                    return Err(ResponseError::CoordinatorNotAvailable);
                }
            }
        }
        for effect in output.effects {
            M::emit(&mut running.outlet, self.number(), effect, running.basis);
        }
        if !output.batches.is_empty() {
            self.changed.notify();
        }
        if is_sooner(M::next_deadline(&running.coordinator), self.alarm.get()) {
            self.wake.notify();
        }
        Ok(running.basis)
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
        let loaded: Result<M::Loader, LoadError> = loaded.await;
        if matches!(*self.state.borrow(), State::Stopped) {
            return;
        }
        match loaded {
            Ok(loader) => {
                tracing::debug!("loaded {} in {:?}", self.name(), began.elapsed());
                self.activate(loader);
            }
            Err(error) => {
                tracing::error!("cannot load {}, so its coordinator is unavailable: {error}", self.name());
                self.state.replace(State::Failed);
            }
        }
    }

    fn activate(&self, loader: M::Loader) {
        let now = self.now();
        let (coordinator, output) = M::start(loader, self.surroundings(), now);
        let running = Running { coordinator, basis: None, outlet: M::Outlet::default() };
        self.state.replace(State::Running(Box::new(running)));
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
            let _ = self.step(M::on_deadline);
        }
    }

    /// `None` unless the coordinator runs, and `Some(None)` if it has no timer.
    fn next_deadline(&self) -> Option<Option<Duration>> {
        match &*self.state.borrow() {
            State::Running(running) => Some(M::next_deadline(&running.coordinator)),
            _ => None,
        }
    }

    fn surroundings(&self) -> Surroundings<'_> {
        let topic = self.partition.config();
        Surroundings {
            config: &self.config,
            image: self.image.borrow().clone(),
            max_batch_bytes: topic.max_message_bytes.min(topic.segment_bytes as usize).saturating_sub(HEADER_LEN),
            leader_epoch: self.leader_epoch,
        }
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
