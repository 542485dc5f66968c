//! A load generator for any Kafka broker.

mod args;
mod commits;
mod engine;
mod load;
mod loopback;
mod report;
mod saved;
mod topic;
mod transactions;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  corelane-bench                                   produce and consume at full speed
  corelane-bench --rate 10k,100k --acks 1,all      latency at four settings
  corelane-bench --batch-records 256 --consumers 0 --broker-pid 1234 --json
  corelane-bench commits --groups 1000
  corelane-bench transactions --producers 32
  corelane-bench --rate 10k --save before          and later: corelane-bench compare before after

Exit status: 0 success, 1 the run failed or what came back was not what was sent, 2 bad usage.";

/// Produces to and consumes from any Kafka broker, measures it, and checks every record that comes back
#[derive(Parser)]
#[command(name = "corelane-bench", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    mode: Option<Mode>,
    #[command(flatten)]
    load: load::Args,
    #[command(flatten)]
    run: args::RunArgs,
}

#[derive(Subcommand)]
enum Mode {
    /// Commit offsets for many consumer groups
    Commits(commits::Args),
    /// Commit small transactions from many producers
    Transactions(transactions::Args),
    /// Read what a topic already holds, at full speed
    Drain(load::drain::Args),
    /// Measure bare TCP over loopback, which no local broker can beat
    Loopback(loopback::Args),
    /// Compare two runs that --save kept, in a table and a plot
    Compare(saved::compare::Args),
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("corelane-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    match cli.mode {
        Some(Mode::Commits(args)) => commits::run(&args),
        Some(Mode::Transactions(args)) => transactions::run(&args),
        Some(Mode::Drain(args)) => load::drain::run(&args),
        Some(Mode::Loopback(args)) => loopback::run(&args),
        Some(Mode::Compare(args)) => saved::compare::run(&args),
        None => {
            if let Err(conflict) = cli.load.validate() {
                Cli::command().error(clap::error::ErrorKind::ValueValidation, conflict).exit();
            }
            load::run(&cli.load, &cli.run)
        }
    }
}
