//! Memory that `O_DIRECT` accepts.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use bytes::Bytes;

/// The unit of direct I/O: a multiple of every common logical sector size.
pub const BLOCK: usize = 4096;

pub const fn align_down(position: u64) -> u64 {
    position & !(BLOCK as u64 - 1)
}

pub const fn align_up(position: u64) -> u64 {
    align_down(position + BLOCK as u64 - 1)
}

/// A growable byte buffer that starts on a block boundary.
pub struct AlignedBuf {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
}

// SAFETY: the buffer owns its allocation, as a `Vec<u8>` does.
unsafe impl Send for AlignedBuf {}

impl AlignedBuf {
    pub const fn new() -> Self {
        Self { start: NonNull::dangling(), len: 0, capacity: 0 }
    }

    pub fn with_capacity(capacity: usize) -> Self {
        let capacity = capacity.next_multiple_of(BLOCK);
        if capacity == 0 {
            return Self::new();
        }
        let layout = Self::layout(capacity);
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Self { start, len: 0, capacity }
    }

    /// `data`, followed by zeros up to the next block boundary.
    pub fn padded(data: &[u8]) -> Bytes {
        let mut buffer = Self::with_capacity(data.len());
        buffer.extend_from_slice(data);
        buffer.pad_to_block();
        buffer.freeze()
    }

    fn layout(capacity: usize) -> Layout {
        Layout::from_size_align(capacity, BLOCK).expect("buffers are far smaller than the address space")
    }

    fn reserve(&mut self, more: usize) {
        if more > self.capacity - self.len {
            let mut larger = Self::with_capacity((self.len + more).max(2 * self.capacity));
            larger.extend_from_slice(self);
            *self = larger;
        }
    }

    pub fn extend_from_slice(&mut self, data: &[u8]) {
        self.reserve(data.len());
        // SAFETY: `reserve` made room, and `data` cannot overlap a buffer that we borrow exclusively.
        unsafe { self.start.add(self.len).as_ptr().copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        self.len += data.len();
    }

    pub fn extend_with_zeros(&mut self, count: usize) {
        self.reserve(count);
        // SAFETY: `reserve` made room.
        unsafe { self.start.add(self.len).write_bytes(0, count) };
        self.len += count;
    }

    pub fn pad_to_block(&mut self) {
        self.extend_with_zeros(self.len.next_multiple_of(BLOCK) - self.len);
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }

    pub(super) fn as_mut_ptr(&mut self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// # Safety
    /// The first `len` bytes must be within the capacity and have been written.
    pub(super) unsafe fn set_len(&mut self, len: usize) {
        self.len = len;
    }
}

impl Default for AlignedBuf {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for AlignedBuf {
    fn drop(&mut self) {
        if self.capacity > 0 {
            // SAFETY: `with_capacity` allocated this pointer with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), Self::layout(self.capacity)) };
        }
    }
}

impl std::ops::Deref for AlignedBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are ours and have been written.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl std::ops::DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for AlignedBuf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_aligned_and_keeps_its_bytes_as_it_grows() {
        let mut buffer = AlignedBuf::new();
        let mut expected = Vec::new();
        for n in 0..200u8 {
            buffer.extend_from_slice(&[n; 77]);
            expected.extend_from_slice(&[n; 77]);
        }
        buffer.pad_to_block();
        expected.resize(4 * BLOCK, 0);
        let frozen = buffer.freeze();
        assert_eq!(frozen.as_ptr() as usize % BLOCK, 0);
        assert_eq!(frozen, expected);
    }
}
