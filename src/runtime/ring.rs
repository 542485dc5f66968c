//! A shard's own io_uring, beside the executor's.
//!
//! It offers what glommio's files do not: vectored writes from our buffers, splice through large pipes,
//! files without `O_DIRECT`, and control over the kernel's worker threads.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;

use futures::channel::oneshot;
use futures::future::select;
use glommio::io::PollableFd;
use io_uring::{IoUring, squeue};

use super::Event;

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
    queued: Event,
    slot_freed: Event,
}

impl Ring {
    /// Makes this thread's ring. Its kernel workers stay on `cpu`.
    pub fn install(cpu: Option<usize>) -> io::Result<&'static Self> {
        let uring = IoUring::new(DEPTH)?;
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
            queued: Event::default(),
            slot_freed: Event::default(),
        }));
        RING.set(Some(ring));
        Ok(ring)
    }

    /// Submits all that the shard's tasks have queued with one system call, and hands out completions.
    pub async fn drive(&self) {
        let descriptor = PollableFd::new(self.uring.borrow().as_raw_fd()).expect("running on a shard");
        loop {
            let mut completions = pin!(descriptor.readable());
            loop {
                let work = pin!(self.queued.wait_until(|| !self.uring.borrow_mut().submission().is_empty()));
                if let futures::future::Either::Left(_) = select(completions.as_mut(), work).await {
                    break;
                }
                if let Err(error) = self.uring.borrow().submit() {
                    let passing = matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY));
                    assert!(passing, "io_uring refuses work: {error}");
                }
            }
            self.complete();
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
    ring.queued.notify();
    let (result, resources) = outcome.await.expect("the ring is never dropped");
    let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
    (result, *resources.downcast().expect("the slot holds what was put in it"))
}
