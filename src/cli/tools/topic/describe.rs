use std::io;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{BrokerId, DescribeConfigsRequest};
use serde::Serialize;

use super::TOPIC_RESOURCE;
use crate::cli::tools::offsets::{self, Isolation};
use crate::cli::tools::output::{self, optional};
use crate::cli::tools::wire::{Partition, check_message, only, text};
use crate::client::Cluster;

/// Show a topic's partitions, offsets and settings
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane topic describe orders --all")]
pub struct Describe {
    topic: String,
    /// Show the settings that have their default value too
    #[arg(short, long)]
    all: bool,
    /// Print JSON, with every setting
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Description {
    name: String,
    /// As Kafka's tools write it.
    id: String,
    internal: bool,
    partitions: Vec<PartitionRow>,
    settings: Vec<SettingRow>,
}

#[derive(Serialize)]
struct PartitionRow {
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync: Vec<i32>,
    start_offset: Option<i64>,
    end_offset: Option<i64>,
}

#[derive(Serialize)]
struct SettingRow {
    name: String,
    value: Option<String>,
    source: &'static str,
}

impl Describe {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let description = describe(cluster, &self.topic)?;
        Ok(if self.json { output::json(&description) } else { self.print(description) }?)
    }

    fn print(&self, topic: Description) -> io::Result<()> {
        output::summary([("Topic", topic.name), ("Id", topic.id), ("Partitions", topic.partitions.len().to_string())])?;
        output::blank_line()?;
        let cells = |row: &PartitionRow| {
            let (replicas, in_sync) = (output::list(&row.replicas), output::list(&row.in_sync));
            let (start, end) = (optional(row.start_offset), optional(row.end_offset));
            [row.partition.to_string(), optional(row.leader), replicas, in_sync, start, end]
        };
        output::table(
            ["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"],
            topic.partitions.iter().map(cells),
        )?;
        output::blank_line()?;
        // The policy and the retention say what becomes of the records, so they are worth seeing even as defaults.
        let shown = |row: &SettingRow| {
            self.all || row.source != "default" || ["cleanup.policy", "retention.ms"].contains(&row.name.as_str())
        };
        let rows =
            topic.settings.into_iter().filter(shown).map(|row| [row.name, optional(row.value), row.source.into()]);
        output::table(["SETTING", "VALUE", "SOURCE"], rows)
    }
}

fn describe(cluster: &mut Cluster, name: &str) -> anyhow::Result<Description> {
    let id = cluster.topic(name)?.id;
    let mut topic = only(cluster.metadata(Some(&[name]), false)?.topics)?;
    topic.partitions.sort_by_key(|partition| partition.partition_index);
    let online = topic.partitions.iter().filter(|partition| partition.leader_id.0 >= 0);
    let online: Vec<_> = online.map(|partition| Partition::new(name, partition.partition_index)).collect();
    let starts = offsets::starts(cluster, &online)?;
    let ends = offsets::ends(cluster, &online, Isolation::Uncommitted)?;
    let ids = |nodes: &[BrokerId]| nodes.iter().map(|node| node.0).collect();
    let partitions = topic.partitions.iter().map(|found| {
        let partition = Partition::new(name, found.partition_index);
        PartitionRow {
            partition: partition.index,
            leader: Some(found.leader_id.0).filter(|&node| node >= 0),
            replicas: ids(&found.replica_nodes),
            in_sync: ids(&found.isr_nodes),
            start_offset: starts.get(&partition).copied(),
            end_offset: ends.get(&partition).copied(),
        }
    });
    Ok(Description {
        name: name.into(),
        id: BASE64_URL_SAFE_NO_PAD.encode(id),
        internal: topic.is_internal,
        partitions: partitions.collect(),
        settings: settings(cluster, name)?,
    })
}

pub(super) fn setting(cluster: &mut Cluster, topic: &str, name: &str) -> anyhow::Result<Option<String>> {
    Ok(settings(cluster, topic)?.into_iter().find(|row| row.name == name).and_then(|row| row.value))
}

fn settings(cluster: &mut Cluster, name: &str) -> anyhow::Result<Vec<SettingRow>> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(text(name))
        .with_configuration_keys(None);
    let answer = only(cluster.any()?.call(&DescribeConfigsRequest::default().with_resources(vec![resource]))?.results)?;
    check_message(answer.error_code, answer.error_message.as_ref(), || {
        format!("cannot read the settings of topic {name:?}")
    })?;
    let rows = answer.configs.into_iter().map(|setting| SettingRow {
        name: setting.name.to_string(),
        value: setting.value.map(|value| value.to_string()),
        source: match setting.config_source {
            1 => "topic",
            2 => "broker",
            3 => "cluster",
            4 => "file",
            5 => "default",
            _ => "unknown",
        },
    });
    let mut rows: Vec<SettingRow> = rows.collect();
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(rows)
}
