//! What the broker will ask of the host.

use std::path::PathBuf;

/// The broker that the host is judged for.
#[derive(Clone, Debug)]
pub struct Workload {
    pub engine: Engine,
    pub data_dirs: Vec<PathBuf>,
    /// Partition replicas on this host.
    pub partitions: u64,
    pub partition_bytes: u64,
    pub segment_bytes: u64,
    pub connections: u64,
    /// The largest `SO_RCVBUF` that the broker sets, or 0 if it leaves TCP's own tuning on.
    pub receive_buffer_bytes: u64,
    /// Likewise for `SO_SNDBUF`.
    pub send_buffer_bytes: u64,
    /// Ids of checks to skip.
    pub ignore: Vec<String>,
    /// Whether the direct-I/O check flushes its write. A busy disk can take seconds over one flush.
    pub flush_probe: bool,
}

/// How the broker reaches its disks and CPUs.
#[derive(Clone, Debug)]
pub enum Engine {
    /// Buffered writes from unpinned threads, as in Apache Kafka.
    PageCache,
    /// Direct writes through io_uring, from one pinned thread per core.
    Sharded(Sharded),
}

/// The needs of a thread-per-core broker.
#[derive(Clone, Debug, Default)]
pub struct Sharded {
    /// `None` means one for each usable core of the host.
    pub shards: Option<u64>,
    /// The CPUs that the shards were told to pin to. Empty means the affinity mask.
    pub cpus: Vec<usize>,
    /// The CPUs that other threads were told to pin to.
    pub background_cpus: Vec<usize>,
    /// Memory for buffers and caches. `None` means that the broker sizes it to fit the host.
    pub pool_bytes: Option<u64>,
    /// The locked-memory limit under which a shard does not start.
    pub least_locked_bytes: u64,
    /// Locked memory that a shard uses for rings and registered buffers, if it may.
    pub locked_bytes_per_shard: u64,
    /// File descriptors that a shard holds whatever the load: file cache, pipes and rings.
    pub descriptors_per_shard: u64,
    /// How much of the open-file limit each connection needs, as the broker keeps a share of it for storage.
    pub descriptors_per_connection: u64,
    pub pipes_per_shard: u64,
    pub pipe_bytes: u64,
    /// Direct writes are aligned to this many bytes.
    pub alignment: u32,
    /// The io_uring operations that the broker submits, by name and code.
    pub opcodes: &'static [(&'static str, u8)],
}
