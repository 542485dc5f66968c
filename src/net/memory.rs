//! The memory that a shard's request frames may take.
//!
//! A frame counts until its last byte is dropped, on whichever shard that happens. So a store that holds batches
//! back stops the reading, while a client that is slow to take its responses holds nothing.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bytes::Bytes;

use super::SMALL_FRAME;
use crate::runtime::{Event, Mailbox};

/// What a request costs besides its bytes.
const OVERHEAD: usize = 512;

thread_local! {
    static RELEASED: Rc<Event> = Rc::default();
}

struct Pool {
    limit: usize,
    used: AtomicUsize,
    has_waiters: AtomicBool,
    home: Mailbox,
}

#[derive(Clone)]
pub struct FrameMemory {
    small: Arc<Pool>,
    large: Arc<Pool>,
}

impl FrameMemory {
    /// For the calling shard.
    pub fn new(bytes: usize) -> Self {
        let pool =
            |limit| Arc::new(Pool { limit, used: 0.into(), has_waiters: false.into(), home: Mailbox::current() });
        Self { small: pool(bytes / 4), large: pool(bytes - bytes / 4) }
    }

    fn pool_for(&self, size: usize) -> &Arc<Pool> {
        if size <= SMALL_FRAME { &self.small } else { &self.large }
    }

    /// Succeeds only if half of the memory stays free.
    pub(super) fn reserve_if_plentiful(&self, size: usize) -> Option<FrameBuffer> {
        let pool = self.pool_for(size);
        if pool.used.load(Ordering::Relaxed) + size <= pool.limit / 2 { self.try_reserve(size) } else { None }
    }

    /// A frame above the limit is let in alone.
    fn try_reserve(&self, size: usize) -> Option<FrameBuffer> {
        let pool = self.pool_for(size);
        let cost = size + OVERHEAD;
        let fits = || matches!(pool.used.load(Ordering::SeqCst), used if used == 0 || used + cost <= pool.limit);
        if !fits() {
            // Looking again after raising the flag closes the race with a release on another shard.
            pool.has_waiters.store(true, Ordering::SeqCst);
            if !fits() {
                return None;
            }
        }
        pool.used.fetch_add(cost, Ordering::SeqCst);
        Some(FrameBuffer { bytes: Vec::with_capacity(size), pool: pool.clone(), cost })
    }

    pub(super) async fn reserve(&self, size: usize) -> FrameBuffer {
        RELEASED.with(Clone::clone).wait_for(|| self.try_reserve(size)).await
    }
}

pub(super) struct FrameBuffer {
    pub bytes: Vec<u8>,
    pool: Arc<Pool>,
    cost: usize,
}

impl FrameBuffer {
    pub fn is_wanted_by_others(&self) -> bool {
        self.pool.has_waiters.load(Ordering::Relaxed)
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for FrameBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for FrameBuffer {
    fn drop(&mut self) {
        let pool = &self.pool;
        pool.used.fetch_sub(self.cost, Ordering::SeqCst);
        if pool.has_waiters.load(Ordering::SeqCst) && pool.has_waiters.swap(false, Ordering::SeqCst) {
            pool.home.post(|| RELEASED.with(|released| released.notify()));
        }
    }
}
