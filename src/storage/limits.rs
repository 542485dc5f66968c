//! The sizes that bound one store. Tests shrink them, so that a small workload meets every case.

use crate::runtime::align_up;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub journal_file_bytes: u64,
    /// A checkpoint starts at half of this, and producers wait at all of it.
    pub journal_bytes: u64,
    /// Appended but not yet in a round; producers wait above it.
    pub round_bytes: u64,
    /// One partition's share of a round that is worth a write and a sync of its own.
    pub bulk_bytes: u64,
    /// A tail this long moves to its segment.
    pub flush_bytes: u64,
    /// All tails together; producers wait above it.
    pub tail_bytes: u64,
    /// The part of the tails that is already in segments, kept for readers. An eighth of it, while none falls behind.
    pub cache_bytes: u64,
    /// A checkpoint copies a tail up to this long instead of syncing its segment...
    pub copy_tail_bytes: u64,
    /// ...until it has copied this much in all.
    pub copy_total_bytes: u64,
    /// Bytes of log between two index points.
    pub index_interval: u64,
    /// How far an active segment may outgrow its index file, which bounds the scan after a crash.
    pub unsaved_index_bytes: u64,
    /// Indexes read back from their files.
    pub loaded_index_bytes: u64,
    /// Disk space held back so that deletions can be journaled on a full disk.
    pub reserve_bytes: u64,
    /// Less than this is cheaper to copy than to splice.
    pub splice_bytes: u64,
    pub open_files: usize,
    /// After this long without an append, a partition gives up its buffers and its file.
    pub idle_ms: i64,
    pub producer_expiry_ms: i64,
    /// Of all logs together.
    pub producers: usize,
}

impl Limits {
    pub fn new(memory_bytes: u64, open_files: usize, producer_expiry_ms: i64) -> Self {
        let tail_bytes = (memory_bytes * 7 / 8).max(4 * MIB);
        // Recovery holds the whole journal in memory, so it must not outgrow the tails.
        let journal_bytes = tail_bytes.min(512 * MIB);
        Self {
            journal_file_bytes: (journal_bytes / 8).min(32 * MIB) / (64 * KIB) * (64 * KIB),
            journal_bytes,
            round_bytes: (tail_bytes / 8).min(32 * MIB),
            bulk_bytes: 128 * KIB,
            flush_bytes: MIB,
            tail_bytes,
            cache_bytes: (tail_bytes / 4).min(64 * MIB),
            copy_tail_bytes: 64 * KIB,
            copy_total_bytes: (tail_bytes / 8).min(32 * MIB),
            index_interval: 16 * KIB,
            unsaved_index_bytes: 64 * MIB,
            loaded_index_bytes: memory_bytes / 8,
            reserve_bytes: 8 * MIB,
            splice_bytes: 64 * KIB,
            open_files: open_files.max(4),
            idle_ms: 30_000,
            producer_expiry_ms,
            producers: usize::MAX,
        }
    }

    /// What a flush writes at a time. A round's sync may have to wait for it.
    pub fn piece_bytes(&self) -> u64 {
        align_up(self.flush_bytes / 4)
    }

    /// What `tails` tails may hold for their segments before the longest are flushed: enough for writes of a useful
    /// size, whatever memory there is.
    pub fn unflushed_bytes(&self, tails: usize) -> u64 {
        (self.flush_bytes / 16 * tails.max(512) as u64).min(self.tail_bytes * 5 / 8)
    }
}
