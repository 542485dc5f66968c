//! The limits that cgroups, of either version, put on this process.

use std::path::{Path, PathBuf};

use super::mounts::MountTable;
use super::{Fact, Host, Unknown, optional};
use crate::text::{CpuSet, parse_cpu_list};

const MEMBERSHIP: &str = "/proc/self/cgroup";
/// Version 1 spells "no limit" as the last page boundary below 2^63.
const V1_NO_MEMORY_LIMIT: u64 = 1 << 62;

struct Cgroup {
    is_v2: bool,
    /// The process's own directory first, then each visible ancestor.
    directories: Vec<PathBuf>,
}

impl Cgroup {
    /// On a hybrid host a controller listed for version 1 is not in the version 2 tree.
    fn find(host: &Host, mounts: &MountTable, controller: &str) -> Fact<Self> {
        let membership = host.text(MEMBERSHIP)?;
        let groups = || membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (controllers, path) = groups()
            .find(|(controllers, _)| controllers.split(',').any(|name| name == controller))
            .or_else(|| groups().find(|(controllers, _)| controllers.is_empty()))
            .ok_or_else(|| Unknown::new(MEMBERSHIP, format_args!("names no {controller} cgroup")))?;
        let is_v2 = controllers.is_empty();
        let (mount, below) = mounts
            .iter()
            .rev()
            .filter(|mount| match is_v2 {
                true => mount.filesystem == "cgroup2",
                false => mount.filesystem == "cgroup" && mount.has_superblock_option(controller),
            })
            .find_map(|mount| Some((mount, Path::new(path).strip_prefix(&mount.root).ok()?)))
            .ok_or_else(|| Unknown::new(MEMBERSHIP, format_args!("the {controller} cgroup {path} is not mounted")))?;
        host.list(mount.point.join(below))?;
        Ok(Self { is_v2, directories: below.ancestors().map(|ancestor| mount.point.join(ancestor)).collect() })
    }
}

/// The tightest memory limit in bytes, and the file that sets it.
pub(crate) fn memory_limit(host: &Host, mounts: &MountTable) -> Fact<Option<(u64, PathBuf)>> {
    let cgroup = Cgroup::find(host, mounts, "memory")?;
    let names: &[&str] = if cgroup.is_v2 { &["memory.max", "memory.high"] } else { &["memory.limit_in_bytes"] };
    let mut limits = Vec::new();
    for file in cgroup.directories.iter().flat_map(|directory| names.iter().map(|name| directory.join(name))) {
        let limit = host.parse(&file, "bytes or max", |text| match text {
            "max" => Some(u64::MAX),
            bytes => bytes.parse().ok(),
        });
        limits.extend(optional(limit)?.filter(|bytes| *bytes < V1_NO_MEMORY_LIMIT).map(|bytes| (bytes, file)));
    }
    Ok(limits.into_iter().min())
}

/// The tightest CPU quota, in cores.
pub(crate) fn cpu_quota(host: &Host, mounts: &MountTable) -> Fact<Option<f64>> {
    let cgroup = Cgroup::find(host, mounts, "cpu")?;
    let mut quotas = Vec::new();
    for directory in &cgroup.directories {
        let quota = if cgroup.is_v2 {
            host.parse(directory.join("cpu.max"), "a quota and a period", |text| {
                text.split_once(' ').and_then(|(quota, period)| cores(quota, period.parse().ok()?))
            })
        } else {
            host.number(directory.join("cpu.cfs_period_us")).and_then(|period| {
                host.parse(directory.join("cpu.cfs_quota_us"), "a quota", |text| cores(text, period))
            })
        };
        quotas.extend(optional(quota)?.filter(|cores| cores.is_finite()));
    }
    Ok(quotas.into_iter().reduce(f64::min))
}

fn cores(quota: &str, period: u64) -> Option<f64> {
    match quota {
        "max" | "-1" => Some(f64::INFINITY),
        _ => quota.parse::<u64>().ok().filter(|_| period > 0).map(|quota| quota as f64 / period as f64),
    }
}

/// The CPUs that a thread may pin itself to. Unlike the affinity mask, they include isolated ones.
pub(crate) fn cpuset(host: &Host, mounts: &MountTable) -> Fact<CpuSet> {
    let cgroup = Cgroup::find(host, mounts, "cpuset")?;
    let name = if cgroup.is_v2 { "cpuset.cpus.effective" } else { "cpuset.effective_cpus" };
    let some_cpus = |list: &str| parse_cpu_list(list).filter(|cpus| !cpus.is_empty());
    for directory in &cgroup.directories {
        if let Some(cpus) = optional(host.parse(directory.join(name), "a list of CPUs", some_cpus))? {
            return Ok(cpus);
        }
    }
    host.parse("/sys/devices/system/cpu/online", "a list of CPUs", some_cpus)
}
