use super::internal;
use crate::cli::admin::{Address, AdminAddress, address};
use crate::cli::tools::args::Brokers;
use crate::cli::tools::output;
use crate::client::Cluster;

/// List topics
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane topic list --json | jq -r '.[].name'
  corelane topic list --internal --admin 127.0.0.1:9644")]
pub struct List {
    /// List the topics of the coordinators and of Kafka Streams, with their kind, size and compaction
    #[arg(short, long)]
    internal: bool,
    /// A broker's admin.listener, which tells --internal how far compaction has got
    #[arg(long, env = "CORELANE_ADMIN", value_name = "HOST:PORT", value_parser = address)]
    admin: Option<Address>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
pub struct Row {
    pub name: String,
    pub partitions: usize,
    pub replication_factor: usize,
    pub internal: bool,
}

impl List {
    pub fn run(&self, cluster: &mut Cluster, brokers: &Brokers) -> anyhow::Result<()> {
        let topics = cluster.metadata(None, false)?.topics.into_iter();
        let rows = topics.filter(|topic| self.internal || !topic.is_internal).map(|topic| Row {
            name: topic.name.unwrap_or_default().to_string(),
            partitions: topic.partitions.len(),
            replication_factor: topic.partitions.first().map_or(0, |partition| partition.replica_nodes.len()),
            internal: topic.is_internal,
        });
        let mut rows: Vec<Row> = rows.collect();
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        if self.internal {
            let admin = self.admin.clone().map(|address| AdminAddress::new(address, brokers.command_config.clone()));
            return internal::list(cluster, rows, admin.as_ref(), self.json);
        }
        if self.json {
            return Ok(output::json(&rows)?);
        }
        let cells = |row: Row| [row.name, row.partitions.to_string(), row.replication_factor.to_string()];
        Ok(output::table(["TOPIC", "PARTITIONS", "REPLICAS"], rows.into_iter().map(cells))?)
    }
}
