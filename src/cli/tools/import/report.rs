//! What the user is told: progress, warnings, and whether clients can switch over.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde::Serialize;

use super::copy::{Copies, PartitionCopy};
use super::groups::Groups;
use crate::cli::tools::output::{self, count};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// Then they are forgotten, and may be repeated.
const REMEMBERED_WARNINGS: usize = 100_000;

#[derive(Default)]
pub struct Report {
    pub acls: usize,
    pub refused_acls: usize,
    warned: HashSet<String>,
    last_progress: Option<(Instant, String)>,
}

#[derive(Serialize)]
struct Summary<'a> {
    topics: Vec<Row<'a>>,
    groups: usize,
    acls: usize,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    partitions: usize,
    /// By this run.
    copied_bytes: u64,
    /// In offsets.
    behind: i64,
    open_transactions: bool,
    error: Option<&'a str>,
}

impl Report {
    /// Once, however often its cause is met.
    pub fn warn(&mut self, warning: String) {
        if self.warned.len() == REMEMBERED_WARNINGS {
            self.warned.clear();
        }
        if !self.warned.contains(&warning) {
            output::note(format_args!("warning: {warning}"));
            self.warned.insert(warning);
        }
    }

    pub fn progress(&mut self, copies: &Copies) {
        if self.last_progress.as_ref().is_some_and(|(at, _)| at.elapsed() < PROGRESS_INTERVAL) {
            return;
        }
        let bytes = output::bytes(copies.0.values().map(|topic| topic.copied_bytes).sum());
        let lagging: Vec<_> =
            copies.healthy().map(|(_, copy)| copy).filter(|it| !it.is_known || it.behind() > 0).collect();
        let line = match (behind(lagging.iter().copied()), lagging.len()) {
            (_, 0) => format!("copied {bytes}; caught up"),
            (offsets, partitions) => {
                format!("copied {bytes}; {offsets} offsets behind, in {}", count(partitions, "partition"))
            }
        };
        if self.last_progress.as_ref().is_none_or(|(_, last)| *last != line) {
            output::note(&line);
        }
        self.last_progress = Some((Instant::now(), line));
    }

    pub fn conclude(&mut self, copies: &Copies, groups: Groups, json: bool) -> anyhow::Result<()> {
        let mut open = 0;
        for (partition, copy) in copies.healthy() {
            if let Some(offset) = copy.stored.open_transaction {
                self.warn(format!("a transaction is open from offset {offset} of {partition}"));
                open += 1;
            }
        }
        let rows = copies.0.iter().map(|(name, topic)| Row {
            name,
            partitions: topic.partitions.len(),
            copied_bytes: topic.copied_bytes,
            behind: behind(topic.partitions.iter()),
            open_transactions: topic.partitions.iter().any(|copy| copy.stored.open_transaction.is_some()),
            error: topic.failure.as_deref(),
        });
        let summary = Summary { topics: rows.collect(), groups: groups.copied, acls: self.acls };
        let failed = summary.topics.iter().filter(|row| row.error.is_some()).count();
        let faults = [
            (failed, format!("{} could not be copied", count(failed, "topic"))),
            (groups.failed, format!("the offsets of {} could not be copied", count(groups.failed, "group"))),
            (self.refused_acls, format!("{} could not be copied", count(self.refused_acls, "ACL"))),
            (open, format!("transactions are open in {}, so run it again once they end", count(open, "partition"))),
        ];
        let faults = Vec::from_iter(faults.into_iter().filter(|(number, _)| *number > 0).map(|(_, fault)| fault));
        // A closed pipe must not hide the verdict.
        let printed = if json { output::json(&summary) } else { summary.print() };
        ensure!(faults.is_empty(), "not ready to switch over: {}", faults.join("; "));
        Ok(printed?)
    }
}

impl Summary<'_> {
    fn print(&self) -> std::io::Result<()> {
        let cells = |row: &Row| {
            let state = match row {
                Row { error: Some(_), .. } => "failed",
                Row { open_transactions: true, .. } => "open-transaction",
                _ => "copied",
            };
            let (partitions, bytes) = (row.partitions.to_string(), output::bytes(row.copied_bytes));
            [row.name.into(), partitions, bytes, row.behind.to_string(), state.into()]
        };
        output::table(["TOPIC", "PARTITIONS", "COPIED", "BEHIND", "STATE"], self.topics.iter().map(cells))?;
        output::blank_line()?;
        output::summary([("Groups", self.groups.to_string()), ("ACLs", self.acls.to_string())])
    }
}

fn behind<'a>(copies: impl Iterator<Item = &'a PartitionCopy>) -> i64 {
    copies.map(PartitionCopy::behind).fold(0, i64::saturating_add)
}
