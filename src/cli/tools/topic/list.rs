use crate::cli::tools::output;
use crate::client::Cluster;

/// List topics
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane topic list --json | jq -r '.[].name'")]
pub struct List {
    /// Include internal topics, such as __consumer_offsets
    #[arg(short, long)]
    internal: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Row {
    name: String,
    partitions: usize,
    replication_factor: usize,
    internal: bool,
}

impl List {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let topics = cluster.metadata(None, false)?.topics.into_iter();
        let rows = topics.filter(|topic| self.internal || !topic.is_internal).map(|topic| Row {
            name: topic.name.unwrap_or_default().to_string(),
            partitions: topic.partitions.len(),
            replication_factor: topic.partitions.first().map_or(0, |partition| partition.replica_nodes.len()),
            internal: topic.is_internal,
        });
        let mut rows: Vec<Row> = rows.collect();
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        if self.json {
            return Ok(output::json(&rows)?);
        }
        let cells = |row: Row| [row.name, row.partitions.to_string(), row.replication_factor.to_string()];
        Ok(output::table(["TOPIC", "PARTITIONS", "REPLICAS"], rows.into_iter().map(cells))?)
    }
}
