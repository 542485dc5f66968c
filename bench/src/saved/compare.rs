//! Two saved directories side by side: their figures, how their settings and hosts differ, and a plot.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::log::{self, Series};
use super::plot::{self, Pair};
use super::{Check, PREFLIGHT, Preflight, RESULTS, Results, SETTINGS, Settings, log_name, read, read_json};
use crate::engine::TIMER_LAG;
use crate::report::{self, Cells};

const QUANTILES: [(&str, f64); 6] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("p99.99", 0.9999), ("max", 1.0)];
/// These differ without changing the load.
const INCIDENTAL: [&str; 5] = ["--save", "--preflight", "--broker-pid", "--json", "--quiet"];

#[derive(clap::Args)]
pub struct Args {
    /// A directory that --save made
    a: PathBuf,
    /// The directory to compare with it
    b: PathBuf,
    /// Where the plot goes, as SVG
    #[arg(long, default_value = "comparison.svg", value_name = "FILE")]
    plot: PathBuf,
}

#[derive(Deserialize)]
struct Figures {
    per_second: f64,
    unsent: u64,
    generator_cores: f64,
    broker: Option<BrokerFigures>,
}

#[derive(Deserialize)]
struct BrokerFigures {
    cores: f64,
}

struct SavedRun {
    figures: Figures,
    latencies: BTreeMap<String, Series>,
}

struct Saved {
    settings: BTreeMap<String, String>,
    /// `None` if no preflight report was saved.
    host: Option<BTreeMap<String, String>>,
    runs: Vec<SavedRun>,
}

impl Saved {
    fn load(directory: &Path) -> Result<Self> {
        let Results { runs } = read_json::<Results<Figures>>(&directory.join(RESULTS))?;
        let with_log = |(index, figures)| {
            let file = directory.join(log_name(index));
            let latencies = log::decode(&read(&file)?).with_context(|| format!("cannot use {}", file.display()))?;
            Ok(SavedRun { figures, latencies })
        };
        let Settings { version, mode, mut options } = read_json(&directory.join(SETTINGS))?;
        options.retain(|name, _| !INCIDENTAL.contains(&name.as_str()));
        options.extend([("version".to_owned(), version), ("mode".to_owned(), mode)]);
        let file = directory.join(PREFLIGHT);
        let preflight = file.exists().then(|| read_json::<Preflight>(&file)).transpose()?;
        Ok(Self {
            settings: options,
            host: preflight.map(|preflight| findings(preflight.checks)),
            runs: runs.into_iter().enumerate().map(with_log).collect::<Result<_>>()?,
        })
    }
}

/// By id alone, so that data directories at different paths are compared with each other.
fn findings(checks: Vec<Check>) -> BTreeMap<String, String> {
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    for Check { id, status, found } in checks {
        by_id.entry(id).or_default().push(format!("{found} ({status})"));
    }
    by_id.into_iter().map(|(id, found)| (id, found.join("; "))).collect()
}

impl SavedRun {
    /// Each figure with its label and its number of decimals.
    fn lines(&self, tags: &BTreeSet<&String>) -> Vec<(String, Option<f64>, usize)> {
        let Figures { per_second, unsent, generator_cores, broker } = &self.figures;
        let mut lines = vec![("per second".to_owned(), Some(*per_second), 0)];
        for tag in tags {
            for (name, quantile) in QUANTILES.into_iter().filter(|(name, _)| *tag != TIMER_LAG || *name == "p99") {
                let micros = self.latencies.get(*tag).map(|it| it.total.value_at_quantile(quantile) as f64 / 1e3);
                lines.push((format!("{} {name} (µs)", printable(tag)), micros, 1));
            }
        }
        lines.extend([
            ("broker CPU (cores)".to_owned(), broker.as_ref().map(|broker| broker.cores), 2),
            ("generator CPU (cores)".to_owned(), Some(*generator_cores), 2),
            ("due and never sent".to_owned(), (*unsent > 0).then_some(*unsent as f64), 0),
        ]);
        lines
    }
}

fn columns(title: &str, a: &SavedRun, b: &SavedRun) -> [Cells; 3] {
    let tags = a.latencies.keys().chain(b.latencies.keys()).collect();
    let mut columns = ["A", "B", "B / A"].map(|head| vec![(title.to_owned(), head.to_owned())]);
    for ((label, a, decimals), (_, b, _)) in a.lines(&tags).into_iter().zip(b.lines(&tags)) {
        columns[0].push(report::cell(&label, a, decimals));
        columns[1].push(report::cell(&label, b, decimals));
        columns[2].push(report::cell(&label, a.zip(b).map(|(a, b)| b / a).filter(|ratio| ratio.is_finite()), 2));
    }
    columns
}

fn differences(what: &str, a: &BTreeMap<String, String>, b: &BTreeMap<String, String>) -> String {
    let names: BTreeSet<_> = a.keys().chain(b.keys()).filter(|name| a.get(*name) != b.get(*name)).collect();
    if names.is_empty() {
        return format!("\n{what} are the same.\n");
    }
    let line = |name: &String| {
        let [a, b] = [a, b].map(|side| side.get(name).map_or("none", String::as_str));
        printable(&format!("  {name}: {a} -> {b}")) + "\n"
    };
    format!("\n{what} that differ:\n{}", names.into_iter().map(line).collect::<String>())
}

/// Saved files may come from elsewhere, and must not drive the terminal or break the plot.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn run(args: &Args) -> Result<()> {
    let (a, b) = (Saved::load(&args.a)?, Saved::load(&args.b)?);
    let names = [("A", &args.a), ("B", &args.b)].map(|(side, path)| printable(&format!("{side}: {}", path.display())));
    let counts = (a.runs.len(), b.runs.len());
    ensure!(counts.0 == counts.1, "runs are compared in order, and A has {} where B has {}", counts.0, counts.1);

    report::print(&format!("{}\n{}\n", names[0], names[1]))?;
    let mut pairs = Vec::new();
    for (number, (a, b)) in (1..).zip(a.runs.iter().zip(&b.runs)) {
        report::print("\n")?;
        report::print_table(&columns(&format!("run {number}"), a, b))?;
        for (tag, first) in a.latencies.iter().filter(|(tag, _)| *tag != TIMER_LAG) {
            let title = format!("Run {number}, {}", printable(tag));
            pairs.extend(b.latencies.get(tag).map(|second| Pair { title, sides: [first, second] }));
        }
    }
    report::print(&differences("Settings", &a.settings, &b.settings))?;
    report::print(&match (&a.host, &b.host) {
        (Some(a), Some(b)) => differences("Preflight findings", a, b),
        _ => "\nThe hosts cannot be compared: a preflight report is missing.\n".to_owned(),
    })?;
    if pairs.is_empty() {
        eprintln!("corelane-bench: the runs have no latency in common, so there is no plot");
        return Ok(());
    }
    std::fs::write(&args.plot, plot::svg(&names, &pairs))
        .with_context(|| format!("cannot write {}", args.plot.display()))?;
    eprintln!("corelane-bench: the plot is in {}", args.plot.display());
    Ok(())
}
