//! Commands that describe the command line itself, for shells and packages.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context as _;

#[derive(clap::Subcommand)]
pub enum ReferenceCommand {
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  corelane completions bash > /etc/bash_completion.d/corelane")]
    Completions { shell: clap_complete::Shell },
    /// Write a manual page for each command
    #[command(after_help = "Example:\n  corelane manual ~/.local/share/man/man1")]
    Manual {
        /// Where the pages go; it is created if need be
        directory: PathBuf,
    },
}

impl ReferenceCommand {
    pub fn run(self, cli: clap::Command) -> ExitCode {
        super::tools::exit_status(match self {
            Self::Completions { shell } => print_completions(cli, shell).context("cannot write the script"),
            Self::Manual { directory } => {
                write_manual(cli, &directory).with_context(|| format!("cannot write the pages to {directory:?}"))
            }
        })
    }
}

fn print_completions(mut cli: clap::Command, shell: clap_complete::Shell) -> io::Result<()> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "corelane", &mut script);
    io::stdout().write_all(&script)
}

fn write_manual(cli: clap::Command, directory: &Path) -> io::Result<()> {
    std::fs::create_dir_all(directory)?;
    clap_mangen::generate_to(cli, directory)
}
