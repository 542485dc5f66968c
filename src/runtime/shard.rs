//! A pinned thread with an executor on it.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use glommio::{LocalExecutorBuilder, Placement};
use nix::sys::resource::{Resource, getrlimit};

use super::readiness::{Poller, Watched};
use super::ring::Ring;
use super::{Mailbox, spawn, task, timers};
use crate::metrics::time_poll;

/// The least that glommio registers. Our buffers go through our own ring and need no locked memory.
const EXECUTOR_IO_MEMORY: usize = 64 << 10;
const EXECUTOR_MEMLOCK: u64 = 512 << 10;
/// glommio-ng 0.12 goes to sleep with tasks ready if it is asked to preempt just before it runs the first. So it is
/// never asked, and long work calls `yield_now` instead.
const PREEMPT_AFTER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Clone, Debug, Default)]
pub struct ShardOptions {
    pub name: String,
    pub cpu: Option<usize>,
    /// How long to poll before sleeping.
    pub spin: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("io_uring is not available: {cause}. {}", io_uring_advice(cause))]
    IoUring { cause: io::Error },
    #[error(
        "io_uring needs {} KiB of locked memory, and RLIMIT_MEMLOCK allows {} KiB; run `ulimit -l 8192`, set \
         LimitMEMLOCK=infinity in the systemd unit, or pass --ulimit memlock=-1 to docker run",
        EXECUTOR_MEMLOCK >> 10, limit >> 10
    )]
    Memlock { limit: u64 },
    #[error("cannot pin {name} to CPU {cpu}: it is offline, or outside this process's cpuset")]
    Pin { name: String, cpu: usize },
    #[error("cannot start {name}: {cause}")]
    Executor { name: String, cause: String },
}

fn io_uring_advice(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "Set the sysctl kernel.io_uring_disabled to 0; in a container, use a seccomp profile that allows \
             io_uring_setup, io_uring_enter and io_uring_register (Docker's default blocks them)"
        }
        Some(libc::ENOMEM) => "Raise the locked-memory limit: `ulimit -l`, or LimitMEMLOCK= in the systemd unit",
        Some(libc::EMFILE | libc::ENFILE) => {
            "Raise the open-file limit: `ulimit -n`, or LimitNOFILE= in the systemd unit"
        }
        _ => "Corelane needs Linux 5.15 or later built with CONFIG_IO_URING, and no seccomp filter that hides it",
    }
}

pub struct ShardThread<T>(JoinHandle<Option<T>>);

impl<T> ShardThread<T> {
    pub fn join(self) -> T {
        self.0.join().ok().flatten().expect("the shard started and did not panic")
    }
}

/// Starts a shard that serves `mailbox` and ends when the future from `main` does.
pub fn spawn_shard<T, F>(
    options: ShardOptions,
    mailbox: Mailbox,
    main: impl FnOnce() -> F + Send + 'static,
) -> Result<ShardThread<T>, StartError>
where
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    let name = options.name.clone();
    let failed = |cause: String| StartError::Executor { name: name.clone(), cause };
    let (report, started) = mpsc::channel();
    let body = move || match prepare(&options) {
        Err(error) => {
            let _ = report.send(Err(error));
            None
        }
        Ok(Parts { executor, ring, poller, timerfd }) => {
            let _ = report.send(Ok(()));
            mailbox.make_home();
            let result = Rc::new(RefCell::new(None));
            let (slot, outcome) = (result.clone(), result.clone());
            executor.run(async move {
                spawn(poller.drive());
                spawn(mailbox.serve());
                spawn(timers::drive(timerfd));
                spawn(async move { drop(slot.replace(Some(main().await))) });
                task::drive(move |may_sleep| {
                    let goes_on = outcome.borrow().is_none();
                    let may_sleep = goes_on && may_sleep;
                    time_poll(may_sleep, || ring.poll(may_sleep, options.spin));
                    goes_on
                })
                .await;
            });
            // Unfinished tasks would be dropped outside the executor, where their timers and sockets cannot be.
            std::mem::forget(executor);
            result.take()
        }
    };
    let thread =
        std::thread::Builder::new().name(name.clone()).spawn(body).map_err(|error| failed(error.to_string()))?;
    started.recv().map_err(|_| failed("its thread ended early".into()))??;
    Ok(ShardThread(thread))
}

struct Parts {
    executor: glommio::LocalExecutor,
    ring: &'static Ring,
    poller: Rc<Poller>,
    timerfd: Watched<OwnedFd>,
}

fn prepare(options: &ShardOptions) -> Result<Parts, StartError> {
    let name = options.name.clone();
    // Pinned here and not by glommio, which refuses isolated cores because they are outside the inherited mask.
    if let Some(cpu) = options.cpu
        && (cpu >= libc::CPU_SETSIZE as usize || !core_affinity::set_for_current(core_affinity::CoreId { id: cpu }))
    {
        return Err(StartError::Pin { name, cpu });
    }
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_MEMLOCK)
        && limit < EXECUTOR_MEMLOCK
    {
        return Err(StartError::Memlock { limit });
    }
    let ring = Ring::install(options.cpu).map_err(|cause| StartError::IoUring { cause })?;
    let failed = |cause: String| StartError::Executor { name: name.clone(), cause };
    let poller = Poller::install().map_err(|error| failed(error.to_string()))?;
    let timerfd = timers::new_timerfd().and_then(Watched::new).map_err(|error| failed(error.to_string()))?;
    let executor = LocalExecutorBuilder::new(Placement::Unbound)
        .name(&name)
        .io_memory(EXECUTOR_IO_MEMORY)
        .preempt_timer(PREEMPT_AFTER)
        .make()
        .map_err(|error| failed(error.to_string()))?;
    Ok(Parts { executor, ring, poller, timerfd })
}
