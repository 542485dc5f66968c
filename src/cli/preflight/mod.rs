//! `corelane preflight`, and the same checks when the broker starts.

mod probe;
mod startup;
mod workload;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use corelane_tuning::{DirtyPages, Engine, Finding, Host, Report, inspect};
use serde::Serialize;

use self::probe::Probe;
pub use self::startup::at_startup;
use self::workload::Load;
use crate::config;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Check whether this host is fit to run the broker, and say what to change
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  corelane preflight --config server.properties --probe
  corelane preflight --emit-sysctl | sudo tee -a /etc/sysctl.d/90-corelane.conf
  corelane preflight --for kafka --config /etc/kafka/server.properties --partitions 4000")]
pub struct PreflightArgs {
    /// The broker's server.properties
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one setting; may be repeated
    #[arg(long = "set", alias = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Read proc, sys and etc under DIR, and nothing from this host
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Exit with status 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Print a sysctl.d file with what needs changing, in place of the report
    #[arg(long, conflicts_with_all = ["json", "probe"])]
    emit_sysctl: bool,
    /// Also measure the disk of each data directory, for a few seconds
    #[arg(long, conflicts_with = "root")]
    probe: bool,
    /// Follow dirty and writeback pages against their thresholds, until interrupted
    #[arg(long, conflicts_with_all = ["emit_sysctl", "probe", "strict"])]
    watch: bool,
    /// The broker that the host is to run
    #[arg(long = "for", value_name = "BROKER", value_enum, default_value_t = Broker::Corelane)]
    broker: Broker,
    #[command(flatten)]
    load: Load,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Broker {
    Corelane,
    Kafka,
}

#[derive(Serialize)]
struct Json<'a> {
    checks: &'a [Finding],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    probes: &'a [Probe],
}

enum Error {
    Usage(String),
    Failed(String),
    /// Whoever read the output has gone, as `head` does.
    Unread,
}

impl PreflightArgs {
    pub fn run(self) -> ExitCode {
        let (status, message) = match self.execute() {
            Ok(true) | Err(Error::Unread) => return ExitCode::SUCCESS,
            Ok(false) => return ExitCode::FAILURE,
            Err(Error::Failed(message)) => (1, message),
            Err(Error::Usage(message)) => (2, message),
        };
        note(format_args!("error: {message}"));
        ExitCode::from(status)
    }

    /// Returns whether the host is fit.
    fn execute(&self) -> Result<bool, Error> {
        let host = match &self.root {
            Some(root) => Host::snapshot(root).map_err(|error| Error::Usage(format!("--root {error}")))?,
            None => Host::live(),
        };
        if self.watch {
            return self.watch(&host);
        }
        let loaded = config::refuse_secret_arguments(&self.overrides)
            .and_then(|()| config::load_for_inspection(self.config.as_deref(), &self.overrides))
            .map_err(|error| Error::Usage(error.to_string()))?;
        let config = &loaded.config;
        // What Corelane makes of a setting says nothing about what Kafka does.
        let notices = loaded.notices.iter().filter(|notice| notice.is_warning() && self.broker == Broker::Corelane);
        for warning in notices.map(ToString::to_string).chain(workload::unknown_ignores(config)) {
            note(format_args!("warning: {warning}"));
        }

        let mut workload = workload::describe(config, &self.load, self.root.is_none());
        if self.broker == Broker::Kafka {
            workload.engine = Engine::PageCache;
            if config.log_dirs == [PathBuf::from("./data")] {
                note("warning: judging the disk under ./data; name Kafka's own with --config or --set log.dirs=DIRS");
            }
        }
        let report = inspect(&host, &workload);
        let probes = if self.probe { probe::measure(&config.log_dirs) } else { Vec::new() };
        match print(&self.render(&report, &probes)) {
            Ok(()) | Err(Error::Unread) => {}
            Err(error) => return Err(error),
        }
        if self.emit_sysctl {
            // The file alone would not explain the exit status.
            for finding in report.checks.iter().filter(|finding| finding.status.is_unfit(self.strict)) {
                note(format_args!("{}: {finding}", finding.status));
            }
        }
        Ok(report.is_fit(self.strict) && probes.iter().all(Probe::succeeded))
    }

    fn render(&self, report: &Report, probes: &[Probe]) -> String {
        if self.emit_sysctl {
            return report.sysctl_file();
        }
        if self.json {
            let json = Json { checks: &report.checks, probes };
            return serde_json::to_string_pretty(&json).expect("a report holds only strings and numbers") + "\n";
        }
        let colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        probes.iter().fold(report.text(colour), |text, probe| {
            // Kafka acknowledges without a sync, so these figures do not predict its latency.
            let forecast = if self.broker == Broker::Corelane { probe.forecast() } else { String::new() };
            format!("{text}\n{probe}{forecast}")
        })
    }

    fn watch(&self, host: &Host) -> Result<bool, Error> {
        let mut heading = format!("{}\n", DirtyPages::HEADING);
        loop {
            let pages = DirtyPages::read(host).map_err(|error| Error::Failed(error.to_string()))?;
            let line = match self.json {
                true => serde_json::to_string(&pages).expect("a sample holds only numbers"),
                false => std::mem::take(&mut heading) + &pages.row(),
            };
            print(&(line + "\n"))?;
            std::thread::sleep(WATCH_INTERVAL);
        }
    }
}

/// Unlike `eprintln!`, it survives a closed pipe, and so leaves the exit status to the checks.
fn note(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn print(text: &str) -> Result<(), Error> {
    io::stdout().write_all(text.as_bytes()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::Unread,
        _ => Error::Failed(format!("cannot write the output: {error}")),
    })
}
