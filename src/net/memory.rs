//! The memory that a shard's request frames may take.
//!
//! A frame counts until its last byte is dropped, on whichever shard that happens. So a store that holds batches
//! back stops the reading, while a client that is slow to take its responses holds nothing.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bytes::Bytes;

use crate::runtime::{Event, Mailbox};

/// What a request costs besides its bytes.
const OVERHEAD: usize = 512;
/// What a frame gets on its announcement alone when memory is scarce.
const FIRST_STEP: usize = 4 << 10;

thread_local! {
    static RELEASED: Rc<Event> = Rc::default();
    static OWN: OnceCell<FrameMemory> = const { OnceCell::new() };
}

struct Pool {
    limit: usize,
    used: AtomicUsize,
    /// One frame at a time may go beyond the limit. Otherwise unfinished frames could fill it and wait for ever.
    overdrawn: AtomicBool,
    has_waiters: AtomicBool,
    home: Mailbox,
}

#[derive(Clone)]
pub struct FrameMemory {
    bulk: Arc<Pool>,
    /// For small requests that are never held back, such as heartbeats.
    control: Arc<Pool>,
}

impl FrameMemory {
    /// For the calling shard.
    pub fn new(bytes: usize) -> Self {
        let pool = |limit| {
            let (overdrawn, has_waiters) = Default::default();
            Arc::new(Pool { limit, used: 0.into(), overdrawn, has_waiters, home: Mailbox::current() })
        };
        let memory = Self { control: pool(bytes / 8), bulk: pool(bytes - bytes / 8) };
        OWN.with(|own| own.set(memory.clone()).ok());
        memory
    }

    /// Bytes used, and the limit. `None` before the shard's first connection.
    pub fn use_on_this_shard() -> Option<(usize, usize)> {
        let Self { bulk, control } = OWN.with(|own| own.get().cloned())?;
        Some((bulk.used.load(Ordering::Relaxed) + control.used.load(Ordering::Relaxed), bulk.limit + control.limit))
    }

    /// A frame that has no room yet.
    pub(super) fn frame(&self, size: usize, is_bulk: bool) -> FrameBuffer {
        let pool = if is_bulk { &self.bulk } else { &self.control }.clone();
        FrameBuffer { bytes: Vec::new(), size, granted: 0, cost: 0, overdraws: false, pool }
    }
}

pub(super) struct FrameBuffer {
    pub bytes: Vec<u8>,
    size: usize,
    granted: usize,
    cost: usize,
    overdraws: bool,
    pool: Arc<Pool>,
}

impl FrameBuffer {
    pub fn room(&self) -> usize {
        self.granted - self.bytes.len()
    }

    /// Makes room for the whole frame while half of the memory stays free. After that it only doubles what has
    /// really arrived, so that announcing a large frame takes nothing from others.
    pub async fn grow(&mut self, arrived: impl FnOnce() -> usize) {
        // Finding out costs a system call.
        let arrived = if self.fits(self.size, self.pool.limit / 2) { 0 } else { arrived() };
        if !self.try_to_grow(arrived) {
            RELEASED.with(Rc::clone).wait_until(|| self.try_to_grow(arrived)).await;
        }
    }

    fn fits(&self, granted: usize, limit: usize) -> bool {
        self.pool.used.load(Ordering::SeqCst) - self.cost + granted + OVERHEAD <= limit
    }

    fn try_to_grow(&mut self, arrived: usize) -> bool {
        let pool = &self.pool;
        let step = (2 * (self.bytes.len() + arrived)).max(FIRST_STEP).min(self.size);
        let granted = if self.fits(self.size, pool.limit / 2) { self.size } else { step };
        if !self.overdraws && !self.fits(granted, pool.limit) {
            // Looking again after raising the flag closes the race with a release on another shard.
            pool.has_waiters.store(true, Ordering::SeqCst);
            if !self.fits(granted, pool.limit) {
                if pool.overdrawn.swap(true, Ordering::SeqCst) {
                    return false;
                }
                self.overdraws = true;
            }
        }
        pool.used.fetch_add(granted + OVERHEAD - self.cost, Ordering::SeqCst);
        (self.granted, self.cost) = (granted, granted + OVERHEAD);
        self.bytes.reserve_exact(granted - self.bytes.len());
        true
    }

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
        if self.overdraws {
            pool.overdrawn.store(false, Ordering::SeqCst);
        }
        if pool.has_waiters.load(Ordering::SeqCst) && pool.has_waiters.swap(false, Ordering::SeqCst) {
            pool.home.post(|| RELEASED.with(|released| released.notify()));
        }
    }
}
