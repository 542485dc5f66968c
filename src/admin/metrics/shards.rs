//! Each shard's load and memory, and the state of its stores, coordinators and compaction.

use std::collections::BTreeMap;

use super::source::Source;
use crate::broker::ShardReport;
use crate::metrics::{Exposition, Turns};

pub fn write(out: &mut Exposition, sources: &[Source<ShardReport>], reports: &[&ShardReport]) {
    out.gauge("corelane_shard_responsive", "0 if the shard did not answer this scrape, and its numbers are old.");
    out.by("shard", sources.iter().enumerate().map(|(index, it)| (index.to_string(), u8::from(it.is_responsive()))));
    let each = |value: fn(&Turns) -> f64| reports.iter().map(move |it| (it.index.to_string(), value(&it.turns)));
    out.counter("corelane_shard_busy_seconds_total", "Time that the shard did not spend waiting for work.");
    out.by("shard", each(|turns| turns.busy.as_secs_f64()));
    out.counter("corelane_shard_stalls_total", "Times that it did not look at its sockets and disk for 10 ms.");
    out.by("shard", each(|turns| turns.stalls as f64));
    out.counter("corelane_shard_stalled_seconds_total", "The length of those stalls.");
    out.by("shard", each(|turns| turns.stalled.as_secs_f64()));
    out.counter("corelane_shard_allocations_total", "Heap allocations of the shard.");
    out.by("shard", reports.iter().map(|it| (it.index.to_string(), it.work.allocations)));
    out.counter("corelane_shard_ring_submissions_total", "Operations that it gave to io_uring.");
    out.by("shard", reports.iter().map(|it| (it.index.to_string(), it.work.ring_submissions)));
    out.counter("corelane_shard_partition_reads_total", "Times that a fetch looked at one of its partitions.");
    out.by("shard", reports.iter().map(|it| (it.index.to_string(), it.work.partition_reads)));

    let pools = || reports.iter().flat_map(|it| it.memory.iter().map(|pool| (it.index.to_string(), pool)));
    out.gauge("corelane_memory_used_bytes", "What a shard uses of one part of memory.limit.bytes.");
    pools().for_each(|(shard, (pool, used, _))| out.sample(&[("shard", &shard), ("pool", pool)], used));
    out.gauge("corelane_memory_limit_bytes", "The size of that part.");
    pools().for_each(|(shard, (pool, _, limit))| out.sample(&[("shard", &shard), ("pool", pool)], limit));

    let mut writable = BTreeMap::new();
    for (directory, is_writable) in reports.iter().flat_map(|it| &it.directories) {
        *writable.entry(directory).or_insert(1) &= u8::from(*is_writable);
    }
    out.gauge("corelane_directory_writable", "0 if a data directory is full or has failed.").by("directory", writable);

    let sum = |value: fn(&ShardReport) -> usize| reports.iter().map(|it| value(it)).sum::<usize>();
    out.gauge("corelane_damaged_replicas", "Replicas in which damage was found.").value(sum(|it| it.damaged));
    out.gauge("corelane_cleaner_due_partitions", "Replicas that are due for compaction.").value(sum(|it| it.due));
    out.gauge("corelane_cleaner_backlog_bytes", "Their dirty bytes.").value(sum(|it| it.backlog_bytes as usize));
    out.gauge("corelane_cleaner_set_aside_partitions", "Replicas whose last compaction failed.");
    out.value(sum(|it| it.set_aside));
    out.gauge("corelane_unavailable_coordinators", "Coordinators that are loading, or have failed to.");
    out.value(sum(|it| it.unavailable_coordinators));
    out.gauge("corelane_groups", "Groups that this broker coordinates.").value(sum(|it| it.groups));
    out.gauge("corelane_open_transactions", "Open transactions that this broker coordinates.");
    out.value(sum(|it| it.open_transactions));
    let oldest_ms = reports.iter().map(|it| it.oldest_transaction_ms).max().unwrap_or(0);
    out.gauge("corelane_oldest_transaction_age_seconds", "The age of the oldest, or 0.").value(oldest_ms as f64 / 1e3);
}
