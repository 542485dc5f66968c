use clap::builder::NonEmptyStringValueParser;

use super::coordinators;
use crate::cli::tools::output;
use crate::cli::tools::wire::Partition;
use crate::client::Cluster;

/// Show a transactional id's producer, and the partitions of its open transaction
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane transaction describe payments-1 --json | jq .state")]
pub struct Describe {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    transactional_id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Describe {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let found = coordinators::describe(cluster, &self.transactional_id)?;
        if self.json {
            return Ok(output::json(&found)?);
        }
        output::summary([
            ("Id", found.listed.transactional_id),
            ("State", found.listed.state),
            ("Coordinator", found.listed.coordinator.to_string()),
            ("Producer", found.listed.producer_id.to_string()),
            ("Epoch", found.producer_epoch.to_string()),
            ("Timeout", format!("{}ms", found.timeout_ms)),
            ("Started", output::time(found.started_at_ms)),
        ])?;
        output::blank_line()?;
        let cells = |partition: Partition| [partition.topic, partition.index.to_string()];
        Ok(output::table(["TOPIC", "PARTITION"], found.partitions.into_iter().map(cells))?)
    }
}
