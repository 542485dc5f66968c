//! What the user is told: progress, warnings, and whether clients can switch over.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde::Serialize;

use super::copy::{Copies, PartitionCopy};
use super::groups::Groups;
use crate::cli::tools::output::{self, count};
use crate::client::Error;
use crate::cluster::OFFSETS_TOPIC;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// Then they are forgotten, and may be repeated.
const REMEMBERED_WARNINGS: usize = 100_000;

#[derive(Default)]
pub struct Report {
    pub acls: usize,
    pub refused_acls: usize,
    warnings: BTreeSet<String>,
    troubles: BTreeSet<String>,
    last_progress: Option<(Instant, String)>,
}

#[derive(Serialize)]
struct Summary<'a> {
    topics: Vec<Row<'a>>,
    groups: usize,
    acls: usize,
    warnings: &'a BTreeSet<String>,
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
    /// The summary counts these, since a run that follows may have printed them days before.
    pub fn warn(&mut self, warning: String) {
        warn_once(&mut self.warnings, warning);
    }

    pub fn note_trouble(&mut self, error: &Error) {
        warn_once(&mut self.troubles, format!("{error}; trying again"));
    }

    pub fn progress(&mut self, copies: &Copies) {
        if self.last_progress.as_ref().is_some_and(|(at, _)| at.elapsed() < PROGRESS_INTERVAL) {
            return;
        }
        let bytes = output::bytes(copies.0.values().map(|topic| topic.copied_bytes).sum());
        let lagging: Vec<_> = copies.healthy().map(|(_, copy)| copy).filter(|it| !it.is_caught_up()).collect();
        let state = match (behind(lagging.iter().copied()), lagging.len()) {
            (_, 0) => "caught up".into(),
            (0, partitions) => format!("waiting to hear of {}", count(partitions, "partition")),
            (offsets, partitions) => format!("{offsets} offsets behind, in {}", count(partitions, "partition")),
        };
        let line = match copies.0.values().filter(|topic| topic.failure.is_some()).count() {
            0 => format!("copied {bytes}; {state}"),
            failed => format!("copied {bytes}; {state}, but for {} given up", count(failed, "topic")),
        };
        if self.last_progress.as_ref().is_none_or(|(_, last)| *last != line) {
            output::note(&line);
        }
        self.last_progress = Some((Instant::now(), line));
    }

    fn warn_of_differences(&mut self, copies: &Copies, groups: &Groups) {
        for (partition, copy) in copies.healthy() {
            let topic = &partition.topic;
            if let Some(offset) = copy.stored.open_transaction {
                self.warn(format!("a transaction is open from offset {offset} of {partition}"));
            }
            if copy.behind() > 0 {
                self.warn(format!("topic {topic:?} is still being written to at the source"));
            }
            if copy.stored.start > copy.source_start {
                self.warn(format!("the target has deleted records of topic {topic:?} that the source still has"));
            }
        }
        for group in &groups.in_transactions {
            self.warn(format!("group {group:?} has offsets in a transaction that is open at the source"));
        }
        for group in &groups.in_use {
            self.warn(format!("group {group:?} still has members at the source, which may commit later offsets"));
        }
    }

    pub fn conclude(&mut self, copies: &Copies, groups: Groups, json: bool) -> anyhow::Result<()> {
        self.warn_of_differences(copies, &groups);
        let open = copies.healthy().filter(|(_, copy)| copy.stored.open_transaction.is_some()).count();
        let pending = groups.in_transactions.len();
        let rows = copies.0.iter().map(|(name, topic)| Row {
            name,
            partitions: topic.partitions.len(),
            copied_bytes: topic.copied_bytes,
            behind: behind(topic.partitions.iter()),
            open_transactions: topic.partitions.iter().any(|copy| copy.stored.open_transaction.is_some()),
            error: topic.failure.as_deref(),
        });
        let summary =
            Summary { topics: rows.collect(), groups: groups.copied, acls: self.acls, warnings: &self.warnings };
        let failed = summary.topics.iter().filter(|row| row.error.is_some()).count();
        let faults = [
            (failed, format!("{} could not be copied", count(failed, "topic"))),
            (groups.failed, format!("the offsets of {} could not be copied", count(groups.failed, "group"))),
            (self.refused_acls, format!("{} could not be copied", count(self.refused_acls, "ACL"))),
            (open, format!("transactions are open in {}, so run it again once they end", count(open, "partition"))),
            (pending, format!("the offsets of {} wait for a transaction to end", count(pending, "group"))),
            (
                groups.is_partial.into(),
                format!("groups may be missing, as the source's {OFFSETS_TOPIC} lacked a leader"),
            ),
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
        let counts = [("Groups", self.groups), ("ACLs", self.acls), ("Warnings", self.warnings.len())];
        output::summary(counts.map(|(name, number)| (name, number.to_string())))
    }
}

fn warn_once(given: &mut BTreeSet<String>, warning: String) {
    if given.contains(&warning) {
        return;
    }
    if given.len() == REMEMBERED_WARNINGS {
        given.clear();
    }
    output::note(format_args!("warning: {warning}"));
    given.insert(warning);
}

fn behind<'a>(copies: impl Iterator<Item = &'a PartitionCopy>) -> i64 {
    copies.map(PartitionCopy::behind).fold(0, i64::saturating_add)
}
