//! A shard's deadlines, in order. The earliest goes to a timerfd.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::future::select;

use super::Event;
use super::readiness::Watched;

thread_local! {
    // Leaked, because a sleep may be dropped while the thread's other locals are.
    static TIMERS: &'static Timers = Box::leak(Box::default());
}

#[derive(Default)]
struct Timers {
    waiting: RefCell<BTreeMap<(Instant, u64), Waker>>,
    serial: Cell<u64>,
    /// When the driver will wake by itself.
    alarm: Cell<Option<Instant>>,
    moved_up: Event,
}

pub(super) fn new_timerfd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and a descriptor that it returns is ours alone.
    match unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC | libc::TFD_NONBLOCK) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: as above.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
    }
}

/// Also clears an earlier expiry, so the descriptor is never read.
fn arm(timerfd: &OwnedFd, delay: Duration) {
    let it_value = libc::timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().max(1).into() };
    let setting = libc::itimerspec { it_value, it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 } };
    // SAFETY: `setting` outlives the call, and the old setting may be null.
    let result = unsafe { libc::timerfd_settime(timerfd.as_raw_fd(), 0, &setting, std::ptr::null_mut()) };
    assert_eq!(result, 0, "the descriptor and the time are valid");
}

/// Wakes the sleepers of this shard.
pub(super) async fn drive(timerfd: Watched<OwnedFd>) {
    let timers = TIMERS.with(|timers| *timers);
    loop {
        let now = Instant::now();
        let pop_due =
            || timers.waiting.borrow_mut().first_entry().filter(|first| first.key().0 <= now).map(|due| due.remove());
        std::iter::from_fn(pop_due).for_each(Waker::wake);
        let alarm = timers.waiting.borrow().first_key_value().map(|((deadline, _), _)| *deadline);
        timers.alarm.set(alarm);
        let moved_up = pin!(timers.moved_up.wait_until(|| timers.alarm.get() != alarm));
        match alarm {
            Some(alarm) => {
                arm(&timerfd.socket, alarm - now);
                select(moved_up, pin!(timerfd.readable())).await;
            }
            None => moved_up.await,
        }
    }
}

pub(super) struct Sleep {
    timers: &'static Timers,
    key: (Instant, u64),
}

impl Sleep {
    pub(super) fn until(deadline: Instant) -> Self {
        let timers = TIMERS.with(|timers| *timers);
        Self { timers, key: (deadline, timers.serial.replace(timers.serial.get() + 1)) }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { timers, key } = *self;
        if Instant::now() >= key.0 {
            return Poll::Ready(());
        }
        let replaced = timers.waiting.borrow_mut().insert(key, context.waker().clone());
        if replaced.is_none() && timers.alarm.get().is_none_or(|alarm| key.0 < alarm) {
            timers.alarm.set(Some(key.0));
            timers.moved_up.notify();
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        // Dropped after the borrow has ended: a waker may be the last owner of a task that sleeps too.
        let _waker = self.timers.waiting.borrow_mut().remove(&self.key);
    }
}
