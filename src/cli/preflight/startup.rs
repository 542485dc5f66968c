//! The checks that a starting broker makes.

use std::time::Instant;

use corelane_tuning::{Host, Status, Workload, inspect};

use super::workload::{self, Load};
use crate::admin::note_preflight;
use crate::config::{BrokerConfig, PreflightMode};

#[derive(Debug, thiserror::Error)]
#[error(
    "preflight.mode=enforce, and this host does not pass {}; apply the fixes logged above, or name the checks in \
     preflight.ignore",
    ids.join(", ")
)]
pub struct UnfitHost {
    ids: Vec<&'static str>,
}

/// Logs what is wrong with the host, and refuses it if `preflight.mode` says so.
pub fn at_startup(config: &BrokerConfig) -> Result<(), UnfitHost> {
    if config.preflight_mode == PreflightMode::Off {
        return Ok(());
    }
    let started = Instant::now();
    for warning in workload::unknown_ignores(config) {
        tracing::warn!("{warning}");
    }
    // Recovery is about to sync in the same directories, and stops on an error.
    let workload = Workload { flush_probe: false, ..workload::describe(config, &Load::default(), true) };
    let report = inspect(&Host::live(), &workload);
    note_preflight(&report.checks);
    for finding in &report.checks {
        match finding.status {
            Status::Fail => tracing::error!("preflight: {finding}"),
            Status::Warn => tracing::warn!("preflight: {finding}"),
            _ => {}
        }
    }
    let ids_of = |statuses: &[Status]| {
        let findings = report.checks.iter().filter(|finding| statuses.contains(&finding.status));
        let mut ids: Vec<_> = findings.map(|finding| finding.id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    };
    tracing::info!(
        "preflight took {:.1} ms; `corelane preflight` explains info [{}] and unknown [{}]",
        started.elapsed().as_secs_f64() * 1e3,
        ids_of(&[Status::Info]).join(", "),
        ids_of(&[Status::Unknown]).join(", "),
    );
    if config.preflight_mode == PreflightMode::Enforce && !report.is_fit(true) {
        return Err(UnfitHost { ids: ids_of(&[Status::Fail, Status::Warn]) });
    }
    Ok(())
}
