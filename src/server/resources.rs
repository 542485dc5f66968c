//! Dividing the host's cores, memory and descriptors among the shards.

use crate::config::BrokerConfig;
use crate::runtime::{allowed_cpus, memory_available, usable_cores};
use crate::storage::Limits;

/// More than this buys a shard nothing, since its journal and its caches have limits of their own.
const USEFUL_BYTES_PER_SHARD: u64 = 1 << 30;
/// For the standard streams, listeners, locks and metadata.
const FIXED_FILES: u64 = 24;
/// For a shard's rings, eventfds, idle pipes, journals and files in passing use.
const FILES_PER_SHARD: u64 = 32;

#[derive(Clone, Debug)]
pub struct Resources {
    /// One for each shard; `None` leaves it unpinned.
    pub shard_cpus: Vec<Option<usize>>,
    pub store_limits: Limits,
    /// These three are for each shard.
    pub request_bytes: usize,
    pub response_bytes: usize,
    pub spliced_files: usize,
    pub max_connections: usize,
}

impl Resources {
    pub fn plan(config: &BrokerConfig, open_files: u64) -> Self {
        let shard_cpus = shard_cpus(config);
        let (shards, directories) = (shard_cpus.len() as u64, config.log_dirs.len() as u64);
        let default_memory = || (memory_available() / 4).min(shards * USEFUL_BYTES_PER_SHARD);
        let memory = config.memory_limit_bytes.unwrap_or_else(default_memory) / shards;
        let files = open_files.saturating_sub(FIXED_FILES + shards * FILES_PER_SHARD).max(16);
        let segment_files = (files / 4 / shards / directories).min(4096) as usize;
        // Each may come with a pipe, which is two more.
        let spliced_files = (files / 24 / shards).min(1024) as usize;
        let storage_files = shards as usize * (segment_files * directories as usize + 3 * spliced_files);
        Self {
            shard_cpus,
            store_limits: Limits::new(memory * 5 / 8 / directories, segment_files, config.producer_id_expiration_ms),
            request_bytes: (memory * 3 / 16) as usize,
            response_bytes: (memory * 3 / 16) as usize,
            spliced_files,
            max_connections: files as usize - storage_files,
        }
    }
}

fn shard_cpus(config: &BrokerConfig) -> Vec<Option<usize>> {
    let cpus = config.shard_cpus.clone().unwrap_or_else(allowed_cpus);
    let count = config.shard_count.unwrap_or_else(|| config.shard_cpus.as_ref().map_or_else(usable_cores, Vec::len));
    if count > cpus.len() {
        tracing::warn!("shard.count is {count}, and there are {} CPUs to pin to: no shard is pinned", cpus.len());
        return vec![None; count];
    }
    cpus.into_iter().take(count).map(Some).collect()
}
