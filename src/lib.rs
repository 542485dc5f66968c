//! Corelane's broker and command line. The product is the binary: nothing in this library is a stable API.

mod admin;
mod api;
mod broker;
mod cleaner;
mod cli;
#[doc(hidden)]
pub mod client;
mod cluster;
mod config;
mod group;
mod net;
mod partition;
mod protocol;
#[doc(hidden)]
pub mod record;
mod replication;
mod runtime;
mod server;
mod storage;

#[doc(hidden)]
pub use cli::main;
