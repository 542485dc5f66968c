//! `corelane log`: the commands that read a stopped broker's files.

mod batch;
mod dump;
mod segment_file;
mod verify;

use std::path::Path;
use std::process::ExitCode;

use super::tools::{exit_status, output};
use crate::storage::OfflineDirectory;

/// Read or check a stopped broker's data directory. Nothing in it is changed
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane log verify /var/lib/corelane/data
  corelane log dump /var/lib/corelane/data orders")]
pub struct LogCommand {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Dump(dump::Dump),
    Verify(verify::Verify),
}

/// Nothing was looked at, so nothing can be said about damage.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotRead(String);

fn open(path: &Path) -> Result<OfflineDirectory, NotRead> {
    OfflineDirectory::open(path).map_err(|error| NotRead(error.to_string()))
}

impl LogCommand {
    pub fn run(self) -> ExitCode {
        let outcome = match self.action {
            Action::Dump(command) => command.run(),
            Action::Verify(command) => command.run(),
        };
        match outcome {
            Err(error) if error.is::<NotRead>() => {
                output::error(&error);
                ExitCode::from(2)
            }
            outcome => exit_status(outcome),
        }
    }
}
