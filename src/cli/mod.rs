//! The command line: parses, calls, prints.

mod admin;
mod preflight;
mod serve;
mod tools;

use std::io::Write;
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
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  corelane completions bash > /etc/bash_completion.d/corelane")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Serve(args) => args.run(),
        Command::Preflight(args) => args.run(),
        Command::Tool(command) => command.run(),
        Command::Admin(command) => command.run(),
        Command::Completions { shell } => {
            // The generator panics on a closed pipe, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "corelane", &mut script);
            match std::io::stdout().write_all(&script) {
                Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                    eprintln!("error: cannot write the script: {error}");
                    ExitCode::FAILURE
                }
                _ => ExitCode::SUCCESS,
            }
        }
    }
}
