//! Messages to a shard: a lock-free queue, and an eventfd that is written only when the shard may be asleep.

use std::cell::OnceCell;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_queue::SegQueue;
use futures::channel::oneshot;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::readiness::Watched;

pub(super) type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static HOME: OnceCell<Mailbox> = const { OnceCell::new() };
}

/// The queue has no limit of its own: each message belongs to a request, and requests are bounded.
#[derive(Clone)]
pub struct Mailbox(Arc<Inner>);

struct Inner {
    jobs: SegQueue<Job>,
    rung: AtomicBool,
    bell: EventFd,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(Arc::new(Inner { jobs: SegQueue::new(), rung: AtomicBool::new(false), bell })))
    }

    /// Runs `job` on the shard. Jobs from one thread run in the order they were posted.
    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        self.0.jobs.push(Box::new(job));
        if !self.0.rung.swap(true, Ordering::AcqRel) {
            self.0.bell.write(1).expect("the counter is far from full");
        }
    }

    /// Starts a task on the shard at once, and returns its result to any thread.
    /// The task runs to its end even if the caller stops waiting.
    pub fn call<T, F, Start>(&self, start: Start) -> impl Future<Output = T> + use<T, F, Start>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        Start: FnOnce() -> F + Send + 'static,
    {
        let (replier, reply) = reply_channel();
        self.run_or_post(move || {
            let task = start();
            super::spawn(async move { replier.send(task.await) });
        });
        reply
    }

    /// The mailbox of the shard that calls this.
    pub fn current() -> Self {
        HOME.with(|home| home.get().cloned()).expect("running on a shard")
    }

    pub(super) fn is_home(&self) -> bool {
        HOME.with(|home| home.get().is_some_and(|home| Arc::ptr_eq(&home.0, &self.0)))
    }

    fn run_or_post(&self, job: impl FnOnce() + Send + 'static) {
        if self.is_home() { job() } else { self.post(job) }
    }

    pub(super) fn make_home(&self) {
        HOME.with(|home| home.set(self.clone()).ok());
    }

    pub(super) async fn serve(self) {
        let bell = Watched::new(self.0.bell.as_fd()).expect("the epoll set is new, and has room");
        loop {
            // Each write is a new edge, so the counter need never be read.
            bell.readable().await;
            self.0.rung.swap(false, Ordering::AcqRel);
            // Later jobs ring again, so a busy sender cannot keep the shard in this loop.
            for _ in 0..self.0.jobs.len() {
                if let Some(job) = self.0.jobs.pop() {
                    job();
                }
            }
        }
    }
}

/// Answers one question, from any thread.
pub struct Replier<T>(oneshot::Sender<T>);

impl<T> Replier<T> {
    pub fn send(self, value: T) {
        drop(self.0.send(value));
    }
}

/// The reply never comes if the replier is dropped, as happens when its shard stops.
pub fn reply_channel<T: Send + 'static>() -> (Replier<T>, impl Future<Output = T> + use<T>) {
    let (sender, receiver) = oneshot::channel();
    let reply = async {
        match receiver.await {
            Ok(value) => value,
            Err(oneshot::Canceled) => std::future::pending().await,
        }
    };
    (Replier(sender), reply)
}
