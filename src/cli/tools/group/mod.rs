//! `corelane group`

mod delete;
mod describe;
mod list;
mod membership;
mod seek;

pub(super) use self::list::list_all;
use super::args::Brokers;

/// Inspect, move and delete consumer groups
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane group describe billing
  corelane group seek billing --to @-1h")]
pub struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    brokers: Brokers,
}

#[derive(clap::Subcommand)]
enum Action {
    List(list::List),
    Describe(describe::Describe),
    Seek(seek::Seek),
    Delete(delete::Delete),
}

impl Group {
    pub fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.brokers.connect()?;
        match self.action {
            Action::List(action) => action.run(cluster),
            Action::Describe(action) => action.run(cluster),
            Action::Seek(action) => action.run(cluster),
            Action::Delete(action) => action.run(cluster),
        }
    }
}

fn no_such_group(group: &str) -> anyhow::Error {
    anyhow::anyhow!("group {group:?} does not exist")
}
