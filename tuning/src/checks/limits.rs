//! Locked memory, open files and pipes.

use super::{Check, Context, ONLY_SHARDED, Rule, Sharded, Verdict, sysctl};
use crate::host::Fact;
use crate::host::process::{self, Capability, Limit};
use crate::report::Setting;
use crate::report::Status::{Fail, Warn};
use crate::text::size;
use crate::workload::Workload;

pub(super) const MEMLOCK_FIX: &str = "LimitMEMLOCK=infinity in the systemd unit, or docker run --ulimit memlock=-1";
const LEAST_OPEN_FILES: u64 = 65_536;
/// The kernel's default allowance, kept free for the user's other pipes.
const PIPE_PAGES_HEADROOM: u64 = 16_384;

pub(super) const CHECKS: &[Check] = &[
    Check {
        id: "rlimit.memlock",
        wanted: "enough for every shard's rings and registered buffers",
        why: "Rings and registered buffers are locked in RAM, and counted over all of a user's processes. The limit \
              is per process, so a shell's says nothing about a service's.",
        rule: Rule::Sharded(locked_memory),
    },
    Check {
        id: "rlimit.nofile",
        wanted: "partitions x segments + connections, and at least 65536",
        why: "Each connection and each open segment takes a descriptor. The limit is per process, so a shell's says \
              nothing about a service's, and systemd ignores limits.conf.",
        rule: Rule::Host(open_files),
    },
    Check {
        id: "fs.pipe-max-size",
        wanted: "at least the size of the broker's splice pipes",
        why: "Splicing through a small pipe can cost more CPU than copying.",
        rule: Rule::Sysctl(pipe_size),
    },
    Check {
        id: "fs.pipe-user-pages-soft",
        wanted: "0, or at least the pages in all splice pipes",
        why: "Once a user's pipes hold this many pages, new ones stay tiny.",
        rule: Rule::Sysctl(pipe_pages),
    },
];

fn locked_memory(context: &Context, needs: &Sharded) -> Fact<Verdict> {
    let limit = process::hard_limit(context.host, Limit::LockedMemory)?;
    if limit == u64::MAX {
        return Ok(Verdict::pass("unlimited"));
    }
    let shards = context.shards(needs)?;
    let wanted = shards.saturating_mul(needs.locked_bytes_per_shard).max(needs.least_locked_bytes);
    let verdict = if limit >= wanted {
        Verdict::pass(size(limit))
    } else if limit < needs.least_locked_bytes {
        let found = format!("{}, and a shard does not start under {}", size(limit), size(needs.least_locked_bytes));
        Verdict::new(Fail, found, MEMLOCK_FIX)
    } else if process::has_capability(context.host, Capability::IpcLock)? {
        Verdict::pass(format!("{}, lifted by CAP_IPC_LOCK", size(limit)))
    } else {
        Verdict::new(Warn, size(limit), MEMLOCK_FIX)
    };
    Ok(verdict.wanting(format!("at least {} for {shards} shards", size(wanted))))
}

fn open_files(context: &Context) -> Fact<Verdict> {
    let limit = process::hard_limit(context.host, Limit::OpenFiles)?;
    let Workload { partitions, partition_bytes, segment_bytes, connections, .. } = *context.workload;
    let segments = partition_bytes.div_ceil(segment_bytes.max(1)).max(1);
    let (least, for_connections) = match context.sharded() {
        Some(needs) => (
            context.shards(needs)?.saturating_mul(needs.descriptors_per_shard),
            connections.saturating_mul(needs.descriptors_per_connection),
        ),
        None => (0, 0),
    };
    let floor = least.saturating_add(for_connections).max(LEAST_OPEN_FILES);
    let wanted = partitions.saturating_mul(segments).saturating_add(connections).max(floor);
    // A sandbox may hide the host's ceilings, and the process's own limit is still worth judging.
    let ceiling = |key| context.sysctl::<u64>(key).ok().filter(|ceiling| *ceiling < wanted);
    let verdict = if limit < wanted {
        let raise = |key| ceiling(key).map(|_| Setting { key, value: wanted.to_string(), cautions: Vec::new() });
        let first = ["fs.nr_open", "fs.file-max"].into_iter().filter_map(raise).collect();
        let fix = format!("LimitNOFILE={wanted} in the systemd unit, or docker run --ulimit nofile={wanted}");
        Verdict { first, ..Verdict::new(if limit < least { Fail } else { Warn }, limit, fix) }
    } else if let Some(ceiling) = ceiling("fs.file-max") {
        Verdict::set(Warn, format!("{limit}, but fs.file-max is {ceiling}"), "fs.file-max", wanted)
    } else {
        Verdict::pass(limit)
    };
    Ok(verdict.wanting(format!(
        "at least {wanted} ({partitions} partitions x {segments} segments + {connections} connections, \
         and never under {floor})"
    )))
}

fn splicing<'a>(context: &Context<'a>) -> Result<&'a Sharded, &'static str> {
    let needs = context.sharded().ok_or(ONLY_SHARDED)?;
    if needs.pipes_per_shard == 0 { Err("the broker uses no splice pipes") } else { Ok(needs) }
}

fn pipe_size(context: &Context, key: &'static str) -> Fact<Verdict> {
    Ok(match splicing(context) {
        Ok(Sharded { pipe_bytes, .. }) => {
            sysctl::at_least(context, key, *pipe_bytes, Warn)?.wanting(format!("at least {pipe_bytes}"))
        }
        Err(reason) => Verdict::skip(reason),
    })
}

fn pipe_pages(context: &Context, key: &'static str) -> Fact<Verdict> {
    let needs = match splicing(context) {
        Ok(needs) => needs,
        Err(reason) => return Ok(Verdict::skip(reason)),
    };
    let allowed: u64 = context.sysctl(key)?;
    let pipes = context.shards(needs)?.saturating_mul(needs.pipes_per_shard);
    let pages = pipes.saturating_mul(needs.pipe_bytes.div_ceil(context.host.page_bytes()));
    let verdict = match allowed == 0 || allowed >= pages {
        true => Verdict::pass(allowed),
        false => Verdict::set(Warn, allowed, key, pages.saturating_add(PIPE_PAGES_HEADROOM)),
    };
    Ok(verdict.wanting(format!("0, or at least {pages} for {pipes} pipes")))
}
