//! The commands that use a broker's HTTP interface.

mod compaction;
mod get;
mod http;

use std::process::ExitCode;

use super::tools::exit_status;
use crate::admin::CompactionReport;
pub(super) use http::{Address, AdminAddress, address};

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
        exit_status(block_on(command))
    }
}

pub(super) fn compaction_status(admin: &AdminAddress, topic: &str) -> anyhow::Result<CompactionReport> {
    block_on(compaction::ask(admin, hyper::Method::GET, topic))
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
