//! What the data path counts and times. Each thread has its own numbers, and a scrape asks it for a copy.

mod events;
mod latency;
mod requests;
mod stages;
mod text;
mod traffic;
mod turns;
mod work;

pub use events::{Counter, count, count_by};
pub use latency::{Latency, Resolution};
pub use requests::{ApiStats, OpenConnection, Request, Requests, count_error};
pub use stages::{Replicating, RoundTimer, Stage, Stages, SyncTimer, time_stage};
pub use text::{Exposition, short_label};
pub use traffic::{Traffic, count_traffic, retain_traffic, traffic};
pub use turns::{Turns, time_poll, turn_began};
pub use work::{CountingAllocator, Work, count_partition_reads, count_submission};
