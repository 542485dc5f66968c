//! Dividing the host's cores, memory and descriptors among the shards.

use crate::cleaner::keys::KeyLimits;
use crate::config::BrokerConfig;
use crate::runtime::{allowed_cpus, memory_available, usable_cores};
use crate::storage::Limits;

/// More than this buys a shard nothing, since its journal and its caches have limits of their own.
const USEFUL_BYTES_PER_SHARD: u64 = 2 << 30;
/// For the program, its threads and some thousand connections.
const FIXED_BYTES: u64 = 64 << 20;
/// Huge pages round the allocator's memory up by some 40 MiB, which is too much of a smaller limit.
const HUGE_PAGES_FROM_BYTES_PER_SHARD: u64 = 256 << 20;
/// For the standard streams, listeners, locks and metadata.
const FIXED_FILES: u64 = 24;
/// For a shard's rings, eventfds, idle pipes, journals and files in passing use.
const FILES_PER_SHARD: u64 = 32;
/// For a cleaner's rings, eventfds and the segments that it has open.
const FILES_PER_CLEANER: u64 = 12;
/// For the runtime of the thread that talks to controllers.
const QUORUM_FILES: usize = 4;
/// With no more cores than this, the data shards cannot spare one.
const SHARED_CORES: usize = 4;

#[derive(Clone, Debug)]
pub struct Resources {
    /// One for each shard; `None` leaves it unpinned.
    pub shard_cpus: Vec<Option<usize>>,
    pub cleaner_cpus: Vec<Option<usize>>,
    pub huge_pages: bool,
    pub store_limits: Limits,
    pub key_limits: KeyLimits,
    /// These three are for each shard.
    pub request_bytes: usize,
    pub response_bytes: usize,
    pub spliced_files: usize,
    pub max_connections: usize,
    pub max_http_connections: usize,
    /// To the controller listener.
    pub max_quorum_connections: usize,
}

impl Resources {
    pub fn plan(config: &BrokerConfig, open_files: u64) -> Self {
        let (shard_cpus, cleaner_cpus) = place(config, &allowed_cpus(), usable_cores());
        let (shards, directories) = (shard_cpus.len() as u64, config.log_dirs.len() as u64);
        let default_memory = || (memory_available() / 2).min(FIXED_BYTES + shards * USEFUL_BYTES_PER_SHARD);
        let memory_limit = config.memory_limit_bytes.unwrap_or_else(default_memory);
        let memory = pool_bytes(memory_limit) / shards;
        let cleaner_files = cleaner_cpus.len() as u64 * FILES_PER_CLEANER;
        let files = open_files.saturating_sub(FIXED_FILES + shards * FILES_PER_SHARD + cleaner_files).max(16);
        let segment_files = (files / 4 / shards / directories).min(4096) as usize;
        // Each may come with a pipe, which is two more.
        let spliced_files = (files / 24 / shards).min(1024) as usize;
        let storage_files = shards as usize * (segment_files * directories as usize + 3 * spliced_files);
        let key_files = (files / 16 / shards).min(1024) as usize;
        let max_http_connections = (files / 16).clamp(2, 256) as usize;
        let max_quorum_connections =
            config.controller_listener.as_ref().map_or(0, |_| (files / 16).clamp(4, 1024) as usize);
        let quorum_files = QUORUM_FILES + config.quorum.controllers.len() + max_quorum_connections;
        let other_files = storage_files + shards as usize * key_files + max_http_connections + quorum_files;
        Self {
            shard_cpus,
            cleaner_cpus,
            huge_pages: memory_limit / shards >= HUGE_PAGES_FROM_BYTES_PER_SHARD,
            store_limits: Limits {
                producers: config.producer_state_max_entries.div_ceil(shards * directories) as usize,
                ..Limits::new(memory * 5 / 8 / directories, segment_files, config.producer_id_expiration_ms)
            },
            key_limits: KeyLimits::new((memory / 16) as usize, key_files),
            request_bytes: (memory * 5 / 32) as usize,
            response_bytes: (memory * 5 / 32) as usize,
            spliced_files,
            max_connections: (files as usize).saturating_sub(other_files).max(4),
            max_http_connections,
            max_quorum_connections,
        }
    }
}

/// A byte in a pool costs the process about two: it is copied on its way, and the allocator is slow to give it back.
fn pool_bytes(limit: u64) -> u64 {
    (limit.saturating_sub(FIXED_BYTES) / 2).max(limit / 4)
}

/// The CPUs of the data shards, and of the cleaner shards.
fn place(config: &BrokerConfig, allowed: &[usize], cores: usize) -> (Vec<Option<usize>>, Vec<Option<usize>>) {
    let compacts = config.cleaner.enable && config.cleaner.threads > 0;
    let cleaners = if compacts { config.cleaner.threads } else { 1 };
    let set_aside = match &config.cleaner_cpus {
        Some(cpus) => cpus.clone(),
        None if compacts && cores > SHARED_CORES => {
            allowed.iter().rev().take(cleaners.min(cores / SHARED_CORES)).copied().collect()
        }
        None => Vec::new(),
    };
    // The cleaner's CPUs come last, so the data shards take them only if shard.count asks for that many.
    let (taken, others): (Vec<usize>, Vec<usize>) = allowed.iter().partition(|cpu| set_aside.contains(cpu));
    let default_count = config.shard_cpus.as_ref().map_or(cores.saturating_sub(taken.len()).max(1), Vec::len);
    let cpus = config.shard_cpus.clone().unwrap_or_else(|| [others, taken].concat());
    let shard_cpus = pin_shards(cpus, config.shard_count.unwrap_or(default_count));
    let mut cleaner_cpus: Vec<_> = set_aside.into_iter().map(Some).collect();
    if config.cleaner_cpus.is_none() {
        cleaner_cpus.retain(|cpu| !shard_cpus.contains(cpu) && !shard_cpus.contains(&None));
    }
    (shard_cpus, cleaner_cpus.into_iter().cycle().chain(std::iter::repeat(None)).take(cleaners).collect())
}

fn pin_shards(cpus: Vec<usize>, count: usize) -> Vec<Option<usize>> {
    if count > cpus.len() {
        tracing::warn!("shard.count is {count}, and there are {} CPUs to pin to: no shard is pinned", cpus.len());
        return vec![None; count];
    }
    cpus.into_iter().take(count).map(Some).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An unpinned thread shows as -1.
    fn placed(cores: usize, settings: &str) -> (Vec<i32>, Vec<i32>) {
        let settings: Vec<_> = settings.split_whitespace().map(String::from).collect();
        let config = crate::config::load(None, &settings).unwrap().config;
        let (shards, cleaners) = place(&config, &Vec::from_iter(0..cores), cores);
        let numbers = |cpus: Vec<Option<usize>>| cpus.iter().map(|cpu| cpu.map_or(-1, |cpu| cpu as i32)).collect();
        (numbers(shards), numbers(cleaners))
    }

    #[test]
    fn the_cleaner_gets_a_core_only_where_one_can_be_spared() {
        assert_eq!(placed(4, ""), (vec![0, 1, 2, 3], vec![-1]));
        assert_eq!(placed(5, ""), (vec![0, 1, 2, 3], vec![4]));
        assert_eq!(placed(5, "shard.count=5"), (vec![0, 1, 2, 3, 4], vec![-1]));
        assert_eq!(placed(5, "shard.cpus=3-4"), (vec![3, 4], vec![-1]));
        assert_eq!(placed(5, "log.cleaner.enable=false"), (vec![0, 1, 2, 3, 4], vec![-1]));
        assert_eq!(placed(8, "log.cleaner.threads=3"), (vec![0, 1, 2, 3, 4, 5], vec![7, 6, 7]));
        assert_eq!(placed(3, "cleaner.cpus=0"), (vec![1, 2], vec![0]));
        assert_eq!(placed(1, "cleaner.cpus=0"), (vec![0], vec![0]));
    }
}
