//! The table of checks, and the loop that runs it.

mod context;
mod cpu;
mod data_dir;
mod io_uring;
mod limits;
mod memory;
mod network;
mod sysctl;

use self::context::Context;
use self::data_dir::DataDir;
use crate::boot::BootSettings;
use crate::host::mounts::MountTable;
use crate::host::{Fact, Host};
use crate::report::{Finding, Report, Setting, Status};
use crate::text::joined;
use crate::workload::{Engine, Sharded, Workload};

const GROUPS: [(&str, &[Check]); 5] = [
    ("Memory", memory::CHECKS),
    ("Kernel and io_uring", io_uring::CHECKS),
    ("Limits", limits::CHECKS),
    ("Network", network::CHECKS),
    ("CPU", cpu::CHECKS),
];

struct Check<R = Rule> {
    id: &'static str,
    wanted: &'static str,
    why: &'static str,
    rule: R,
}

enum Rule {
    /// The sysctl named by the id is at least this, or else has this status.
    AtLeast(u64, Status),
    /// The sysctl named by the id is exactly this, or else has this status.
    Exactly(u64, Status),
    /// Judges the sysctl named by the id, which it is given.
    Sysctl(fn(&Context, &'static str) -> Fact<Verdict>),
    Host(fn(&Context) -> Fact<Verdict>),
    /// Skipped for a broker that neither uses io_uring nor pins its threads.
    Sharded(fn(&Context, &Sharded) -> Fact<Verdict>),
}

/// What a rule makes of the facts.
struct Verdict {
    status: Status,
    found: String,
    /// Replaces the row's `wanted` with figures for this host.
    wanted: Option<String>,
    fix: String,
    /// A sysctl that is the whole fix.
    setting: Option<Setting>,
    /// Sysctls to set before `fix` can work.
    first: Vec<Setting>,
}

impl Verdict {
    fn new(status: Status, found: impl ToString, fix: impl ToString) -> Self {
        Self { status, found: found.to_string(), wanted: None, fix: fix.to_string(), setting: None, first: Vec::new() }
    }

    fn pass(found: impl ToString) -> Self {
        Self::new(Status::Pass, found, "")
    }

    fn skip(reason: impl ToString) -> Self {
        Self::new(Status::Skip, reason, "")
    }

    fn pass_if(met: bool, otherwise: Status, found: impl ToString, fix: impl ToString) -> Self {
        if met { Self::pass(found) } else { Self::new(otherwise, found, fix) }
    }

    /// A verdict whose fix is to set a sysctl.
    fn set(status: Status, found: impl ToString, key: &'static str, value: impl ToString) -> Self {
        let setting = Setting { key, value: value.to_string(), cautions: Vec::new() };
        Self { setting: Some(setting), ..Self::new(status, found, "") }
    }

    fn caution(mut self, caution: impl ToString) -> Self {
        if let Some(setting) = &mut self.setting {
            setting.cautions.push(caution.to_string());
        }
        self
    }

    fn wanting(self, wanted: String) -> Self {
        Self { wanted: Some(wanted), ..self }
    }
}

const ONLY_SHARDED: &str = "matters only with io_uring and pinned cores";
const NEEDS_LIVE_HOST: &str = "needs the live host";

impl Check {
    fn judge(&self, context: &Context) -> Fact<Verdict> {
        match self.rule {
            Rule::AtLeast(floor, otherwise) => sysctl::at_least(context, self.id, floor, otherwise),
            Rule::Exactly(wanted, otherwise) => sysctl::exactly(context, self.id, wanted, otherwise),
            Rule::Sysctl(rule) => rule(context, self.id),
            Rule::Host(rule) => rule(context),
            Rule::Sharded(rule) => match &context.workload.engine {
                Engine::Sharded(needs) => rule(context, needs),
                Engine::PageCache => Ok(Verdict::skip(ONLY_SHARDED)),
            },
        }
    }

    fn is_sysctl(&self) -> bool {
        matches!(self.rule, Rule::AtLeast(..) | Rule::Exactly(..) | Rule::Sysctl(_))
    }
}

impl<R> Check<R> {
    fn run(&self, context: &Context, group: &'static str, judge: impl FnOnce() -> Fact<Verdict>) -> Finding {
        let verdict = match context.workload.ignore.iter().any(|id| id == self.id) {
            true => Verdict::skip("ignored on request"),
            false => judge().unwrap_or_else(|unknown| Verdict::new(Status::Unknown, unknown, "")),
        };
        let Verdict { status, found, wanted, fix, setting, first } = verdict;
        let fix = setting.as_ref().map_or(fix, |setting| sysctl::command(context, setting));
        let fix = joined(first.iter().map(|setting| sysctl::command(context, setting)).chain([fix]), ", then ");
        let settings = first.into_iter().chain(setting).collect();
        let wanted = wanted.unwrap_or_else(|| self.wanted.to_owned());
        Finding {
            id: self.id,
            path: None,
            status,
            found,
            wanted,
            why: self.why,
            fix,
            group,
            is_sysctl: false,
            settings,
        }
    }
}

/// The id of every check.
pub fn check_ids() -> impl Iterator<Item = &'static str> {
    let on_host = GROUPS.iter().flat_map(|(_, checks)| checks.iter().map(|check| check.id));
    on_host.chain(data_dir::CHECKS.iter().map(|check| check.id))
}

/// Runs every check. One that cannot learn its facts is `unknown`, and the others still run.
pub fn inspect(host: &Host, workload: &Workload) -> Report {
    let mounts = MountTable::read(host);
    let context = Context::new(host, workload, &mounts);
    let boot = BootSettings::read(host);
    let mut checks = Vec::new();
    for (group, rows) in GROUPS {
        checks.extend(rows.iter().map(|check| Finding {
            is_sysctl: check.is_sysctl(),
            ..check.run(&context, group, || {
                let now = check.judge(&context)?;
                if check.is_sysctl() { sysctl::with_next_boot(&context, &boot, check, now) } else { Ok(now) }
            })
        }));
    }
    for path in &workload.data_dirs {
        let directory = DataDir::locate(&context, path);
        checks.extend(data_dir::CHECKS.iter().map(|check| Finding {
            path: Some(path.to_string_lossy().into_owned()),
            ..check.run(&context, "Data directory", || (check.rule)(&context, &directory))
        }));
    }
    Report { checks }
}
