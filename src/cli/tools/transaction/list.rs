use super::coordinators::{self, Listed};
use super::hanging::{self, Open};
use crate::cli::tools::{output, wire};
use crate::client::Cluster;

/// List transactional ids, or transactions that hang
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane transaction list --open --json | jq -r '.[].transactional_id'
  corelane transaction list --hanging --topic orders")]
pub struct List {
    /// Only the ids whose transaction has not ended
    #[arg(long, conflicts_with = "hanging")]
    open: bool,
    /// List the transactions that are open in a partition, and that no coordinator is going to end
    #[arg(long)]
    hanging: bool,
    /// Look for hanging transactions only in this topic; may be repeated
    #[arg(short, long, requires = "hanging")]
    topic: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        if self.hanging {
            return self.list_hanging(cluster);
        }
        let rows = cluster.retry(|cluster| {
            let nodes = cluster.node_ids()?;
            coordinators::list(cluster, &nodes, self.open)
        })?;
        if self.json {
            return Ok(output::json(&rows)?);
        }
        let cells =
            |row: Listed| [row.transactional_id, row.state, row.producer_id.to_string(), row.coordinator.to_string()];
        Ok(output::table(["TRANSACTIONAL-ID", "STATE", "PRODUCER", "COORDINATOR"], rows.into_iter().map(cells))?)
    }

    fn list_hanging(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let mut topics = self.topic.clone();
        if topics.is_empty() {
            let all = cluster.metadata(None, false)?.topics;
            topics.extend(all.into_iter().filter_map(|topic| Some(topic.name?.to_string())));
        }
        let partitions = wire::partitions(cluster, &topics, &[])?;
        let rows = hanging::find(cluster, &partitions)?;
        if self.json {
            return Ok(output::json(&rows)?);
        }
        let cells = |row: Open| {
            [
                row.partition.topic,
                row.partition.index.to_string(),
                row.start_offset.to_string(),
                row.producer_id.to_string(),
                row.producer_epoch.to_string(),
                output::time(Some(row.last_write_ms)),
            ]
        };
        let headings = ["TOPIC", "PARTITION", "START-OFFSET", "PRODUCER", "EPOCH", "LAST-WRITE"];
        Ok(output::table(headings, rows.into_iter().map(cells))?)
    }
}
