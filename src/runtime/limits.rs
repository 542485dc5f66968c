//! The process's limits on memory and files.

use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the open-file and locked-memory limits as far as allowed, and returns the first.
pub fn raise_soft_limits() -> u64 {
    for resource in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_MEMLOCK] {
        if let Ok((_, hard)) = getrlimit(resource) {
            // The broker sizes itself from whatever limit it ends up with.
            let _ = setrlimit(resource, hard, hard);
        }
    }
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft)
}

/// From now on the process's memory grows by small pages, and the kernel gathers none into huge ones.
pub fn forgo_huge_pages() {
    if let Err(error) = nix::sys::prctl::set_thp_disable(true) {
        tracing::warn!("cannot turn huge pages off, so the process may outgrow memory.limit.bytes: {error}");
    }
}

/// Bytes of RAM, or the tightest limit of our cgroup and its ancestors if that is less.
pub fn memory_available() -> u64 {
    let ram = nix::sys::sysinfo::sysinfo().map_or(1 << 30, |info| info.ram_total());
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = membership.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or("");
    Path::new(group)
        .ancestors()
        .map(|group| Path::new("/sys/fs/cgroup").join(group).join("memory.max"))
        .chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".into()])
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .fold(ram, u64::min)
}
