//! Whether this process can use io_uring and, if not, what stands in the way.

use super::{Check, Context, NEEDS_LIVE_HOST, ONLY_SHARDED, Rule, Sharded, Verdict};
use crate::host::probes::Refusal;
use crate::host::process::{self, Capability};
use crate::host::{Fact, Unknown, optional, sysctl_path};
use crate::report::Status::{self, Fail, Warn};
use crate::text::joined;

const DISABLED: &str = "kernel.io_uring_disabled";
const UPGRADE_FIX: &str = "upgrade to Linux 6.1 or later, built with CONFIG_IO_URING";
const SECCOMP_FIX: &str = "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile (docker run \
                           --security-opt seccomp=FILE, or SystemCallFilter= in systemd); unconfined is a last resort";

pub(super) const CHECKS: &[Check] = &[
    Check {
        id: "kernel.osrelease",
        wanted: "6.1 or later",
        why: "Older kernels lack parts of io_uring and do not report direct-I/O alignment. Vendors backport, so \
              io_uring.probe has the last word.",
        rule: Rule::Sharded(release),
    },
    Check {
        id: "io_uring.probe",
        wanted: "a working ring that offers every operation the broker uses",
        why: "The broker's disk and network I/O goes through io_uring, and only opening a ring proves that it may.",
        rule: Rule::Sharded(probe),
    },
    Check {
        id: DISABLED,
        wanted: "0, or 1 with the broker in kernel.io_uring_group",
        why: "At 1 only that group and CAP_SYS_ADMIN may open a ring, and at 2 nobody may, not even root.",
        rule: Rule::Sysctl(disabled),
    },
    Check {
        id: "io_uring.seccomp",
        wanted: "no filter, or one that lets io_uring through",
        why: "Docker's default profile has blocked io_uring since Engine 25, and no sysctl overrides a filter.",
        rule: Rule::Sharded(seccomp),
    },
];

fn release(context: &Context, _: &Sharded) -> Fact<Verdict> {
    context.host.parse("/proc/sys/kernel/osrelease", "a kernel release", |release| {
        let mut numbers = release.split(|character: char| !character.is_ascii_digit()).map(str::parse::<u32>);
        let version = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        Some(Verdict::pass_if(version >= (6, 1), Warn, release, UPGRADE_FIX))
    })
}

fn disabled(context: &Context, key: &'static str) -> Fact<Verdict> {
    if context.sharded().is_none() {
        return Ok(Verdict::skip(ONLY_SHARDED));
    }
    let refused = |found: &str| {
        Verdict::set(Fail, found, key, 0).caution(
            "That opens io_uring to every user; to admit only the broker, set 1 and put its group id in \
             kernel.io_uring_group.",
        )
    };
    Ok(match optional(context.sysctl::<u64>(key))? {
        None => {
            // Absence means an older kernel only if its neighbours can be seen.
            context.host.list("/proc/sys/kernel")?;
            Verdict::pass("absent, as before Linux 6.6")
        }
        Some(0) => Verdict::pass(0),
        Some(1) if process::has_capability(context.host, Capability::SysAdmin)? => {
            Verdict::pass("1, and this process has CAP_SYS_ADMIN")
        }
        Some(1) => match context.sysctl("kernel.io_uring_group")? {
            group if process::is_in_group(context.host, group)? => Verdict::pass(format!("1, and in group {group}")),
            group => refused(&format!("1, and not in kernel.io_uring_group ({group})")),
        },
        Some(2) => refused("2"),
        Some(other) => return Err(Unknown::unexpected(sysctl_path(key), "0, 1 or 2", &other.to_string())),
    })
}

#[derive(Debug, PartialEq)]
enum Obstacle {
    Sysctl,
    Seccomp,
    SecurityModule,
    LockedMemory,
    OpenFiles,
    Kernel,
}

/// A filter alone proves nothing, so it is blamed only for what the sysctl does not explain.
fn blame(errno: Option<i32>, sysctl_refuses: bool, has_filter: bool) -> Obstacle {
    match errno {
        Some(libc::EPERM) if sysctl_refuses => Obstacle::Sysctl,
        Some(libc::EPERM | libc::ENOSYS) if has_filter => Obstacle::Seccomp,
        Some(libc::EPERM | libc::EACCES) => Obstacle::SecurityModule,
        Some(libc::ENOMEM) => Obstacle::LockedMemory,
        Some(libc::EMFILE | libc::ENFILE) => Obstacle::OpenFiles,
        _ => Obstacle::Kernel,
    }
}

fn obstacle(context: &Context, refusal: &Refusal) -> Obstacle {
    let sysctl_refuses = disabled(context, DISABLED).is_ok_and(|verdict| verdict.status == Status::Fail);
    blame(refusal.error.raw_os_error(), sysctl_refuses, process::has_seccomp_filter(context.host).unwrap_or(false))
}

fn probe(context: &Context, needs: &Sharded) -> Fact<Verdict> {
    Ok(match context.ring(needs) {
        None => Verdict::skip(NEEDS_LIVE_HOST),
        Some(Ok(missing)) if missing.is_empty() => {
            Verdict::pass(format!("a ring works, with all {} operations", needs.opcodes.len()))
        }
        Some(Ok(missing)) => Verdict::new(Fail, format!("the kernel lacks {}", joined(missing, ", ")), UPGRADE_FIX),
        Some(Err(refusal)) => {
            let fix = match obstacle(context, refusal) {
                Obstacle::Sysctl => "on the host: sysctl -w kernel.io_uring_disabled=0 (see that check)",
                Obstacle::Seccomp => SECCOMP_FIX,
                Obstacle::SecurityModule => "allow io_uring in the SELinux or AppArmor policy; see the audit log",
                Obstacle::LockedMemory => super::limits::MEMLOCK_FIX,
                Obstacle::OpenFiles => "raise the limit on open files (see rlimit.nofile)",
                Obstacle::Kernel => UPGRADE_FIX,
            };
            Verdict::new(Fail, format!("{} failed: {}", refusal.step, refusal.error), fix)
        }
    })
}

fn seccomp(context: &Context, needs: &Sharded) -> Fact<Verdict> {
    if !process::has_seccomp_filter(context.host)? {
        return Ok(Verdict::pass("no filter"));
    }
    Ok(match context.ring(needs) {
        None => Verdict::skip(format!("a filter; trying it {NEEDS_LIVE_HOST}")),
        Some(Ok(_)) => Verdict::pass("a filter that lets io_uring through"),
        Some(Err(refusal)) if obstacle(context, refusal) == Obstacle::Seccomp => {
            Verdict::new(Fail, format!("a filter, and {} is refused", refusal.step), SECCOMP_FIX)
        }
        Some(Err(_)) => Verdict::new(Status::Unknown, "a filter, but io_uring.probe fails for another reason", ""),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_blamed_only_for_what_the_sysctl_does_not_explain() {
        assert_eq!(blame(Some(libc::EPERM), false, true), Obstacle::Seccomp);
        assert_eq!(blame(Some(libc::ENOSYS), true, true), Obstacle::Seccomp);
        assert_eq!(blame(Some(libc::EPERM), true, true), Obstacle::Sysctl);
        assert_eq!(blame(Some(libc::EPERM), false, false), Obstacle::SecurityModule);
        assert_eq!(blame(Some(libc::ENOSYS), false, false), Obstacle::Kernel);
        assert_eq!(blame(Some(libc::ENOMEM), false, true), Obstacle::LockedMemory);
    }
}
