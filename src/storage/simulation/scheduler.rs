//! Runs tasks on simulated time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::executor::{LocalPool, LocalSpawner};
use futures::future::LocalBoxFuture;
use futures::task::LocalSpawnExt;

use crate::runtime::Clock;

const START_MICROS: u64 = 1_700_000_000_000_000;
const PATIENCE_MICROS: u64 = 3_600_000_000;

#[derive(Debug, PartialEq, Eq)]
pub enum Stopped {
    /// The disk's power was cut.
    Halted,
    /// Nothing could go on, or an hour went by.
    Stuck,
}

/// Clones share everything.
#[derive(Clone)]
pub struct Simulation(Rc<Inner>);

struct Inner {
    rng: RefCell<fastrand::Rng>,
    micros: Cell<u64>,
    timers: RefCell<BTreeMap<(u64, u64), oneshot::Sender<()>>>,
    timers_made: Cell<u64>,
    spawner: RefCell<Option<LocalSpawner>>,
    halted: Cell<bool>,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(Inner {
            rng: RefCell::new(fastrand::Rng::with_seed(seed)),
            micros: Cell::new(START_MICROS),
            timers: RefCell::default(),
            timers_made: Cell::new(0),
            spawner: RefCell::new(None),
            halted: Cell::new(false),
        }))
    }

    /// A number below `bound`.
    pub fn below(&self, bound: usize) -> usize {
        self.0.rng.borrow_mut().usize(..bound)
    }

    pub fn micros(&self) -> u64 {
        self.0.micros.get()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.spawner.borrow().as_ref().expect("inside `run`").spawn_local(task).unwrap();
    }

    pub(super) fn halt(&self) {
        self.0.halted.set(true);
    }

    pub(super) fn is_halted(&self) -> bool {
        self.0.halted.get()
    }

    /// Runs one life of a process: when `main` ends or the power goes, every task is dropped where it stands.
    pub fn run<T: 'static>(&self, main: impl Future<Output = T> + 'static) -> Result<T, Stopped> {
        let mut pool = LocalPool::new();
        self.0.spawner.replace(Some(pool.spawner()));
        self.0.halted.set(false);
        self.0.timers.borrow_mut().clear();
        let (result, deadline) = (Rc::new(RefCell::new(None)), self.micros() + PATIENCE_MICROS);
        let slot = result.clone();
        self.spawn(async move { drop(slot.replace(Some(main.await))) });
        loop {
            pool.run_until_stalled();
            if let Some(value) = result.take() {
                return Ok(value);
            }
            if self.is_halted() {
                return Err(Stopped::Halted);
            }
            let next = self.0.timers.borrow_mut().pop_first();
            let ((due, _), timer) = next.filter(|((due, _), _)| *due < deadline).ok_or(Stopped::Stuck)?;
            if timer.send(()).is_ok() {
                self.0.micros.set(due);
            }
        }
    }

    /// Whether any task waits for a time.
    pub fn has_timers(&self) -> bool {
        self.0.timers.borrow().values().any(|timer| !timer.is_canceled())
    }
}

impl Clock for Simulation {
    fn now_ms(&self) -> i64 {
        (self.micros() / 1000) as i64
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        let (timer, rung) = oneshot::channel();
        let order = self.0.timers_made.replace(self.0.timers_made.get() + 1);
        self.0.timers.borrow_mut().insert((self.micros() + duration.as_micros() as u64, order), timer);
        Box::pin(async { rung.await.expect("timers outlive their tasks") })
    }

    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        self.sleep(Duration::from_micros(self.below(200) as u64))
    }
}
