//! The cleaner shards: compacting sealed segments, away from the shards that serve clients.

pub mod keys;
mod shards;
mod status;

pub use shards::{CleanerShard, Cleaners};
pub use status::{CompactionError, CompactionStatus, Progress};
