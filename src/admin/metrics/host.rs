//! The process, its disks and certificates, and what preflight found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use corelane_tuning::Finding;
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::sys::statvfs::statvfs;
use nix::sys::time::TimeValLike;

use super::source::Source;
use crate::config::BrokerConfig;
use crate::metrics::Exposition;

/// Check, directory and status.
static PREFLIGHT: OnceLock<BTreeSet<(&str, String, String)>> = OnceLock::new();

pub fn note_preflight(findings: &[Finding]) {
    let labels = |it: &Finding| (it.id, it.path.clone().unwrap_or_default(), it.status.to_string().to_lowercase());
    PREFLIGHT.get_or_init(|| findings.iter().map(labels).collect());
}

#[derive(Default)]
pub struct HostReport {
    /// Directory, size and available bytes.
    disks: Vec<(String, u64, u64)>,
    open_files: Option<usize>,
    resident_bytes: Option<u64>,
}

/// On a thread of its own, since a failing disk can block it.
pub async fn inspect(config: Option<Arc<BrokerConfig>>) -> HostReport {
    let inspect = move || {
        let directories = config.iter().flat_map(|config| config.log_dirs.iter().chain([&config.metadata_log_dir]));
        let disks = directories.collect::<BTreeSet<_>>().into_iter().filter_map(|directory| {
            let space = statvfs(directory).ok()?;
            let bytes = |blocks: u64| blocks.saturating_mul(space.fragment_size());
            Some((directory.display().to_string(), bytes(space.blocks()), bytes(space.blocks_available())))
        });
        let open_files = std::fs::read_dir("/proc/self/fd").ok().map(Iterator::count);
        HostReport { disks: disks.collect(), open_files, resident_bytes: resident_bytes() }
    };
    tokio::task::spawn_blocking(inspect).await.unwrap_or_default()
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

pub fn write(out: &mut Exposition, source: &Source<HostReport>) {
    out.gauge("corelane_preflight_check", "Always 1: how each check of the host ended at the start.");
    for (check, directory, status) in PREFLIGHT.get().into_iter().flatten() {
        out.sample(&[("check", check), ("directory", directory), ("status", status)], 1);
    }
    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
        out.counter("process_cpu_seconds_total", "CPU time of all threads.").value(seconds);
    }
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        out.gauge("process_max_fds", "The limit on open files.").value(limit);
    }
    let Some(report) = source.latest().filter(|_| source.is_responsive()) else { return };
    if let Some(count) = report.open_files {
        out.gauge("process_open_fds", "Open files and sockets.").value(count);
    }
    if let Some(bytes) = report.resident_bytes {
        out.gauge("process_resident_memory_bytes", "Memory that is in RAM.").value(bytes);
    }
    out.gauge("corelane_disk_size_bytes", "The size of a data directory's file system.");
    out.by("directory", report.disks.iter().map(|(directory, size, _)| (directory, size)));
    out.gauge("corelane_disk_available_bytes", "The room that is left on it.");
    out.by("directory", report.disks.iter().map(|(directory, _, available)| (directory, available)));
}

pub fn write_certificates(out: &mut Exposition, config: &BrokerConfig) {
    let stores = config.transport.stores();
    // A map, since brokers and controllers may be called at listeners of the same name.
    let expiries: BTreeMap<_, _> =
        stores.iter().filter_map(|store| Some((store.purpose(), store.expiry()?.as_second()))).collect();
    out.gauge("corelane_certificate_expiry_timestamp_seconds", "When a certificate that this node shows expires.");
    out.by("purpose", expiries);
}
