//! `corelane topic`

mod alter;
mod create;
mod delete;
mod describe;
mod internal;
mod list;

use super::args::Brokers;
use crate::client::{self, Cluster, Connection};

/// The resource type of a topic in the requests about settings.
pub(super) const TOPIC_RESOURCE: i8 = 2;

/// Create, inspect, change and delete topics
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane topic create orders --partitions 6
  corelane topic describe orders
  corelane topic alter orders --set retention.ms=86400000")]
pub struct Topic {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    brokers: Brokers,
}

#[derive(clap::Subcommand)]
enum Action {
    Create(create::Create),
    List(list::List),
    Describe(describe::Describe),
    Alter(alter::Alter),
    Delete(delete::Delete),
}

impl Topic {
    pub fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.brokers.connect()?;
        match self.action {
            Action::Create(action) => action.run(cluster),
            Action::List(action) => action.run(cluster, &self.brokers),
            Action::Describe(action) => action.run(cluster),
            Action::Alter(action) => action.run(cluster),
            Action::Delete(action) => action.run(cluster),
        }
    }
}

/// The broker that takes changes. Under ZooKeeper, no other does.
fn controller(cluster: &mut Cluster) -> client::Result<&mut Connection> {
    match cluster.metadata(Some(&[]), false)?.controller_id.0 {
        ..0 => cluster.any(),
        node => cluster.node(node),
    }
}
