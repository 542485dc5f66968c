use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::time::Duration;

use anyhow::Context as _;
use hyper::Method;
use tokio::time::timeout;

use super::http::{AdminAddress, encode};
use crate::admin::CompactionReport;
use crate::cleaner::CompactionStatus;
use crate::cli::tools::output::{self, bytes};

const PROGRESS_ON_A_TERMINAL: Duration = Duration::from_millis(250);
const PROGRESS_IN_A_LOG: Duration = Duration::from_secs(2);

/// See why a topic is or is not being compacted, or compact it now
#[derive(clap::Args)]
pub struct Compaction {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: AdminAddress,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say for each partition what is dirty, when it was last compacted, and what it waits for
    #[command(after_help = "Example:\n  corelane compaction status user-profiles")]
    Status(Target),
    /// Roll and compact every partition now, whatever its dirty ratio, and wait until that is done
    #[command(after_help = "Ctrl-C ends the waiting, and not the compaction.

Example:
  corelane compaction run user-profiles")]
    Run(Target),
}

#[derive(clap::Args)]
struct Target {
    topic: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Compaction {
    pub async fn run(self) -> anyhow::Result<()> {
        let (target, report) = match &self.action {
            Action::Status(target) => (target, self.ask(Method::GET, target).await?),
            Action::Run(target) => (target, self.compact(target).await?),
        };
        if target.json {
            return Ok(output::json(&report)?);
        }
        let headings = ["PARTITION", "CLEAN", "DIRTY", "UNCLEANABLE", "DIRTY-RATIO", "LAST-COMPACTED", "REASON"];
        Ok(output::table(headings, report.partitions.into_iter().map(row))?)
    }

    async fn ask(&self, method: Method, target: &Target) -> anyhow::Result<CompactionReport> {
        ask(&self.admin, method, &target.topic).await
    }

    async fn compact(&self, target: &Target) -> anyhow::Result<CompactionReport> {
        let before = size(&self.ask(Method::GET, target).await?);
        let on_terminal = io::stderr().is_terminal();
        let interval = if on_terminal { PROGRESS_ON_A_TERMINAL } else { PROGRESS_IN_A_LOG };
        let overwrite = |line: &str| drop(write!(io::stderr(), "\r\x1b[K{line}"));
        let mut done = pin!(self.ask(Method::POST, target));
        let outcome = loop {
            if let Ok(outcome) = timeout(interval, &mut done).await {
                break outcome;
            }
            // If the broker has gone, the request that matters will say so.
            match self.ask(Method::GET, target).await {
                Ok(report) if on_terminal => overwrite(&progress(&report)),
                Ok(report) => output::note(progress(&report)),
                Err(_) => {}
            }
        };
        if on_terminal {
            overwrite("");
        }
        let report = outcome?;
        output::note(format_args!("compacted {}: {} to {}", target.topic, bytes(before), bytes(size(&report))));
        Ok(report)
    }
}

pub(super) async fn ask(admin: &AdminAddress, method: Method, topic: &str) -> anyhow::Result<CompactionReport> {
    let path = format!("/v1/topics/{}/compaction", encode(topic.as_bytes()));
    serde_json::from_slice(admin.ask(method, &path).await?.body()).context("cannot understand the answer")
}

fn size(report: &CompactionReport) -> u64 {
    report.partitions.iter().map(|it| it.clean_bytes + it.dirty_bytes + it.uncleanable_bytes).sum()
}

fn progress(report: &CompactionReport) -> String {
    let running = report.partitions.iter().filter_map(|status| status.running);
    let (done, total) = running.fold((0, 0), |(done, total), it| (done + it.bytes_done, total + it.bytes_total));
    let left = report.partitions.iter().filter(|it| it.running.is_some() || it.dirty_bytes > 0).count();
    let left = format!("{left} of {} left", output::count(report.partitions.len(), "partition"));
    match (100 * done).checked_div(total) {
        Some(percent) => format!("{left}; read {} of {} ({percent}%)", bytes(done), bytes(total)),
        None => format!("{left}; waiting for the cleaner"),
    }
}

fn row(status: CompactionStatus) -> [String; 7] {
    [
        status.partition.to_string(),
        bytes(status.clean_bytes),
        bytes(status.dirty_bytes),
        bytes(status.uncleanable_bytes),
        format!("{:.2}", status.dirty_ratio),
        output::time(status.last_cleaned_ms),
        status.reason,
    ]
}
