//! Swap, dirty pages, mappings and memory limits.

use super::{Check, Context, Rule, Sharded, Verdict, sysctl};
use crate::host::{Fact, cgroup};
use crate::report::Status::{Fail, Info, Warn};
use crate::text::{GIB, active_choice, joined, size};
use crate::watch::DirtyPages;

const HUGE_PAGE_MODES: [&str; 5] = ["always", "defer", "defer+madvise", "madvise", "never"];
const BACKGROUND_RATIO: u64 = 5;
const BACKGROUND_BYTES: &str = "vm.dirty_background_bytes";

pub(super) const CHECKS: &[Check] = &[
    Check {
        id: "vm.swappiness",
        wanted: "1",
        why: "A thread that touches a swapped page stops, and so does every partition that it serves. The number is \
              a relative cost, not a percentage, and 0 only puts swapping off until memory is nearly gone.",
        rule: Rule::Sysctl(swappiness),
    },
    Check {
        id: "vm.dirty_background_ratio",
        wanted: "1 to 9, or vm.dirty_background_bytes set",
        why: "Writeback that starts early comes in small bursts, which hold up other disk I/O less. It matters much \
              to a broker that writes through the page cache, and under direct I/O only for the host's other writers.",
        rule: Rule::Sysctl(dirty_background_ratio),
    },
    Check {
        id: "vm.dirty_ratio",
        wanted: "60 to 80, or vm.dirty_bytes set",
        why: "Buffered writers stall at this share of available memory. A high limit lets a page-cache broker ride \
              out bursts, for longer flushes and more data lost in a power cut. Direct writes gain nothing from it.",
        rule: Rule::Sysctl(dirty_ratio),
    },
    Check {
        id: "vmstat.dirty",
        wanted: "dirty plus writeback pages within the background threshold",
        why: "One sample says little, but a lasting excess means that the disk is behind. Direct writes leave no \
              dirty pages, so under direct I/O it points to another writer or a fall back to buffered I/O.",
        rule: Rule::Host(dirty_pages),
    },
    Check {
        id: "vm.max_map_count",
        wanted: "at least 400000",
        why: "It caps a process's memory mappings. Apache Kafka maps every segment's indexes and stops when it runs \
              out; a broker that does not map them needs far fewer.",
        rule: Rule::AtLeast(400_000, Warn),
    },
    Check {
        id: "vm.overcommit_memory",
        wanted: "0",
        why: "Mode 2 can refuse a large allocation while RAM is free. Mode 1 is milder: it never refuses, so an \
              absurd request ends in the OOM killer rather than an error.",
        rule: Rule::Exactly(0, Warn),
    },
    Check {
        id: "memory.thp",
        wanted: "enabled is always or madvise, and defrag is not always",
        why: "Large, long-lived buffers gain from huge pages. With defrag=always, a page fault waits while the \
              kernel compacts memory.",
        rule: Rule::Host(huge_pages),
    },
    Check {
        id: "cgroup.memory",
        wanted: "room for the broker's buffers, and 2 GiB per shard",
        why: "The page cache that serves catch-up reads is charged to the same limit as the broker's own buffers.",
        rule: Rule::Sharded(memory_limit),
    },
    Check {
        id: "vm.zone_reclaim_mode",
        wanted: "0 on a host with several NUMA nodes",
        why: "Any other value throws away cached pages on one node while another node has memory free.",
        rule: Rule::Sysctl(zone_reclaim),
    },
];

fn swappiness(context: &Context, key: &'static str) -> Fact<Verdict> {
    let value: u64 = context.sysctl(key)?;
    let has_swap = |text: &str| text.starts_with("Filename").then(|| text.lines().count() > 1);
    Ok(match value {
        1 => Verdict::pass(value),
        0 => Verdict::set(Info, value, key, 1),
        _ if context.host.parse("/proc/swaps", "a table of swap areas", has_swap)? => Verdict::set(Warn, value, key, 1),
        _ => Verdict::set(Info, format!("{value}, with no swap active"), key, 1),
    })
}

/// A pass if the bytes form of a dirty limit is in force, which makes the ratio read 0.
fn bytes_form(context: &Context, ratio: u64, key: &str) -> Fact<Option<Verdict>> {
    let bytes: u64 = if ratio == 0 { context.sysctl(key)? } else { 0 };
    Ok((bytes != 0).then(|| Verdict::pass(format!("{key} = {bytes}"))))
}

fn dirty_background_ratio(context: &Context, key: &'static str) -> Fact<Verdict> {
    let ratio = context.sysctl(key)?;
    Ok(bytes_form(context, ratio, BACKGROUND_BYTES)?.unwrap_or_else(|| match ratio {
        1..=9 => Verdict::pass(ratio),
        _ => Verdict::set(Warn, ratio, key, BACKGROUND_RATIO),
    }))
}

fn dirty_ratio(context: &Context, key: &'static str) -> Fact<Verdict> {
    let ratio = context.sysctl(key)?;
    if let Some(verdict) = bytes_form(context, ratio, "vm.dirty_bytes")? {
        return Ok(verdict);
    }
    let verdict = match ratio {
        60..=80 => Verdict::pass(ratio),
        81.. => Verdict::set(Warn, ratio, key, 60),
        _ if ratio <= background_percent(context)? => {
            Verdict::set(Warn, format!("{ratio}, which is not above the background limit"), key, 60)
        }
        ..=BACKGROUND_RATIO if background_percent(context)? == 0 && context.sysctl::<u64>(BACKGROUND_BYTES)? == 0 => {
            Verdict::set(Warn, format!("{ratio}, which is not above the background limit that is advised"), key, 60)
        }
        _ if context.sharded().is_some() => Verdict::new(Info, ratio, "none needed under direct I/O"),
        _ => Verdict::set(Info, ratio, key, 60),
    };
    Ok(match context.sharded() {
        Some(_) => verdict,
        None => verdict.caution("This is safe only with replication: a power cut loses all that is not yet flushed."),
    })
}

fn background_percent(context: &Context) -> Fact<u64> {
    let ratio = context.sysctl("vm.dirty_background_ratio")?;
    let bytes: u64 = if ratio == 0 { context.sysctl(BACKGROUND_BYTES)? } else { 0 };
    if bytes == 0 {
        return Ok(ratio);
    }
    // The ratios are shares of free plus reclaimable memory, which MemAvailable comes close to.
    Ok(bytes.saturating_mul(100) / context.host.meminfo("MemAvailable")?.max(1))
}

fn dirty_pages(context: &Context) -> Fact<Verdict> {
    let pages = DirtyPages::read(context.host)?;
    let DirtyPages { dirty, writeback, background_threshold, threshold } = pages;
    let found =
        format!("{dirty} dirty + {writeback} writeback pages; thresholds {background_threshold} and {threshold}");
    let fix = "follow it under load with --watch, and find the writer with pidstat -d 1";
    Ok(Verdict::pass_if(pages.unwritten() <= background_threshold, Info, found, fix))
}

fn huge_pages(context: &Context) -> Fact<Verdict> {
    let file = |name| format!("/sys/kernel/mm/transparent_hugepage/{name}");
    let mode = |text: &str| active_choice(text).filter(|mode| HUGE_PAGE_MODES.contains(&mode.as_str()));
    let enabled = context.host.parse(file("enabled"), "a mode in brackets", mode)?;
    let defrag = context.host.parse(file("defrag"), "a mode in brackets", mode)?;
    let wrong = [("enabled", !matches!(enabled.as_str(), "always" | "madvise")), ("defrag", defrag == "always")];
    let fixes = wrong.iter().filter(|(_, wrong)| *wrong).map(|(name, _)| format!("echo madvise > {}", file(name)));
    let fix = joined(fixes, "; ");
    Ok(Verdict::pass_if(fix.is_empty(), Info, format!("enabled={enabled}, defrag={defrag}"), context.on_host(fix)))
}

fn memory_limit(context: &Context, needs: &Sharded) -> Fact<Verdict> {
    let total = context.host.meminfo("MemTotal")?;
    let (limit, found) = match cgroup::memory_limit(context.host, context.mounts()?)? {
        Some((limit, file)) if limit < total => (limit, format!("{}, set by {}", size(limit), file.display())),
        _ => (total, format!("{} of RAM", size(total))),
    };
    let shards = context.shards(needs)?;
    let (pools, comfortable) = (needs.pool_bytes.unwrap_or(0), shards.saturating_mul(2 * GIB));
    let more = if limit < total { "raise the limit (MemoryMax= in systemd, docker run --memory)" } else { "add RAM" };
    Ok(if limit < pools {
        Verdict::new(Fail, found, format!("{more}, or give the broker a smaller memory budget"))
            .wanting(format!("at least the {} that the broker may fill", size(pools)))
    } else {
        Verdict::pass_if(limit >= comfortable, Warn, found, format!("{more}, or run fewer shards"))
            .wanting(format!("at least {}: 2 GiB for each of {shards} shards", size(comfortable)))
    })
}

fn zone_reclaim(context: &Context, key: &'static str) -> Fact<Verdict> {
    let verdict = sysctl::exactly(context, key, 0, Warn)?;
    if verdict.status == Warn && context.host.numa_nodes()?.len() < 2 {
        return Ok(Verdict::skip(format!("{}, which has no effect with one NUMA node", verdict.found)));
    }
    Ok(verdict)
}
