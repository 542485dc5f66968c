//! `corelane transaction`

mod abort;
mod coordinators;
mod describe;
mod hanging;
mod list;

use super::args::Brokers;

/// Inspect and abort transactions
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane transaction list --open
  corelane transaction describe payments-1
  corelane transaction abort payments-1")]
pub struct Transaction {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    brokers: Brokers,
}

#[derive(clap::Subcommand)]
enum Action {
    List(list::List),
    Describe(describe::Describe),
    Abort(abort::Abort),
}

impl Transaction {
    pub fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.brokers.connect()?;
        match self.action {
            Action::List(action) => action.run(cluster),
            Action::Describe(action) => action.run(cluster),
            Action::Abort(action) => action.run(cluster),
        }
    }
}
