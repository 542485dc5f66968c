//! Costs that can be counted, and so be bounded by a test that no busy machine upsets.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static SUBMISSIONS: Cell<u64> = const { Cell::new(0) };
    static PARTITION_READS: Cell<u64> = const { Cell::new(0) };
}

#[derive(Clone, Copy)]
pub struct Work {
    pub allocations: u64,
    pub ring_submissions: u64,
    pub partition_reads: u64,
}

impl Work {
    pub fn of_this_thread() -> Self {
        Self {
            allocations: ALLOCATIONS.get(),
            ring_submissions: SUBMISSIONS.get(),
            partition_reads: PARTITION_READS.get(),
        }
    }
}

pub fn count_submission() {
    SUBMISSIONS.set(SUBMISSIONS.get() + 1);
}

pub fn count_partition_reads(partitions: usize) {
    PARTITION_READS.set(PARTITION_READS.get() + partitions as u64);
}

#[inline]
fn count_allocation() {
    ALLOCATIONS.set(ALLOCATIONS.get().wrapping_add(1));
}

/// Counts each thread's allocations, and its reallocations among them.
pub struct CountingAllocator<A>(pub A);

// SAFETY: every call goes unchanged to the inner allocator, and counting neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingAllocator<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count_allocation();
        // SAFETY: the caller upholds the same contract.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count_allocation();
        // SAFETY: the caller upholds the same contract.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count_allocation();
        // SAFETY: the pointer came from the inner allocator, with this layout.
        unsafe { self.0.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from the inner allocator, with this layout.
        unsafe { self.0.dealloc(pointer, layout) }
    }
}
