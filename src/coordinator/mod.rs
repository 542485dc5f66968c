//! What the coordinators of groups and of transactions share: each is a state machine, stored in one partition of an
//! internal topic.

mod host;
mod hosted;
mod load;
mod machine;
mod name;
mod record;
mod room;
mod service;
mod wire;

pub use host::{Basis, Host};
pub use hosted::{Hosted, Surroundings};
pub use load::Replay;
pub use machine::{Now, Output};
pub use name::{MAX_STRING_BYTES, Name};
pub use record::{Record, batch_of, home, partition_for};
pub use room::{Claim, Room};
pub use service::Service;
pub use wire::{Malformed, Reader, Writer};
