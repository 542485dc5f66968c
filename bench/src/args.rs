//! The options that all modes with a broker share, and parsers for values with units.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use corelane::client::{self, Cluster, Connection, Options, Security};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::engine::Usage;

/// Long enough for any run, and short enough that sums of times in nanoseconds cannot overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Run")]
pub struct RunArgs {
    /// Brokers to start from, separated by commas
    #[arg(long, short, default_value = "127.0.0.1:9092", value_name = "HOST:PORT")]
    #[arg(aliases = ["bootstrap-server", "broker-list"])]
    pub brokers: String,
    /// A file with settings for TLS and SASL, as in Kafka's client.properties
    #[arg(long, env = "CORELANE_COMMAND_CONFIG", value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Records or commits per second in all, or "max"; a list gives one run each
    #[arg(long, default_value = "max", value_delimiter = ',', value_parser = rate)]
    pub rate: Vec<Rate>,
    /// Time under load before measuring starts
    #[arg(long, default_value = "2s", value_parser = duration)]
    pub warmup: Duration,
    /// Time to measure for
    #[arg(long, default_value = "10s", value_parser = positive_duration)]
    pub duration: Duration,
    /// Give up when the broker makes no progress for this long
    #[arg(long, default_value = "30s", value_parser = positive_duration)]
    pub timeout: Duration,
    /// Report the CPU time and peak memory of this local process; a list is summed
    #[arg(long, value_delimiter = ',', value_name = "PID")]
    pub broker_pid: Vec<u32>,
    /// Pin the generator to this CPU
    #[arg(long)]
    pub cpu: Option<usize>,
    /// At a fixed rate, stop sleeping this long before a send is due, since waking takes time
    #[arg(long, default_value = "100us", value_parser = duration)]
    pub spin: Duration,
    /// Keep HDR interval logs, the settings and the host's preflight report in this directory, for `compare`
    #[arg(long, value_name = "DIR")]
    pub save: Option<PathBuf>,
    /// Save this output of `corelane preflight --json` from the broker's host [default: inspect this host]
    #[arg(long, value_name = "FILE", requires = "save")]
    pub preflight: Option<PathBuf>,
    /// Print JSON in place of the table
    #[arg(long)]
    pub json: bool,
    /// Print no progress line
    #[arg(long, short)]
    pub quiet: bool,
}

impl RunArgs {
    /// Readies this process for a run and reaches the cluster.
    pub fn start(&self) -> Result<Cluster> {
        if let Some(cpu) = self.cpu {
            pin(cpu)?;
        }
        Usage::of(&self.broker_pid)?;
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).context("cannot raise the limit on open files")?;
        Ok(Cluster::connect(&self.brokers, self.client_options()?)?)
    }

    /// A connection of its own to one node.
    pub fn connect(&self, cluster: &mut Cluster, node: i32) -> client::Result<Connection> {
        Connection::connect(&cluster.node_address(node)?, cluster.options())
    }

    /// The timeout as requests carry it.
    pub fn timeout_ms(&self) -> i32 {
        i32::try_from(self.timeout.as_millis()).unwrap_or(i32::MAX)
    }

    fn client_options(&self) -> Result<Options> {
        Ok(Options {
            security: self.command_config.as_deref().map(Security::from_file).transpose()?.unwrap_or_default(),
            client_id: crate::engine::CLIENT_ID,
            connect_timeout: self.timeout,
            request_timeout: self.timeout,
            retry_timeout: self.timeout,
            ..Options::default()
        })
    }
}

/// Pins the calling thread.
pub fn pin(cpu: usize) -> Result<()> {
    let pinned = cpu < nix::sched::CpuSet::count() && core_affinity::set_for_current(core_affinity::CoreId { id: cpu });
    ensure!(pinned, "cannot run on CPU {cpu}: it does not exist, or this process may not use it");
    Ok(())
}

/// Units per second; `None` is as fast as the broker answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Rate(pub Option<u64>);

fn rate(text: &str) -> Result<Rate, String> {
    if text == "max" {
        return Ok(Rate(None));
    }
    match scaled(text, &[("", 1e0), ("k", 1e3), ("m", 1e6)]) {
        Some(rate) if (1.0..=1e9).contains(&rate) => Ok(Rate(Some(rate.round() as u64))),
        _ => Err("expected \"max\", or a rate from 1 to 1000m such as 500, 20k or 1.5m".to_owned()),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    scaled(text, &[("", 1.0), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)])
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| "expected a time of at most a year, such as 250us, 5ms, 10s or 2m".to_owned())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| "must be above zero".to_owned())
}

pub fn size(text: &str) -> Result<u64, String> {
    let units = [("", 1.0), ("k", 1024.0), ("m", 1024f64.powi(2)), ("g", 1024f64.powi(3)), ("t", 1024f64.powi(4))];
    scaled(text.to_lowercase().trim_end_matches("ib"), &units)
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "expected a size such as 100, 16K, 1M or 2GiB".to_owned())
}

fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (_, factor) = units.iter().find(|(name, _)| unit.eq_ignore_ascii_case(name))?;
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_take_units() {
        assert_eq!(rate("1.5m"), Ok(Rate(Some(1_500_000))));
        assert_eq!(rate("max"), Ok(Rate(None)));
        assert_eq!(duration("250us"), Ok(Duration::from_micros(250)));
        assert_eq!(duration("2"), Ok(Duration::from_secs(2)));
        assert_eq!(size("16K"), Ok(16384));
        assert_eq!(size("2GiB"), Ok(2 << 30));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "-1", "k", "1x", "1.2.3", "inf", "é"] {
            assert!(rate(text).is_err() && duration(text).is_err() && size(text).is_err(), "{text}");
        }
        assert!(rate("0").is_err());
        assert!(positive_duration("0s").is_err());
        assert!(duration("99999999999999999999h").is_err());
    }
}
