//! The CPU time and memory of local processes, from /proc.

use anyhow::{Context, Result};
use nix::unistd::{SysconfVar, sysconf};

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// User and system time of all threads.
    pub cpu_seconds: f64,
    /// The most resident memory since the process started.
    pub peak_bytes: u64,
}

impl Usage {
    /// The sum over the given processes.
    pub fn of(pids: &[u32]) -> Result<Self> {
        let ticks_per_second = sysconf(SysconfVar::CLK_TCK)?.context("the kernel names no clock tick")?;
        let mut usage = Self::default();
        for pid in pids {
            let read = |file| std::fs::read(format!("/proc/{pid}/{file}")).ok();
            let ticks = read("stat").and_then(|stat| cpu_ticks(&String::from_utf8_lossy(&stat)));
            let peak = read("status").and_then(|status| peak_kib(&String::from_utf8_lossy(&status)));
            let (ticks, peak) = ticks.zip(peak).with_context(|| format!("no process {pid} runs on this machine"))?;
            usage.cpu_seconds += ticks as f64 / ticks_per_second as f64;
            usage.peak_bytes += peak << 10;
        }
        Ok(usage)
    }
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The command's name comes before, and may itself hold spaces and brackets.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(|field| field.parse::<u64>().ok());
    Some(fields.next()?? + fields.next()??)
}

fn peak_kib(status: &str) -> Option<u64> {
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_and_system_time_are_found_whatever_the_name() {
        assert_eq!(cpu_ticks("7 (a) b c) S 1 7 7 0 -1 4194304 90 0 0 0 120 34 5 6 20 0 3"), Some(154));
    }

    #[test]
    fn a_live_process_has_memory_and_a_missing_one_is_named() {
        assert!(Usage::of(&[std::process::id()]).unwrap().peak_bytes > 0);
        assert_eq!(Usage::of(&[0]).unwrap_err().to_string(), "no process 0 runs on this machine");
    }
}
