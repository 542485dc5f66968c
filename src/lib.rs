//! Corelane's broker and command line. The product is the binary: nothing in this library is a stable API.

#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

mod admin;
mod api;
mod broker;
mod cleaner;
mod cli;
#[doc(hidden)]
pub mod client;
mod cluster;
mod config;
mod coordinator;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod group;
mod metrics;
mod net;
mod partition;
mod protocol;
mod quota;
#[doc(hidden)]
pub mod record;
mod replication;
mod runtime;
#[doc(hidden)]
pub mod security;
mod server;
#[cfg(test)]
mod simulation;
mod storage;
mod tls;
mod txn;

// Without it, a fuzz build compiles only what the targets reach.
#[cfg(not(fuzzing))]
#[doc(hidden)]
pub use cli::main;
#[doc(hidden)]
pub use metrics::CountingAllocator;
