//! Transactional ids and their transactions, stored in `__transaction_state`.

mod coordinator;
mod entry;
pub mod records;
mod requests;
#[cfg(test)]
mod tests;

pub use coordinator::{Coordinator, Decision, Setback, Transactions};
pub use records::{Producer, State, Transaction};
pub use requests::check_transactional_id;
