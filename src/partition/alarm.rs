//! How the partitions of a fetch session, on whichever shards, tell it that they have news.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::task::Poll;

use futures::task::AtomicWaker;

const SLOTS_PER_WORD: usize = u64::BITS as usize;

/// Wakes a fetch once enough bytes are reported, and remembers which of its partitions changed. Each has a *slot*.
#[derive(Debug)]
pub struct Alarm {
    missing: AtomicI64,
    waker: AtomicWaker,
    words: Box<[Word]>,
}

#[derive(Debug, Default)]
struct Word {
    stirred: AtomicU64,
    /// Only a slot's own shard touches its bit.
    watched: AtomicU64,
}

impl Alarm {
    pub fn new(slots: usize) -> Arc<Self> {
        let words = (0..slots.div_ceil(SLOTS_PER_WORD)).map(|_| Word::default()).collect();
        Arc::new(Self { missing: AtomicI64::new(0), waker: AtomicWaker::new(), words })
    }

    fn place(&self, slot: usize) -> (&Word, u64) {
        (&self.words[slot / SLOTS_PER_WORD], 1 << (slot % SLOTS_PER_WORD))
    }

    /// Call it before `take_stirred`: each change then shows there, or counts towards `bytes`.
    pub fn set(&self, bytes: usize) {
        self.missing.swap(bytes as i64, Ordering::AcqRel);
    }

    /// Returns whether the alarm still waits for more.
    pub fn report(&self, bytes: u32) -> bool {
        let before = self.missing.fetch_sub(bytes.into(), Ordering::AcqRel);
        let still_waiting = before > bytes.into();
        if before > 0 && !still_waiting {
            self.waker.wake();
        }
        still_waiting
    }

    pub async fn rung(&self) {
        poll_fn(|context| {
            self.waker.register(context.waker());
            if self.missing.load(Ordering::Acquire) <= 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Returns false if the slot is watched already.
    pub(super) fn begin_watch(&self, slot: usize) -> bool {
        let (word, bit) = self.place(slot);
        word.watched.fetch_or(bit, Ordering::Relaxed) & bit == 0
    }

    /// Returns whether the slot is still watched. If not, the read that follows watches it anew.
    pub(super) fn stir(&self, slot: usize, bytes: u32) -> bool {
        let (word, bit) = self.place(slot);
        word.stirred.fetch_or(bit, Ordering::AcqRel);
        let still_waiting = self.report(bytes);
        if !still_waiting {
            word.watched.fetch_and(!bit, Ordering::Relaxed);
        }
        still_waiting
    }

    /// The slots that have changed since the last call.
    pub fn take_stirred(&self) -> impl Iterator<Item = usize> {
        let stirred = self.words.iter().enumerate().filter(|(_, word)| word.stirred.load(Ordering::Acquire) != 0);
        stirred.flat_map(|(index, word)| {
            let bits = word.stirred.swap(0, Ordering::AcqRel);
            (0..SLOTS_PER_WORD).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| index * SLOTS_PER_WORD + bit)
        })
    }
}
