//! What the coordinators of groups and of transactions share: each is a state machine, stored in one partition of an
//! internal topic.

mod machine;
mod name;
mod record;
mod wire;

pub use machine::{Now, Output};
pub use name::{MAX_STRING_BYTES, Name};
pub use record::{Record, partition_for};
pub use wire::{Malformed, Reader, Writer};
