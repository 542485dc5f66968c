//! Partitions' records on disk: journal, segments, indexes, checkpoints and recovery.
//!
//! `docs/storage.md` gives the formats, and the rules that keep an acknowledged record safe.

mod aborted;
mod cache;
mod checkpoint;
mod cleaning;
mod damage;
mod directory;
mod epochs;
mod error;
mod flush;
mod index;
mod indexing;
mod journal;
mod layout;
mod length;
mod limits;
mod log;
mod maintenance;
mod mend;
mod offline;
mod prefetch;
mod producer_limit;
mod producers;
mod read;
mod read_ahead;
mod recovery;
mod replace;
mod replay;
mod replicated;
mod scrub;
mod segment;
mod sense;
#[cfg(any(test, fuzzing))]
pub mod simulation;
mod space;
mod splice;
mod state;
mod store;
mod sweep;
mod tail;
#[cfg(test)]
mod tests;
mod transactions;
mod trim;
mod walk;

pub use aborted::{Aborted, AbortedTransaction};
pub use cleaning::Cleaning;
pub use directory::{DataDirectories, damaged_name};
#[cfg(test)]
pub use epochs::Epochs;
pub use error::{ReadError, StorageError};
pub use journal::{Ticket, Urgency};
pub use layout::{Layout, owner_shard};
pub use length::{MISPLACED, is_believable_in};
pub use limits::Limits;
pub use log::{Log, Observer, Progress, RollPolicy};
pub use mend::{Lender, MendError};
pub use offline::{OfflineDirectory, OfflineSegment, OfflineStore};
#[cfg(test)]
pub use producers::Producers;
pub use producers::{ProducerView, SequenceError};
pub use read::{ReadLimits, Records};
pub use replace::{Replacement, SegmentView};
pub use replicated::UNFINISHED_COPY;
pub use segment::SegmentInfo;
pub use state::LogId;
pub use store::Store;
#[cfg(test)]
pub use transactions::Transactions;
