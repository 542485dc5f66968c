//! Running work on a cleaner shard.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::runtime::{Budget, Clock, Disk, Mailbox, Reservation};

thread_local! {
    static CURRENT: OnceCell<Rc<CleanerShard>> = const { OnceCell::new() };
}

/// What a job finds on a cleaner shard.
pub struct CleanerShard {
    pub disk: Rc<dyn Disk>,
    pub clock: Rc<dyn Clock>,
    turns: Rc<Budget>,
}

impl CleanerShard {
    /// Makes the calling thread a cleaner shard.
    pub fn install(disk: Rc<dyn Disk>, clock: Rc<dyn Clock>) {
        CURRENT.with(|current| current.set(Rc::new(Self { disk, clock, turns: Budget::new(1) })).ok());
    }

    /// One compaction at a time, since each may take the shard's whole share of memory for keys.
    pub async fn turn(&self) -> Reservation {
        // The task that has just had a turn must not take the next ahead of one that was waiting.
        self.clock.yield_now().await;
        self.turns.reserve(1).await
    }

    fn current() -> Rc<Self> {
        CURRENT.with(|current| current.get().cloned()).expect("running on a cleaner shard that has started")
    }
}

/// The way to the cleaner shards, from any thread. There is always one, even if compaction is turned off.
#[derive(Clone)]
pub struct Cleaners {
    mailboxes: Arc<[Mailbox]>,
    next: Arc<AtomicUsize>,
}

impl Cleaners {
    pub fn new(mailboxes: Arc<[Mailbox]>) -> Self {
        Self { mailboxes, next: Arc::default() }
    }

    /// Starts `job` on the next cleaner shard in turn, beside whatever else runs there, so it should yield often.
    /// It runs to its end even if the caller stops waiting.
    pub fn run<T, F, Job>(&self, job: Job) -> impl Future<Output = T> + use<T, F, Job>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        Job: FnOnce(Rc<CleanerShard>) -> F + Send + 'static,
    {
        self.run_on(self.next.fetch_add(1, Ordering::Relaxed) % self.mailboxes.len(), job)
    }

    pub fn run_on<T, F, Job>(&self, index: usize, job: Job) -> impl Future<Output = T> + use<T, F, Job>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        Job: FnOnce(Rc<CleanerShard>) -> F + Send + 'static,
    {
        self.mailboxes[index].call(move || job(CleanerShard::current()))
    }
}
