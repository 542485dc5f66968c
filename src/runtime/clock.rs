//! Time, and giving way to other tasks.

use std::pin::pin;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::future::{Either, LocalBoxFuture, select};
use io_uring::opcode;

use super::ring;
use super::timers::Sleep;

/// What storage knows of time, so that a simulation can supply its own.
pub trait Clock {
    /// Milliseconds since 1970.
    fn now_ms(&self) -> i64;
    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()>;
    fn yield_now(&self) -> LocalBoxFuture<'static, ()>;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        now_ms()
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(sleep(duration))
    }

    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(yield_now())
    }
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

pub async fn sleep(duration: Duration) {
    // Settings may say "for ever" with a number that `Instant` cannot hold.
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    Sleep::until(Instant::now() + duration.min(LONGEST)).await;
}

/// `None` if `future` took too long. A future that is ready at once costs no timer.
pub async fn timeout<T>(duration: Duration, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), pin!(sleep(duration))).await {
        Either::Left((value, _)) => Some(value),
        Either::Right(_) => None,
    }
}

/// Lets the shard serve its sockets and disk. Long computations call this every few hundred microseconds.
pub async fn yield_now() {
    // A trip through the ring lets the other ready tasks run, and polls for I/O too.
    // SAFETY: a no-op refers to no memory or descriptor.
    let _ = unsafe { ring::run(opcode::Nop::new().build(), ()) }.await;
}
