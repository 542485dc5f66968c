//! What a partition's leader does with its log: offsets, epochs, the high watermark, and who is answered when.

mod error;
mod fetch;
mod leader;
mod offsets;
mod placement;
mod produce;
mod retention;
mod table;

pub use error::PartitionError;
pub use fetch::{FetchLimits, Fetched, PartitionFetch};
pub use leader::{Acks, Appended, Assignment, Partition};
pub use offsets::OffsetQuery;
pub use placement::{Incarnation, IsrChange, NO_LEADER, PartitionInfo, Wish};
pub use produce::PartitionProduce;
pub use table::Partitions;

pub use crate::storage::{LogId, ReadLimits, Records};
