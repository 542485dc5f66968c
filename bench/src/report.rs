//! Results as a table, with one column for each run, or as JSON.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use serde::Serialize;

use crate::args::{Rate, RunArgs};
use crate::engine::{Measurement, Percentiles};
use crate::saved::Folder;

pub const MIB: f64 = (1 << 20) as f64;
/// Above this share of its one core, the generator may be what limits a run.
const SATURATED_CORES: f64 = 0.9;

/// The figures of one run, each with its label.
pub type Cells = Vec<(String, String)>;

pub trait Run: Serialize {
    fn cells(&self) -> Cells;
    fn measured(&self) -> &Measurement;
}

/// Prints and saves the runs that succeeded, even when a later one fails.
pub fn print_runs<R: Run>(args: &RunArgs, runs: impl Iterator<Item = Result<R>>) -> Result<()> {
    let folder = args.save.as_deref().map(|path| Folder::create(path, args.preflight.as_deref())).transpose()?;
    let mut done = Vec::new();
    let outcome = runs.into_iter().try_for_each(|run| run.map(|run| done.push(run)));
    if args.json && !done.is_empty() {
        print_json(&std::collections::BTreeMap::from([("runs", &done)]))?;
    } else {
        print_table(&done.iter().map(Run::cells).collect::<Vec<_>>())?;
    }
    let saved = folder.filter(|_| !done.is_empty()).map_or(Ok(()), |folder| folder.save(&done));
    outcome.and(saved)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

pub fn print_table(runs: &[Cells]) -> Result<()> {
    print(&table(runs))
}

pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// All runs have the same labels. A line that is empty for every run is left out.
fn table(runs: &[Cells]) -> String {
    let Some(first) = runs.first() else { return String::new() };
    let label_width = first.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
    let width = runs.iter().flatten().map(|(_, value)| value.len()).max().unwrap_or(0) + 3;
    let mut text = String::new();
    for (line, (label, _)) in first.iter().enumerate() {
        let values = || runs.iter().map(|run| run[line].1.as_str());
        if values().any(|value| !value.is_empty()) {
            text += &format!("{label:label_width$}");
            text.extend(values().map(|value| format!("{:>width$}", if value.is_empty() { "-" } else { value })));
            text.push('\n');
        }
    }
    text
}

/// A figure with the given number of decimals, or nothing.
pub fn cell(label: &str, value: impl Into<Option<f64>>, decimals: usize) -> (String, String) {
    (label.to_owned(), value.into().map_or_else(String::new, |value| format!("{value:.decimals$}")))
}

pub fn rate_cell(rate: Rate) -> (String, String) {
    ("rate asked".to_owned(), rate.0.map_or_else(|| "max".to_owned(), |rate| rate.to_string()))
}

pub fn latency_cells(name: &str, latency: Option<Percentiles>) -> Cells {
    let line = |label, pick: fn(Percentiles) -> f64| cell(&format!("{name} {label} (µs)"), latency.map(pick), 1);
    vec![line("p50", |l| l.p50), line("p99", |l| l.p99), line("p99.9", |l| l.p999), line("max", |l| l.max)]
}

/// What the run cost the broker and the generator.
pub fn cost_cells(measured: &Measurement, rate: Rate, unit: &str) -> Cells {
    let broker = measured.broker.as_ref();
    vec![
        cell("broker CPU (cores)", broker.map(|broker| broker.cores), 2),
        cell(&format!("broker CPU per {unit} (µs)"), broker.and_then(|broker| broker.cpu_us_each), 2),
        cell("broker peak memory (MiB)", broker.map(|broker| broker.peak_memory_mib), 0),
        cell("generator CPU (cores)", measured.generator_cores, 2),
        cell("generator timer lag p99 (µs)", rate.0.and(measured.timer_lag_us).map(|lag| lag.p99), 1),
        cell("due and never sent", (measured.unsent > 0).then_some(measured.unsent as f64), 0),
        cell("measured (s)", measured.seconds, 1),
    ]
}

/// Says on stderr when a run's figures do not mean what they seem to.
pub fn warn_of_limits(measured: &Measurement, rate: Rate) {
    if rate.0.is_none() && measured.generator_cores > SATURATED_CORES {
        eprintln!("corelane-bench: the generator kept its core busy, so the broker may be faster than shown");
    }
    if let (Some(rate), 1..) = (rate.0, measured.unsent) {
        eprintln!("corelane-bench: {rate}/s was not sustained; {} were due and never sent", measured.unsent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_columns_and_empty_lines_are_left_out() {
        let run =
            |rate: f64, ack: Option<f64>| vec![cell("rate", rate, 0), cell("ack (µs)", ack, 1), cell("x", None, 0)];
        assert_eq!(
            table(&[run(10.0, None), run(2000.0, Some(1.5))]),
            "rate         10   2000\nack (µs)      -    1.5\n"
        );
    }
}
