//! Threads for work that would block a shard.

use std::io;
use std::sync::mpsc;

use super::mailbox::{Job, reply_channel};

/// One thread that runs jobs in order. Its queue is as long as the number of tasks that wait on it.
#[derive(Clone)]
pub struct Helper {
    jobs: mpsc::Sender<Job>,
}

impl Helper {
    /// The thread inherits the caller's CPUs, so call this from a thread that is not pinned.
    pub fn start(name: &str) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::Builder::new().name(name.into()).spawn(move || queue.into_iter().for_each(|job| job()))?;
        Ok(Self { jobs })
    }

    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        self.jobs.send(Box::new(job)).expect("a helper runs while it has a handle");
    }

    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (replier, reply) = reply_channel();
        self.post(move || replier.send(job()));
        reply.await
    }
}

/// For work that is too rare to keep a thread for.
pub async fn on_own_thread<T: Send + 'static>(name: &str, job: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    Ok(Helper::start(name)?.run(job).await)
}
