//! Where the broker's threads run, and what slows them there.

use super::{Check, Context, Rule, Sharded, Verdict};
use crate::host::{Fact, Unknown, cgroup, optional, process};
use crate::report::Status::{Fail, Info, Warn};
use crate::text::{CpuSet, cpu_list, is_name, joined, parse_cpu_list};

const SLOW_CLOCKS: [&str; 4] = ["hpet", "acpi_pm", "jiffies", "xen"];
/// How common network drivers name the interrupts of their receive queues, in lower case.
const NIC_QUEUE_MARKS: [&str; 8] = ["txrx", "tx-rx", "-rx-", "-input.", "mlx5_comp", "mlx4-", "-fp-", "ntfy-b"];

pub(super) const CHECKS: &[Check] = &[
    Check {
        id: "cpu.affinity",
        wanted: "every configured CPU inside the cpuset",
        why: "A thread cannot be pinned outside its cpuset. Isolated CPUs are fine, though the affinity mask omits them.",
        rule: Rule::Sharded(affinity),
    },
    Check {
        id: "cgroup.cpu",
        wanted: "no quota, or one core's worth for each shard",
        why: "When the quota is spent, every thread is frozen until the period ends.",
        rule: Rule::Sharded(quota),
    },
    Check {
        id: "cpu.governor",
        wanted: "performance",
        why: "A core that must first speed up adds to tail latency. Under intel_pstate, powersave does still speed up.",
        rule: Rule::Host(governor),
    },
    Check {
        id: "cpu.numa",
        wanted: "memory allowed on the node of each of the broker's CPUs",
        why: "Otherwise all of that shard's buffers are on a remote node.",
        rule: Rule::Sharded(numa),
    },
    Check {
        id: "irq.affinity",
        wanted: "network queues spread over CPUs, or kept off the broker's",
        why: "A shard whose core takes every network interrupt becomes the slow one.",
        rule: Rule::Sharded(interrupts),
    },
    Check {
        id: "clock.source",
        wanted: "not hpet, acpi_pm, jiffies or xen",
        why: "A broker reads the clock for every request, and these sources make that slow.",
        rule: Rule::Host(clock),
    },
];

fn affinity(context: &Context, needs: &Sharded) -> Fact<Verdict> {
    let cpus: CpuSet = needs.cpus.iter().chain(&needs.background_cpus).copied().collect();
    if cpus.is_empty() {
        return Ok(Verdict::pass(format!("CPUs {}, from the affinity mask", cpu_list(&context.cpus()?))));
    }
    let allowed = cgroup::cpuset(context.host, context.mounts()?)?;
    let outside = &cpus - &allowed;
    let found = format!("CPUs {} configured; the cpuset has {}", cpu_list(&cpus), cpu_list(&allowed));
    let fix = format!(
        "drop {} from the broker's CPUs, or widen the cpuset (AllowedCPUs= in systemd, docker run --cpuset-cpus)",
        cpu_list(&outside)
    );
    Ok(Verdict::pass_if(outside.is_empty(), Fail, found, fix))
}

fn quota(context: &Context, needs: &Sharded) -> Fact<Verdict> {
    let Some(cores) = cgroup::cpu_quota(context.host, context.mounts()?)? else { return Ok(Verdict::pass("no quota")) };
    let shards = context.shards(needs)?;
    let fix = "use a cpuset in place of the quota (AllowedCPUs= in systemd, docker run --cpuset-cpus), or fewer shards";
    Ok(Verdict::pass_if(cores >= shards as f64, Warn, format!("a quota of {cores:.2} cores for {shards} shards"), fix))
}

fn governor(context: &Context) -> Fact<Verdict> {
    context.host.list("/sys/devices/system/cpu")?;
    let (mut governors, mut slow) = (std::collections::BTreeSet::new(), CpuSet::new());
    for cpu in context.cpus()? {
        let file = format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor");
        let Some(governor) = optional(context.host.word(file))? else { continue };
        if governor != "performance" {
            slow.insert(cpu);
        }
        governors.insert(governor);
    }
    if governors.is_empty() {
        return Ok(Verdict::skip("no frequency scaling, as in most virtual machines"));
    }
    let fix = context.on_host(format!("cpupower -c {} frequency-set -g performance", cpu_list(&slow)));
    Ok(Verdict::pass_if(slow.is_empty(), Info, joined(governors, ", "), fix))
}

fn numa(context: &Context, _: &Sharded) -> Fact<Verdict> {
    let cpus = context.cpus()?;
    let mut used = CpuSet::new();
    for node in context.host.numa_nodes()? {
        let file = format!("/sys/devices/system/node/node{node}/cpulist");
        if !context.host.parse(file, "a list of CPUs", parse_cpu_list)?.is_disjoint(&cpus) {
            used.insert(node);
        }
    }
    if used.is_empty() {
        return Err(Unknown::new("/sys/devices/system/node", format_args!("no node has CPUs {}", cpu_list(&cpus))));
    }
    let allowed = process::memory_nodes(context.host)?;
    let found = format!("CPUs on nodes {}; memory on nodes {}", cpu_list(&used), cpu_list(&allowed));
    let fix = format!("set cpuset.mems to {} (AllowedMemoryNodes= in systemd)", cpu_list(&(&used | &allowed)));
    Ok(Verdict::pass_if(used.is_subset(&allowed), Info, found, fix))
}

fn interrupts(context: &Context, _: &Sharded) -> Fact<Verdict> {
    let table = context.host.text("/proc/interrupts")?;
    if !table.trim_start().starts_with("CPU") {
        return Err(Unknown::unexpected("/proc/interrupts", "a table with a column for each CPU", &table));
    }
    let queues = table.lines().filter_map(|line| {
        let name = line.split_whitespace().next_back()?.to_ascii_lowercase();
        let irq = line.split_once(':')?.0.trim().parse::<u32>().ok()?;
        NIC_QUEUE_MARKS.iter().any(|mark| name.contains(mark)).then_some(irq)
    });
    let queues: Vec<u32> = queues.collect();
    if queues.is_empty() {
        return Ok(Verdict::skip("no network queue recognised in /proc/interrupts"));
    }
    let mut serving = CpuSet::new();
    for irq in &queues {
        let file = format!("/proc/irq/{irq}/effective_affinity_list");
        serving.extend(context.host.parse(file, "a list of CPUs", parse_cpu_list)?);
    }
    if serving.is_empty() {
        return Err(Unknown::new("/proc/irq", "no network queue has a CPU in its effective_affinity_list"));
    }
    let cpus = context.cpus()?;
    let crowded = serving.len() == 1 && cpus.len() > 1 && serving.is_subset(&cpus);
    let irqs = cpu_list(&queues.iter().map(|irq| *irq as usize).collect());
    let fix = format!(
        "write other CPUs to /proc/irq/N/smp_affinity_list for N in {irqs}, and ban those IRQs in irqbalance; \
         a card with one queue needs more (ethtool -L), or a CPU that the broker does not use"
    );
    Ok(Verdict::pass_if(
        !crowded,
        Info,
        format!("network IRQs {irqs} on CPUs {}", cpu_list(&serving)),
        context.on_host(fix),
    ))
}

fn clock(context: &Context) -> Fact<Verdict> {
    let file = |which| format!("/sys/devices/system/clocksource/clocksource0/{which}_clocksource");
    let current = context.host.word(file("current"))?;
    if !SLOW_CLOCKS.contains(&current.as_str()) {
        return Ok(Verdict::pass(current));
    }
    let available = context.host.text(file("available")).unwrap_or_default();
    let is_better = |name: &&str| is_name(name) && !SLOW_CLOCKS.contains(name) && *name != "refined-jiffies";
    let fix = match available.split_whitespace().find(is_better) {
        Some(better) => {
            context.on_host(format!("echo {better} > {} (and boot with clocksource={better})", file("current")))
        }
        None => "no faster source is listed as available; the kernel log says why".to_owned(),
    };
    Ok(Verdict::new(Warn, current, fix))
}
