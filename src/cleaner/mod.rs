//! The cleaner shards: compacting sealed segments, away from the shards that serve clients.

mod in_flight;
mod keep;
mod key_map;
pub mod keys;
mod mapping;
mod markers;
mod merge;
mod plan;
mod reader;
mod reason;
mod shards;
mod status;
mod task;
#[cfg(test)]
mod tests;
mod workshop;
mod writer;

pub use plan::{Cause, OFFSETS_UNKNOWN, Situation, roll_time};
pub use shards::{CleanerShard, Cleaners};
pub use status::{CompactionError, CompactionStatus, Progress};
pub use task::{Owner, Task, Work, perform};
pub use workshop::{Allowance, Watch, Workshop};
