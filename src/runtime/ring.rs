//! A shard's io_uring: all of its disk I/O, and the one place where it sleeps.
//!
//! It offers what glommio's reactor does not: one system call for each turn, vectored writes from our buffers, splice
//! through large pipes, files without `O_DIRECT`, and control over the kernel's worker threads.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use io_uring::{EnterFlags, IoUring, squeue};

use super::Event;
use crate::metrics::count_submission;

const DEPTH: u32 = 256;
/// Kernel workers per shard, for syncs, splices and writes that extend a file.
const KERNEL_WORKERS: u32 = 32;

thread_local! {
    // Leaked, because the kernel may still use an operation's buffers after the thread has gone.
    static RING: Cell<Option<&'static Ring>> = const { Cell::new(None) };
}

type Outcome = (i32, Box<dyn Any>);

struct Operation {
    resources: Box<dyn Any>,
    done: oneshot::Sender<Outcome>,
}

pub struct Ring {
    uring: RefCell<IoUring>,
    operations: RefCell<Vec<Option<Operation>>>,
    free_slots: RefCell<Vec<usize>>,
    slot_freed: Event,
}

impl Ring {
    /// Makes this thread's ring. Its kernel workers stay on `cpu`.
    pub fn install(cpu: Option<usize>) -> io::Result<&'static Self> {
        let uring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(DEPTH);
        // From Linux 6.1, completions wait for the shard to ask, in place of interrupting it.
        let uring = uring.or_else(|_| IoUring::new(DEPTH))?;
        // Kernels before 5.15 lack these two calls, and work without them.
        let _ = uring.submitter().register_iowq_max_workers(&mut [KERNEL_WORKERS, KERNEL_WORKERS]);
        if let Some(cpu) = cpu.filter(|&cpu| cpu < libc::CPU_SETSIZE as usize) {
            // SAFETY: all zeros is the empty set, and `cpu` is within its size.
            let set = unsafe {
                let mut set: libc::cpu_set_t = std::mem::zeroed();
                libc::CPU_SET(cpu, &mut set);
                set
            };
            let _ = uring.submitter().register_iowq_aff(&set);
        }
        let ring = Box::leak(Box::new(Self {
            uring: RefCell::new(uring),
            operations: RefCell::new((0..DEPTH).map(|_| None).collect()),
            free_slots: RefCell::new((0..DEPTH as usize).collect()),
            slot_freed: Event::default(),
        }));
        RING.set(Some(ring));
        Ok(ring)
    }

    /// Submits all that the shard's tasks have queued, and hands out completions.
    /// If it `may_sleep`, it waits for one: by polling for `spin`, and then asleep.
    pub fn poll(&self, may_sleep: bool, spin: Duration) {
        let is_empty = || self.uring.borrow_mut().completion().is_empty();
        if may_sleep && !spin.is_zero() {
            let began = Instant::now();
            while is_empty() && began.elapsed() < spin {
                self.enter(false);
            }
        }
        self.enter(may_sleep && is_empty());
        self.complete();
    }

    fn enter(&self, sleep: bool) {
        let mut uring = self.uring.borrow_mut();
        let queued = uring.submission().len() as u32;
        // SAFETY: `run` has vouched for every queued entry, and no argument is passed.
        let entered = unsafe {
            uring.submitter().enter::<libc::sigset_t>(queued, sleep.into(), EnterFlags::GETEVENTS.bits(), None)
        };
        if let Err(error) = entered {
            let passing = matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY));
            assert!(passing, "io_uring refuses work: {error}");
        }
    }

    fn complete(&self) {
        for completion in self.uring.borrow_mut().completion() {
            let slot = completion.user_data() as usize;
            let operation = self.operations.borrow_mut()[slot].take().expect("each operation completes once");
            self.free_slots.borrow_mut().push(slot);
            // If the caller has gone, its resources are dropped here, now that the kernel is done with them.
            let _ = operation.done.send((completion.result(), operation.resources));
        }
        self.slot_freed.notify();
    }
}

/// Runs one operation, and gives `resources` back with its result.
///
/// # Safety
/// All memory and descriptors that `entry` refers to must be kept valid by `resources`, even when it is moved.
pub async unsafe fn run<R: 'static>(entry: squeue::Entry, resources: R) -> (io::Result<usize>, R) {
    let ring = RING.get().expect("running on a shard");
    let slot = ring.slot_freed.wait_for(|| ring.free_slots.borrow_mut().pop()).await;
    let (done, outcome) = oneshot::channel();
    ring.operations.borrow_mut()[slot] = Some(Operation { resources: Box::new(resources), done });
    // SAFETY: the slot holds the resources until the completion arrives, whatever becomes of this future.
    let pushed = unsafe { ring.uring.borrow_mut().submission().push(&entry.user_data(slot as u64)) };
    pushed.expect("the queue has an entry for every slot");
    count_submission();
    let (result, resources) = outcome.await.expect("the ring is never dropped");
    let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
    (result, *resources.downcast().expect("the slot holds what was put in it"))
}
