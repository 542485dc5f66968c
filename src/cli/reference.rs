//! Commands that describe the command line itself, for shells and packages.

use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum ReferenceCommand {
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  corelane completions bash > /etc/bash_completion.d/corelane")]
    Completions { shell: clap_complete::Shell },
}

impl ReferenceCommand {
    pub fn run(self, mut cli: clap::Command) -> ExitCode {
        let Self::Completions { shell } = self;
        // The generator panics on a closed pipe, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli, "corelane", &mut script);
        match std::io::stdout().write_all(&script) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                eprintln!("error: cannot write the script: {error}");
                ExitCode::FAILURE
            }
            _ => ExitCode::SUCCESS,
        }
    }
}
