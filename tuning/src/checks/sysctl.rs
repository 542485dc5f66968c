//! What all sysctl checks have in common: simple rules, the command that fixes one, and the next boot.

use super::{Check, Context, Verdict};
use crate::boot::{BootSettings, Line, OWN_FILE};
use crate::host::Fact;
use crate::report::{Setting, Status};
use crate::text::joined;

/// Two ways to give one limit. Setting either makes the other read 0.
const TWINS: [[&str; 2]; 2] =
    [["vm.dirty_background_ratio", "vm.dirty_background_bytes"], ["vm.dirty_ratio", "vm.dirty_bytes"]];

pub(super) fn at_least(context: &Context, key: &'static str, floor: u64, otherwise: Status) -> Fact<Verdict> {
    let value: u64 = context.sysctl(key)?;
    Ok(if value >= floor { Verdict::pass(value) } else { Verdict::set(otherwise, value, key, floor) })
}

pub(super) fn exactly(context: &Context, key: &'static str, wanted: u64, otherwise: Status) -> Fact<Verdict> {
    let value: u64 = context.sysctl(key)?;
    Ok(if value == wanted { Verdict::pass(value) } else { Verdict::set(otherwise, value, key, wanted) })
}

pub(super) fn command(context: &Context, Setting { key, value, cautions }: &Setting) -> String {
    let assignment = if value.contains(' ') { format!("{key}='{value}'") } else { format!("{key}={value}") };
    let per_namespace = *key == "net.core.somaxconn" || key.starts_with("net.ipv4.tcp_");
    let command = match context.in_container && per_namespace {
        true => format!("on the container: docker run --sysctl {assignment}"),
        false => context.on_host(format!("sysctl -w {assignment} (and in {OWN_FILE})")),
    };
    if cautions.is_empty() { command } else { format!("{command}. {}", joined(cautions, " ")) }
}

/// Adds to the verdict on the live value what the sysctl files will make of it.
pub(super) fn with_next_boot(context: &Context, boot: &BootSettings, check: &Check, mut now: Verdict) -> Fact<Verdict> {
    let keys = TWINS.iter().find(|twins| twins[0] == check.id).map_or(vec![check.id], |twins| twins.to_vec());
    if now.status == Status::Skip || context.sysctl_fields(check.id).is_err() {
        return Ok(now);
    }
    let at_boot = boot.winner(&keys, false);
    let on_reload = boot.winner(&keys, true);
    for (key, line) in on_reload.into_iter().chain(at_boot) {
        let Ok(live) = context.sysctl_fields(key) else { continue };
        // A line with fewer fields than the sysctl leaves the others as they are.
        let later: Vec<u64> =
            line.numbers().into_iter().chain(live.iter().copied().skip(line.numbers().len())).collect();
        let later = &later[..live.len()];
        if later != live {
            return disagreement(context, check, now, &keys, (key, line), later);
        }
    }
    if let (None, Some((key, line))) = (at_boot, on_reload)
        && now.status == Status::Pass
        && context.host.exists("/etc/systemd")
    {
        let found = format!("{}, set by {}, which systemd does not read at boot", now.found, line.place());
        return Ok(Verdict { wanted: now.wanted, ..keep_live(context, found, key)? });
    }
    if let Some(line) = keys.iter().find_map(|key| boot.mistyped(key)) {
        now.found += &format!("; {} names it but cannot be applied", line.place());
        let advice = format!("Rewrite {} as plain ASCII, in the form `key = number`.", line.place());
        if now.status == Status::Pass {
            (now.status, now.fix) = (Status::Info, advice);
        } else {
            now = now.caution(advice);
        }
    }
    Ok(match on_reload {
        Some((_, line)) => unless_overridden(now, line),
        None => now,
    })
}

fn disagreement(
    context: &Context,
    check: &Check,
    mut now: Verdict,
    keys: &[&'static str],
    (key, line): (&'static str, &Line),
    later: &[u64],
) -> Fact<Verdict> {
    let value = joined(later, " ");
    let supposed = keys.iter().map(|twin| (*twin, if *twin == key { value.clone() } else { "0".to_owned() }));
    let then = check.judge(&context.supposing(supposed.collect())).ok();
    let passes_then = then.as_ref().is_some_and(|then| then.status == Status::Pass);
    let needs_change_then = then.is_none_or(|then| then.setting.is_some());

    let when = if line.unlinked { "at the next `sysctl --system`" } else { "at the next boot" };
    let what = if key == check.id { value.clone() } else { format!("{key} = {value}") };
    now.found += &format!(" now, but {} sets {what} {when}", line.place());
    Ok(match (now.setting.is_none(), needs_change_then) {
        (true, true) => {
            let in_force = keys.iter().rev().find(|twin| context.sysctl::<u64>(twin).is_ok_and(|value| value != 0));
            let kept = keep_live(context, now.found, in_force.unwrap_or(&check.id))?;
            unless_overridden(Verdict { wanted: now.wanted, ..kept }, line)
        }
        (true, false) if now.status != Status::Pass => now,
        (true, false) => {
            let fix = format!("none needed; edit {} if the live value is the one to keep", line.place());
            Verdict { status: Status::Info, fix, ..now }
        }
        (false, _) => {
            // The file's value may be above the floor, and a fix never lowers a limit, live or to come.
            match &mut now.setting {
                Some(setting) if later.len() > 1 => {
                    let advised = setting.value.split(' ').map_while(|field| field.parse::<u64>().ok());
                    setting.value = joined(advised.zip(later).map(|(advised, later)| advised.max(*later)), " ");
                }
                Some(setting)
                    if passes_then || (!needs_change_then && setting.value.parse().ok() < later.first().copied()) =>
                {
                    (setting.key, setting.value) = (key, value.clone())
                }
                _ => {}
            }
            let agrees = now.setting.as_ref().is_some_and(|setting| (setting.key, &setting.value) == (key, &value));
            if agrees { now } else { unless_overridden(now, line) }
        }
    })
}

/// A good value that would not outlast a reboot.
fn keep_live(context: &Context, found: String, key: &'static str) -> Fact<Verdict> {
    Ok(Verdict::set(Status::Info, found, key, joined(context.sysctl_fields(key)?, " ")))
}

fn unless_overridden(verdict: Verdict, line: &Line) -> Verdict {
    match line.overrides_own_file() {
        true => verdict.caution(format!("Remove {} too, as it is applied later and would win.", line.place())),
        false => verdict,
    }
}
