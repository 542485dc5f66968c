//! Checks whether a Linux host is fit to run a Kafka-compatible broker, and says what to change.
//!
//! Describe the broker in a [`Workload`], pick a [`Host`], and call [`inspect`]. No setting is ever changed.

mod boot;
mod checks;
mod host;
mod render;
mod report;
mod text;
mod watch;
mod workload;

pub use checks::{check_ids, inspect};
pub use host::probes::scratch_file;
pub use host::{Host, Unknown};
pub use report::{Finding, Report, Status};
pub use watch::DirtyPages;
pub use workload::{Engine, Sharded, Workload};
