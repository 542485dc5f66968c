//! The command line: parses, calls, prints.

mod admin;
mod log;
mod preflight;
mod reference;
mod serve;
mod tools;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Serve(serve::ServeArgs),
    Preflight(preflight::PreflightArgs),
    #[command(flatten)]
    Tool(tools::ToolCommand),
    #[command(flatten)]
    Admin(admin::AdminCommand),
    Log(log::LogCommand),
    #[command(flatten)]
    Reference(reference::ReferenceCommand),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Serve(args) => args.run(),
        Command::Preflight(args) => args.run(),
        Command::Tool(command) => command.run(),
        Command::Admin(command) => command.run(),
        Command::Log(command) => command.run(),
        Command::Reference(command) => command.run(Cli::command()),
    }
}
