//! What this broker, with these settings, asks of a host.

use std::fs;
use std::path::{Path, PathBuf};

use corelane_tuning::{Engine, Sharded, Workload, check_ids};

use crate::config::{BrokerConfig, Overrides, TopicConfig};
use crate::runtime::BLOCK;

const DEFAULT_CONNECTIONS: u64 = 1000;
/// Listing every partition would slow the start, so their size is judged from a few.
const SAMPLED_PARTITIONS: usize = 8;

/// An executor does not start under this limit. Its rings and registered buffers stay within it too.
const LOCKED_BYTES_PER_SHARD: u64 = 512 << 10;
/// Rings, pipes, journals and a few open segments.
const DESCRIPTORS_PER_SHARD: u64 = 64;
/// Storage may take 7/16 of the limit, and connections beyond the rest are refused.
const DESCRIPTORS_PER_CONNECTION: u64 = 2;
const PIPES_PER_SHARD: u64 = 4;
const PIPE_BYTES: u64 = 1 << 20;

/// The executor's and the shard's own, with their numbers in the kernel's `io_uring_op`.
const OPCODES: &[(&str, u8)] = &[
    ("NOP", 0),
    ("READV", 1),
    ("WRITEV", 2),
    ("FSYNC", 3),
    ("READ_FIXED", 4),
    ("WRITE_FIXED", 5),
    ("POLL_ADD", 6),
    ("POLL_REMOVE", 7),
    ("SENDMSG", 9),
    ("RECVMSG", 10),
    ("TIMEOUT", 11),
    ("TIMEOUT_REMOVE", 12),
    ("ACCEPT", 13),
    ("ASYNC_CANCEL", 14),
    ("LINK_TIMEOUT", 15),
    ("CONNECT", 16),
    ("FALLOCATE", 17),
    ("OPENAT", 18),
    ("CLOSE", 19),
    ("STATX", 21),
    ("READ", 22),
    ("WRITE", 23),
    ("SEND", 26),
    ("RECV", 27),
    ("SPLICE", 30),
];

#[derive(Debug, Default, clap::Args)]
pub struct Load {
    /// Partition replicas to size the open-file limit for [default: those in log.dirs]
    #[arg(long, value_name = "N")]
    partitions: Option<u64>,
    /// Bytes in each partition [default: log.retention.bytes, or else what they hold now]
    #[arg(long, value_name = "N")]
    partition_bytes: Option<u64>,
    /// Client connections [default: 1000]
    #[arg(long, value_name = "N")]
    connections: Option<u64>,
}

/// The data directories are looked into only if they are `on_this_host`.
pub fn describe(config: &BrokerConfig, load: &Load, on_this_host: bool) -> Workload {
    let none = Overrides::new();
    let TopicConfig { segment_bytes, retention_bytes, .. } = TopicConfig::resolve(config, &none, &none, &none);
    let partitions = if on_this_host { partition_dirs(&config.log_dirs) } else { Vec::new() };
    let present_bytes = || mean_segments(&partitions).saturating_mul(segment_bytes);
    let metadata_dir = Some(&config.metadata_log_dir).filter(|directory| !config.log_dirs.contains(directory));
    Workload {
        engine: Engine::Sharded(Sharded {
            shards: config.shard_count.or(config.shard_cpus.as_ref().map(Vec::len)).map(|count| count as u64),
            cpus: config.shard_cpus.clone().unwrap_or_default(),
            background_cpus: config.cleaner_cpus.clone().unwrap_or_default(),
            pool_bytes: config.memory_limit_bytes,
            least_locked_bytes: LOCKED_BYTES_PER_SHARD,
            locked_bytes_per_shard: LOCKED_BYTES_PER_SHARD,
            descriptors_per_shard: DESCRIPTORS_PER_SHARD,
            descriptors_per_connection: DESCRIPTORS_PER_CONNECTION,
            pipes_per_shard: PIPES_PER_SHARD,
            pipe_bytes: PIPE_BYTES,
            alignment: BLOCK as u32,
            opcodes: OPCODES,
        }),
        data_dirs: config.log_dirs.iter().chain(metadata_dir).cloned().collect(),
        partitions: load.partitions.unwrap_or(partitions.len() as u64),
        partition_bytes: load.partition_bytes.or(retention_bytes).unwrap_or_else(present_bytes),
        segment_bytes,
        connections: load.connections.unwrap_or(DEFAULT_CONNECTIONS),
        receive_buffer_bytes: config.socket_receive_buffer_bytes.unwrap_or(0) as u64,
        send_buffer_bytes: config.socket_send_buffer_bytes.unwrap_or(0) as u64,
        ignore: config.preflight_ignore.clone(),
        flush_probe: true,
    }
}

/// A warning for each name in `preflight.ignore` that is no check.
pub fn unknown_ignores(config: &BrokerConfig) -> impl Iterator<Item = String> {
    config.preflight_ignore.iter().filter(|name| check_ids().all(|id| id != *name)).map(|name| {
        let nearest = check_ids().min_by_key(|id| strsim::levenshtein(id, name)).unwrap_or_default();
        format!("preflight.ignore names {name:?}, which is not a check; the nearest is {nearest}")
    })
}

/// A directory that cannot be listed counts as empty: `data_dir.direct_io` reports on access.
fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn partition_dirs(log_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let number = |path: &Path| path.file_name()?.to_str()?.rsplit_once('-')?.1.parse::<u32>().ok();
    log_dirs.iter().flat_map(|directory| entries(directory)).filter(|path| number(path).is_some()).collect()
}

fn mean_segments(partitions: &[PathBuf]) -> u64 {
    let sample = &partitions[..partitions.len().min(SAMPLED_PARTITIONS)];
    let files = sample.iter().flat_map(|partition| entries(partition));
    let segments = files.filter(|file| file.extension().is_some_and(|extension| extension == "log")).count();
    segments.div_ceil(sample.len().max(1)) as u64
}
