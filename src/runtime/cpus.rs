//! Which CPUs this process may use.

/// The affinity mask, in ascending order.
pub fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| core.id).collect()
}

/// The size of the affinity mask, or the cgroup's CPU quota if that is less.
pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
