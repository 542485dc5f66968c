//! Transactional ids and their transactions, stored in `__transaction_state`.

mod coordinator;
mod entry;
pub mod records;
mod requests;
#[cfg(test)]
mod tests;
mod weight;

pub use coordinator::{Coordinator, Decision, Loader, Output, Setback, Transactions};
pub use records::{Producer, State};
pub use requests::check_transactional_id;
