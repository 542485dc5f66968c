//! The thin Kafka client that the command line and the benchmark share. It works against any Kafka broker.
//!
//! [`codec`] does no I/O. [`Connection`] and [`Cluster`] block, so they never run on a shard.

mod cluster;
pub mod codec;
mod connection;
mod error;
pub(crate) mod login;
mod stream;
#[cfg(test)]
mod tests;

pub use cluster::{Cluster, Topic, join_address};
pub use connection::{Connection, Options, Pending};
pub use error::{Error, Result, check, error_name};
pub use stream::Stream;

pub use crate::config::ClientSecurity as Security;
