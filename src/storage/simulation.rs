//! A disk that can lose power, a clock, and an executor, all driven by one seed.

mod disk;
mod scheduler;

pub use disk::{Crash, SimDisk};
pub use scheduler::{Simulation, Stopped};

use super::Limits;

/// Limits under which a few hundred kilobytes meet every case.
pub fn small_limits() -> Limits {
    Limits {
        journal_file_bytes: 32 << 10,
        journal_bytes: 160 << 10,
        round_bytes: 64 << 10,
        bulk_bytes: 8 << 10,
        flush_bytes: 16 << 10,
        tail_bytes: 256 << 10,
        cache_bytes: 24 << 10,
        copy_tail_bytes: 6 << 10,
        copy_total_bytes: 12 << 10,
        index_interval: 1 << 10,
        unsaved_index_bytes: 24 << 10,
        loaded_index_bytes: 1 << 10,
        reserve_bytes: 128 << 10,
        splice_bytes: 4 << 10,
        open_files: 8,
        idle_ms: 600,
        producer_expiry_ms: i64::MAX,
        producers: usize::MAX,
    }
}
