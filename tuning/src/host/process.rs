//! Limits and privileges, which belong to the process and not to the host.

use nix::sys::resource::{Resource, getrlimit};

use super::{Fact, Host, Unknown, optional};
use crate::text::{CpuSet, field, parse_cpu_list};

const STATUS: &str = "/proc/self/status";

#[derive(Clone, Copy)]
pub(crate) enum Capability {
    IpcLock = 14,
    SysAdmin = 21,
}

#[derive(Clone, Copy)]
pub(crate) enum Limit {
    OpenFiles,
    LockedMemory,
}

fn status<T>(host: &Host, name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Fact<T> {
    let text = host.text(STATUS)?;
    field(&text, name).and_then(parse).ok_or_else(|| Unknown::new(STATUS, format_args!("has no valid {name} line")))
}

/// `u64::MAX` if there is none. The soft limit is of no interest: a broker raises it to the hard one.
pub(crate) fn hard_limit(host: &Host, limit: Limit) -> Fact<u64> {
    let (resource, name) = match limit {
        Limit::OpenFiles => (Resource::RLIMIT_NOFILE, "Max open files"),
        Limit::LockedMemory => (Resource::RLIMIT_MEMLOCK, "Max locked memory"),
    };
    if host.is_live() {
        return getrlimit(resource).map(|(_soft, hard)| hard).map_err(|error| Unknown::new("getrlimit", error));
    }
    host.parse("/proc/self/limits", name, |text| match field(text, name)?.split_whitespace().nth(1)? {
        "unlimited" => Some(u64::MAX),
        hard => hard.parse().ok(),
    })
}

/// A capability held inside a user namespace, as in a rootless container, does not count with the kernel here.
pub(crate) fn has_capability(host: &Host, capability: Capability) -> Fact<bool> {
    let effective = status(host, "CapEff", |mask| u64::from_str_radix(mask, 16).ok())?;
    let uid_map = optional(host.text("/proc/self/uid_map"))?;
    let in_first_namespace = uid_map.is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
    Ok(in_first_namespace && effective & (1 << capability as u32) != 0)
}

pub(crate) fn is_in_group(host: &Host, group: i64) -> Fact<bool> {
    let ids = |text: &str| text.split_whitespace().map(|id| id.parse().ok()).collect::<Option<Vec<i64>>>();
    // The last id on the Gid line is the one that access checks use.
    Ok(status(host, "Gid", ids)?.last() == Some(&group) || status(host, "Groups", ids)?.contains(&group))
}

pub(crate) fn has_seccomp_filter(host: &Host) -> Fact<bool> {
    status(host, "Seccomp", |mode| mode.parse::<u8>().ok()).map(|mode| mode != 0)
}

pub(crate) fn affinity(host: &Host) -> Fact<CpuSet> {
    if host.is_live() {
        let mask = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0));
        let mask = mask.map_err(|error| Unknown::new("sched_getaffinity", error))?;
        return Ok((0..nix::sched::CpuSet::count()).filter(|cpu| mask.is_set(*cpu) == Ok(true)).collect());
    }
    status(host, "Cpus_allowed_list", |list| parse_cpu_list(list).filter(|cpus| !cpus.is_empty()))
}

pub(crate) fn memory_nodes(host: &Host) -> Fact<CpuSet> {
    status(host, "Mems_allowed_list", |list| parse_cpu_list(list).filter(|nodes| !nodes.is_empty()))
}
