//! The commands that use a broker's HTTP interface.

mod compaction;
mod get;
mod http;

use std::process::ExitCode;

use super::tools::exit_status;

#[derive(clap::Subcommand)]
pub enum AdminCommand {
    Get(get::Get),
    Compaction(compaction::Compaction),
}

impl AdminCommand {
    pub fn run(self) -> ExitCode {
        let command = async {
            match self {
                Self::Get(command) => command.run().await,
                Self::Compaction(command) => command.run().await,
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        exit_status(runtime.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(command)))
    }
}
