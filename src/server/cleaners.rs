//! Starting the cleaner shards, where they take the least from the data shards.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Context as _;

use crate::cleaner::{CleanerShard, Cleaners};
use crate::runtime::{Helper, Mailbox, ShardOptions, SystemClock, UringDisk, spawn_shard};

/// One cleaner shard for each of `cpus`. One that has no CPU of its own gives way to all other work.
pub fn start(cpus: &[Option<usize>], shard_cpus: &[Option<usize>]) -> anyhow::Result<Cleaners> {
    let start = |(index, &cpu): (usize, &Option<usize>)| {
        let mailbox = Mailbox::new().context("cannot make a cleaner's mailbox")?;
        let files = Helper::start(&format!("cleaner-files-{index}")).context("cannot start a thread")?;
        let options = ShardOptions { name: format!("cleaner-{index}"), cpu, spin: Duration::ZERO };
        spawn_shard(options, mailbox.clone(), std::future::pending::<()>)?;
        // Nothing waits for these, so a start is not held up by a thread that gets little CPU.
        mailbox.post(move || CleanerShard::install(Rc::new(UringDisk::new(files, 0)), Rc::new(SystemClock)));
        if cpu.is_none() || shard_cpus.contains(&cpu) {
            mailbox.post(lower_priority);
        }
        Ok(mailbox)
    };
    cpus.iter().enumerate().map(start).collect::<anyhow::Result<_>>().map(Cleaners::new)
}

/// Gives the calling thread, and the kernel workers that it starts later, the last claim on CPU and disk.
fn lower_priority() {
    const IOPRIO_WHO_THREAD: libc::c_int = 1;
    /// The last level of the best-effort class. Under the idle class a busy disk would fill up uncompacted.
    const LOWEST_BEST_EFFORT: libc::c_int = 2 << 13 | 7;
    /// Beside a shard that never sleeps this leaves the cleaner 1.5% of the core. `SCHED_IDLE` would leave it 0.3%,
    /// and retention waits for a compaction that has begun. A waking thread got the core no later (Linux 7.3).
    const LOWEST_NICE: libc::c_int = 19;
    // SAFETY: the arguments are numbers, and on Linux 0 names the calling thread.
    let results = unsafe {
        let cpu = libc::setpriority(libc::PRIO_PROCESS, 0, LOWEST_NICE);
        [cpu.into(), libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_THREAD, 0, LOWEST_BEST_EFFORT)]
    };
    if results.contains(&-1) {
        tracing::warn!("cannot lower the cleaner's priority: {}", std::io::Error::last_os_error());
    }
}
