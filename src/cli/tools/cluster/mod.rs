//! `corelane cluster`

mod drain;
mod moves;
mod plan;
mod quorum;
mod rebalance;
mod status;
mod survey;
mod unregister;

use super::args::Brokers;

/// Inspect a cluster, and move replicas between its brokers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane cluster status
  corelane cluster rebalance --dry-run
  corelane cluster drain 4")]
pub struct ClusterCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    brokers: Brokers,
}

#[derive(clap::Subcommand)]
enum Action {
    Status(status::Status),
    Rebalance(rebalance::Rebalance),
    Drain(drain::Drain),
    Unregister(unregister::Unregister),
}

impl ClusterCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.brokers.connect()?;
        match self.action {
            Action::Status(action) => action.run(cluster),
            Action::Rebalance(action) => action.run(cluster),
            Action::Drain(action) => action.run(cluster),
            Action::Unregister(action) => action.run(cluster),
        }
    }
}
