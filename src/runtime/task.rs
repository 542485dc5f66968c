//! Tasks on glommio's scheduler, each with a waker of ours around glommio's.
//!
//! The shard sleeps in its own ring and not in glommio's reactor, so it has to know whether any task is ready.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use futures::task::AtomicWaker;
use glommio::{Latency, Shares, TaskQueueHandle};

use super::Mailbox;

const FULL_SHARES: usize = 1000;
const BACKGROUND_SHARES: usize = 200;

thread_local! {
    static READY: Cell<usize> = const { Cell::new(0) };
    static BACKGROUND: Cell<Option<TaskQueueHandle>> = const { Cell::new(None) };
}

struct Wakeup {
    /// Whether the task is counted in `READY`, or has ended. Only its own shard touches this.
    is_ready: AtomicBool,
    task: AtomicWaker,
    home: Mailbox,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.home.is_home() {
            let this = self.clone();
            self.home.post(move || this.wake());
        } else if !self.is_ready.load(Ordering::Relaxed) {
            self.is_ready.store(true, Ordering::Relaxed);
            READY.set(READY.get() + 1);
            self.task.wake();
        }
    }
}

/// Takes a task out of the count when it ends or is cancelled.
struct Counted(Arc<Wakeup>);

impl Drop for Counted {
    fn drop(&mut self) {
        if self.0.is_ready.swap(true, Ordering::Relaxed) {
            READY.set(READY.get() - 1);
        }
        self.0.task.take();
    }
}

fn start<T: 'static>(task: impl Future<Output = T> + 'static, queue: TaskQueueHandle) -> (glommio::Task<T>, Waker) {
    let wakeup = Arc::new(Wakeup { is_ready: true.into(), task: AtomicWaker::new(), home: Mailbox::current() });
    READY.set(READY.get() + 1);
    let (waker, counted) = (Waker::from(wakeup.clone()), Counted(wakeup));
    let own_waker = waker.clone();
    let tracked = async move {
        let (counted, mut task) = (counted, pin!(task));
        poll_fn(|context| {
            if counted.0.is_ready.swap(false, Ordering::Relaxed) {
                READY.set(READY.get() - 1);
            }
            counted.0.task.register(context.waker());
            task.as_mut().poll(&mut Context::from_waker(&own_waker))
        })
        .await
    };
    (glommio::spawn_local_into(tracked, queue).expect("queues are never removed"), waker)
}

/// Runs a task on this shard until it ends. It starts after the caller has yielded.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    // An explicit queue, or a task started by background work would inherit its low priority.
    start(task, TaskQueueHandle::default()).0.detach();
}

/// Runs `task` at a lower priority than producing. Dropping the result cancels it.
pub fn in_background<T: 'static>(task: impl Future<Output = T> + 'static) -> impl Future<Output = T> {
    /// A cancelled task still needs a turn, in which it is dropped.
    struct WakeOnDrop(Waker);
    impl Drop for WakeOnDrop {
        fn drop(&mut self) {
            self.0.wake_by_ref();
        }
    }
    let (task, waker) = start(task, BACKGROUND.get().expect("running on a shard"));
    let waker = WakeOnDrop(waker);
    async move {
        let _waker = waker;
        task.await
    }
}

/// Calls `poll_io` between the tasks' turns until it returns false, telling it whether it may sleep.
///
/// That keeps a task ready at all times, so the executor never goes to its own reactor.
pub(super) async fn drive(mut poll_io: impl FnMut(bool) -> bool + 'static) {
    let queue =
        |shares, name| glommio::executor().create_task_queue(Shares::Static(shares), Latency::NotImportant, name);
    BACKGROUND.set(Some(queue(BACKGROUND_SHARES, "background")));
    let driver = async move {
        while poll_io(READY.get() == 0) {
            glommio::executor().yield_task_queue_now().await;
        }
    };
    glommio::spawn_local_into(driver, queue(FULL_SHARES, "io")).expect("the queue was just made").await;
}
