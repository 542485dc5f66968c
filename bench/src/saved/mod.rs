//! Runs kept in a directory for a latency study, and the comparison of two such directories.

pub mod compare;
mod log;
mod plot;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::report::Run;

const SETTINGS: &str = "settings.json";
const PREFLIGHT: &str = "preflight.json";
const RESULTS: &str = "results.json";

#[derive(Serialize, Deserialize)]
struct Settings {
    version: String,
    mode: String,
    /// Every option that has a value, defaults included.
    options: BTreeMap<String, String>,
}

/// As much of `corelane preflight --json` as a comparison needs.
#[derive(Deserialize)]
struct Preflight {
    checks: Vec<Check>,
}

#[derive(Deserialize)]
struct Check {
    id: String,
    status: String,
    found: String,
}

#[derive(Serialize, Deserialize)]
struct Results<R> {
    runs: Vec<R>,
}

pub struct Folder<'a>(&'a Path);

impl<'a> Folder<'a> {
    /// Saves what is known before the run, so that a bad directory costs no measurement.
    pub fn create(path: &'a Path, preflight: Option<&Path>) -> Result<Self> {
        let given = preflight.map(|file| read_json::<Preflight>(file).and_then(|_| read(file))).transpose()?;
        fs::create_dir_all(path).with_context(|| format!("cannot make the directory {}", path.display()))?;
        ensure!(!path.join(RESULTS).exists(), "{} already holds a saved run", path.display());
        let folder = Self(path);
        folder.write(SETTINGS, &serde_json::to_vec_pretty(&settings())?)?;
        match given.map_or_else(|| inspect_this_host(path), Ok) {
            Ok(report) => folder.write(PREFLIGHT, &report)?,
            Err(error) => eprintln!("corelane-bench: no preflight report is saved: {error:#}; --preflight takes one"),
        }
        Ok(folder)
    }

    pub fn save(&self, runs: &[impl Run]) -> Result<()> {
        for (index, run) in runs.iter().enumerate() {
            self.write(&log_name(index), &log::encode(run.measured())?)?;
        }
        self.write(RESULTS, &serde_json::to_vec_pretty(&Results { runs: runs.iter().collect() })?)
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let file = self.0.join(name);
        fs::write(&file, contents).with_context(|| format!("cannot write {}", file.display()))
    }
}

fn log_name(index: usize) -> String {
    format!("run-{}.hlog", index + 1)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T> {
    serde_json::from_slice(&read(file)?).with_context(|| format!("cannot use {}", file.display()))
}

/// From the command line itself, so that no option can be forgotten here.
fn settings() -> Settings {
    let cli = crate::Cli::command();
    let all = cli.clone().get_matches();
    let (mode, matches) = all.subcommand().unwrap_or(("load", &all));
    let value = |argument: &clap::Arg| {
        let values: Vec<_> = matches.get_raw(argument.get_id().as_str())?.map(|raw| raw.to_string_lossy()).collect();
        Some((format!("--{}", argument.get_long()?), values.join(",")))
    };
    let options = cli.find_subcommand(mode).unwrap_or(&cli).get_arguments().filter_map(value).collect();
    Settings { version: env!("CARGO_PKG_VERSION").to_owned(), mode: mode.to_owned(), options }
}

/// By the `corelane` beside this program, or else on the path. `directory` stands in for the data directory.
fn inspect_this_host(directory: &Path) -> Result<Vec<u8>> {
    let beside = std::env::current_exe()?.with_file_name("corelane");
    let program = if beside.is_file() { beside } else { PathBuf::from("corelane") };
    let mut command = Command::new(program);
    command.args(["preflight", "--json", "--set", "log.dirs=."]).current_dir(directory);
    // Its exit status says whether the host is fit, which is no concern here.
    let output = command.output().context("cannot run `corelane preflight`")?;
    let complaint = || format!("`corelane preflight` said {:?}", String::from_utf8_lossy(&output.stderr).trim());
    serde_json::from_slice::<Preflight>(&output.stdout).with_context(complaint)?;
    Ok(output.stdout)
}
