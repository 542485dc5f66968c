//! Consumer groups and their offsets, stored in `__consumer_offsets`.

mod admin;
mod classic;
mod commit;
mod consumer;
mod coordinator;
mod env;
mod host;
mod lag;
mod load;
mod name;
mod offsets;
mod records;
mod refusal;
mod service;
mod state;
#[cfg(test)]
mod tests;
mod timers;

pub use classic::{join_refusal, sync_refusal};
pub use coordinator::Groups;
pub use env::{Caller, Reply};
pub use host::Host;
pub use name::Name;
pub use records::partition_for;
use refusal::check_group_id;
pub use refusal::{Refusal, error_code};
pub use service::GroupService;
