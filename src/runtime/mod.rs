//! Shards: pinned executors, messages between them, and their disk, sockets and clock.
//!
//! Nothing outside this module names glommio or io_uring.

mod aligned;
mod budget;
mod clock;
mod cpus;
mod disk;
mod event;
mod helper;
mod limits;
mod mailbox;
mod prefetch;
mod readiness;
mod ring;
mod shard;
mod socket;
mod socket_tls;
mod task;
mod timers;
mod uring_disk;

pub use aligned::{AlignedBuf, BLOCK, align_down, align_up};
pub use budget::{Budget, Reservation};
pub use clock::{Clock, SystemClock, now_ms, sleep, timeout, yield_now};
pub use cpus::{allowed_cpus, usable_cores};
pub use disk::{Disk, File, FileRegion, Io, OpenMode, read_file, replace_file};
pub use event::Event;
pub use helper::{Helper, on_own_thread};
pub use limits::{forgo_huge_pages, memory_available, raise_soft_limits};
pub use mailbox::{Mailbox, Replier, reply_channel};
pub use prefetch::prefetch;
pub use shard::{ShardOptions, spawn_shard};
pub use socket::{Listener, Released, Socket, SocketOptions, bind};
pub use task::{in_background, spawn};
pub use uring_disk::UringDisk;
