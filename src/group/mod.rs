//! Consumer groups and their offsets, stored in `__consumer_offsets`.

mod admin;
mod classic;
mod commit;
mod consumer;
mod coordinator;
mod env;
mod hosting;
mod json;
mod lag;
mod offsets;
mod pending;
mod records;
mod refusal;
mod state;
#[cfg(test)]
mod tests;
mod timers;
mod transactional;
mod weight;

pub use classic::{join_refusal, sync_refusal};
pub use consumer::pattern;
pub use coordinator::Groups;
pub use env::{Caller, Reply, Viewer};
pub use hosting::GroupService;
pub use json::record_to_json;
pub use lag::Position;
use refusal::check_group_id;
pub use refusal::{Refusal, error_code};
