use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{CreatePartitionsRequest, IncrementalAlterConfigsRequest};

use super::{TOPIC_RESOURCE, controller};
use crate::cli::tools::args::{Pair, pair};
use crate::cli::tools::output;
use crate::cli::tools::wire::{TIMEOUT_MS, check_message, only, text, topic_name};
use crate::client::Cluster;
use crate::config::Operation;

/// Change a topic's settings, or add partitions
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane topic alter user-profiles --set cleanup.policy=compact --set segment.ms=10000
  corelane topic alter orders --unset retention.ms
  corelane topic alter orders --partitions 12")]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Alter {
    topic: String,
    /// Give a setting a value; may be repeated
    #[arg(short = 'c', long, visible_alias = "config", group = "change", value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<Pair>,
    /// Return a setting to the broker's default; may be repeated
    #[arg(long, group = "change", value_name = "KEY")]
    unset: Vec<String>,
    /// Add to a setting that is a list
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = pair)]
    append: Vec<Pair>,
    /// Remove from a setting that is a list
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = pair)]
    subtract: Vec<Pair>,
    /// Grow to this many partitions. Keys then map to other partitions than before
    #[arg(short, long, group = "change", value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
}

impl Alter {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        cluster.topic(&self.topic)?;
        // The two changes are separate requests. Trying the second first keeps a refusal from leaving half of them made.
        if let Some(count) = self.partitions {
            self.grow(cluster, self.growth(count).with_validate_only(true))?;
        }
        let changes = self.changes();
        if !changes.is_empty() {
            let settings = output::count(changes.len(), "setting");
            self.change_settings(cluster, changes)?;
            output::confirm(&format!("Changed {settings} of topic {}.", self.topic));
        }
        if let Some(count) = self.partitions {
            self.grow(cluster, self.growth(count))?;
            output::confirm(&format!("Topic {} now has {count} partitions.", self.topic));
        }
        Ok(())
    }

    fn changes(&self) -> Vec<AlterableConfig> {
        let change = |operation: Operation, name: &str, value: Option<&str>| {
            AlterableConfig::default()
                .with_config_operation(operation as i8)
                .with_name(text(name))
                .with_value(value.map(text))
        };
        let mut changes: Vec<_> = self.unset.iter().map(|name| change(Operation::Delete, name, None)).collect();
        for (operation, pairs) in
            [(Operation::Set, &self.set), (Operation::Append, &self.append), (Operation::Subtract, &self.subtract)]
        {
            changes.extend(pairs.iter().map(|pair| change(operation, &pair.name, Some(&pair.value))));
        }
        changes
    }

    fn change_settings(&self, cluster: &mut Cluster, changes: Vec<AlterableConfig>) -> anyhow::Result<()> {
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(&self.topic))
            .with_configs(changes);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let answer = only(controller(cluster)?.call(&request)?.responses)?;
        check_message(answer.error_code, answer.error_message.as_ref(), || {
            format!("cannot alter topic {:?}", self.topic)
        })
    }

    fn growth(&self, count: i32) -> CreatePartitionsRequest {
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(&self.topic))
            .with_count(count)
            .with_assignments(None);
        CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
    }

    fn grow(&self, cluster: &mut Cluster, request: CreatePartitionsRequest) -> anyhow::Result<()> {
        let answer = only(controller(cluster)?.call(&request)?.results)?;
        let action = || format!("cannot add partitions to topic {:?}", self.topic);
        check_message(answer.error_code, answer.error_message.as_ref(), action)
    }
}
