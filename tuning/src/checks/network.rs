//! Socket buffers and backlogs.

use super::{Check, Context, Rule, Verdict, sysctl};
use crate::host::{Fact, Unknown, sysctl_path};
use crate::report::Status::{Info, Pass, Warn};
use crate::text::joined;

const SOCKET_BUFFER_CAP: u64 = 2 << 20;
/// Floors for the least, initial and greatest size of a TCP buffer.
const TCP_BUFFER: [u64; 3] = [4096, 65_536, 2_048_000];

pub(super) const CHECKS: &[Check] = &[
    Check {
        id: "net.core.rmem_default",
        wanted: "at least 131072",
        why: "It is customary to raise it, but TCP starts from the middle field of tcp_rmem instead.",
        rule: Rule::AtLeast(131_072, Info),
    },
    Check {
        id: "net.core.wmem_default",
        wanted: "at least 131072",
        why: "It is customary to raise it, but TCP starts from the middle field of tcp_wmem instead.",
        rule: Rule::AtLeast(131_072, Info),
    },
    Check {
        id: "net.core.rmem_max",
        wanted: "at least 2097152, and any configured receive buffer",
        why: "It silently caps a receive buffer whose size is configured. One left to TCP's own tuning is not affected.",
        rule: Rule::Sysctl(|context, key| buffer_cap(context, key, context.workload.receive_buffer_bytes)),
    },
    Check {
        id: "net.core.wmem_max",
        wanted: "at least 2097152, and any configured send buffer",
        why: "It silently caps a send buffer whose size is configured. One left to TCP's own tuning is not affected.",
        rule: Rule::Sysctl(|context, key| buffer_cap(context, key, context.workload.send_buffer_bytes)),
    },
    Check {
        id: "net.ipv4.tcp_rmem",
        wanted: "a third field of at least 2048000",
        why: "TCP grows a receive buffer up to the third field, which bounds what a producer can send per round trip.",
        rule: Rule::Sysctl(tcp_buffer),
    },
    Check {
        id: "net.ipv4.tcp_wmem",
        wanted: "a third field of at least 2048000",
        why: "TCP grows a send buffer up to the third field, which bounds what a consumer can get per round trip.",
        rule: Rule::Sysctl(tcp_buffer),
    },
    Check {
        id: "net.ipv4.tcp_window_scaling",
        wanted: "1",
        why: "Without it a connection carries no more than 64 KiB per round trip.",
        rule: Rule::Exactly(1, Warn),
    },
    Check {
        id: "net.core.somaxconn",
        wanted: "at least 4096",
        why: "It silently caps the queue of connections not yet accepted, which fills when all clients reconnect.",
        rule: Rule::AtLeast(4096, Warn),
    },
    Check {
        id: "net.ipv4.tcp_max_syn_backlog",
        wanted: "at least 4096",
        why: "It bounds half-open connections, but current kernels heed it only when SYN cookies are off.",
        rule: Rule::Sysctl(syn_backlog),
    },
    Check {
        id: "net.core.netdev_max_backlog",
        wanted: "at least 1000, and no packets dropped",
        why: "Packets from loopback, veth and RPS wait in this per-CPU queue. Most network cards bypass it.",
        rule: Rule::Sysctl(input_backlog),
    },
];

fn buffer_cap(context: &Context, key: &'static str, configured: u64) -> Fact<Verdict> {
    let floor = SOCKET_BUFFER_CAP.max(configured);
    Ok(sysctl::at_least(context, key, floor, Warn)?.wanting(format!("at least {floor}")))
}

fn tcp_buffer(context: &Context, key: &'static str) -> Fact<Verdict> {
    let sizes = context.sysctl_fields(key)?;
    let found = joined(&sizes, " ");
    let [_, _, greatest] = sizes[..] else {
        return Err(Unknown::unexpected(sysctl_path(key), "three numbers", &found));
    };
    let raised = joined(sizes.iter().zip(TCP_BUFFER).map(|(size, floor)| floor.max(*size)), " ");
    Ok(if greatest >= TCP_BUFFER[2] { Verdict::pass(found) } else { Verdict::set(Warn, found, key, raised) })
}

fn syn_backlog(context: &Context, key: &'static str) -> Fact<Verdict> {
    let verdict = sysctl::at_least(context, key, 4096, Info)?;
    if verdict.status != Pass && context.sysctl::<u64>("net.ipv4.tcp_syncookies")? == 0 {
        return Ok(Verdict { status: Warn, found: format!("{}, with SYN cookies off", verdict.found), ..verdict });
    }
    Ok(verdict)
}

fn input_backlog(context: &Context, key: &'static str) -> Fact<Verdict> {
    let verdict = sysctl::at_least(context, key, 1000, Info)?;
    if verdict.status != Pass {
        return Ok(verdict);
    }
    let drops: u64 = context.host.parse("/proc/net/softnet_stat", "columns of hexadecimal counts", |text| {
        let dropped = |line: &str| u32::from_str_radix(line.split_whitespace().nth(1)?, 16).ok().map(u64::from);
        text.lines().map(dropped).sum::<Option<u64>>().filter(|_| !text.is_empty())
    })?;
    let length: u64 = context.sysctl(key)?;
    let fix = format!("if the drops keep growing: sysctl -w {key}={}", length.saturating_mul(2));
    Ok(Verdict::pass_if(drops == 0, Info, format!("{length}, with {drops} packets dropped since boot"), fix))
}
