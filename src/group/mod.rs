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
mod offsets;
mod pending;
mod records;
mod refusal;
mod service;
mod state;
#[cfg(test)]
mod tests;
mod timers;
mod transactional;

pub use classic::{join_refusal, sync_refusal};
pub use coordinator::Groups;
pub use env::{Caller, Reply};
pub use host::Host;
use refusal::check_group_id;
pub use refusal::{Refusal, error_code};
pub use service::GroupService;
