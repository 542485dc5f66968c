use kafka_protocol::messages::ListGroupsRequest;
use kafka_protocol::messages::list_groups_response::ListedGroup;

use crate::cli::tools::output;
use crate::client::{self, Cluster, check};

/// List groups
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane group list --json | jq -r '.[].name'")]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Row {
    name: String,
    state: String,
    protocol: String,
}

impl List {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let rows = Vec::from_iter(list_all(cluster)?.into_iter().map(|group| Row {
            name: group.group_id.to_string(),
            state: group.group_state.to_string(),
            // A broker too old to say knows no other kind.
            protocol: if group.group_type.is_empty() { "classic".into() } else { group.group_type.to_lowercase() },
        }));
        if self.json {
            return Ok(output::json(&rows)?);
        }
        Ok(output::table(
            ["GROUP", "STATE", "PROTOCOL"],
            rows.into_iter().map(|row| [row.name, row.state, row.protocol]),
        )?)
    }
}

/// In order of name.
pub fn list_all(cluster: &mut Cluster) -> client::Result<Vec<ListedGroup>> {
    cluster.retry(|cluster| {
        let mut groups = Vec::new();
        for node in cluster.node_ids()? {
            let response = cluster.node(node)?.call(&ListGroupsRequest::default())?;
            check(response.error_code, || format!("cannot list the groups of broker {node}"))?;
            groups.extend(response.groups);
        }
        groups.sort_by(|a, b| a.group_id.cmp(&b.group_id));
        // A group that is changing coordinators may be listed by both.
        groups.dedup_by(|a, b| a.group_id == b.group_id);
        Ok(groups)
    })
}
