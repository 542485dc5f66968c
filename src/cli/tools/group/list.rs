use kafka_protocol::messages::ListGroupsRequest;

use crate::cli::tools::output;
use crate::client::{Cluster, check};

/// List groups
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane group list --json | jq -r '.[].name'")]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
struct Row {
    name: String,
    state: String,
    protocol: String,
}

impl List {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let groups = cluster.retry(|cluster| {
            let mut groups = Vec::new();
            for node in cluster.node_ids()? {
                let response = cluster.node(node)?.call(&ListGroupsRequest::default())?;
                check(response.error_code, || format!("cannot list the groups of broker {node}"))?;
                groups.extend(response.groups);
            }
            Ok(groups)
        })?;
        let mut rows = Vec::from_iter(groups.into_iter().map(|group| Row {
            name: group.group_id.to_string(),
            state: group.group_state.to_string(),
            // A broker too old to say knows no other kind.
            protocol: if group.group_type.is_empty() { "classic".into() } else { group.group_type.to_lowercase() },
        }));
        rows.sort();
        // A group that is changing coordinators may be listed by both.
        rows.dedup_by(|a, b| a.name == b.name);
        if self.json {
            return Ok(output::json(&rows)?);
        }
        Ok(output::table(
            ["GROUP", "STATE", "PROTOCOL"],
            rows.into_iter().map(|row| [row.name, row.state, row.protocol]),
        )?)
    }
}
