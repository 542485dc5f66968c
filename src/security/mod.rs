//! Who a peer is, and what it may do.

pub mod acl;
pub mod audit;
mod principal;
mod protocol;
pub mod sasl;
pub mod scram;
mod secret;

pub use principal::Principal;
pub use protocol::Protocol;
pub use secret::Secret;
