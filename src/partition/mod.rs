//! What a replica does with its log: offsets, epochs, the high watermark, the ISR, and who is answered when.

mod agenda;
mod alarm;
mod append;
mod copy;
mod error;
mod fetch;
mod import;
mod local;
mod meter;
mod offsets;
mod placement;
mod produce;
mod refusals;
mod relocate;
mod repair;
pub mod replica;
mod retention;
mod table;
mod transactions;
mod verify;
mod watchers;

pub use agenda::Agenda;
pub use alarm::Alarm;
pub use append::{Acks, Appended};
pub use error::PartitionError;
pub use fetch::{FetchLimits, Fetched, PartitionFetch, Source};
pub use import::{ImportStep, Imported};
pub use local::{Assignment, Partition};
pub use offsets::OffsetQuery;
pub use placement::{Incarnation, IsrChange, NO_LEADER, PartitionInfo, Wish};
pub use produce::PartitionProduce;
pub use table::Partitions;
pub use transactions::{Guard, Isolation};
pub use verify::{Sender, Verifier};

pub use crate::storage::{LogId, ReadLimits, Records};
