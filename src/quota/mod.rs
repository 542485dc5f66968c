//! Byte-rate quotas: which one binds a client, and how far it is ahead of it.

mod meters;
mod table;

pub use meters::{Allowance, Meters};
pub use table::{CLIENT_ID, Direction, Entity, Party, Quotas, Rates, USER};
