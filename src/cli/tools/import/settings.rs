//! Which of a topic's settings are carried over.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::InvalidConfig;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;

use super::check_answer;
use super::report::Report;
use crate::cli::tools::topic::TOPIC_RESOURCE;
use crate::cli::tools::wire::text;
use crate::client::{Cluster, Error, Result};
use crate::config::{Overrides, validate_topic};

/// In the protocol, the source of a value that the topic has for itself.
const FROM_TOPIC: i8 = 1;
/// These decide which records stay, so a topic is not copied without them.
const KEEPING: [&str; 5] =
    ["cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms"];
/// Clients rely on these. Like `KEEPING`, they are carried over even where the topic only inherits them.
const PROMISED: [&str; 5] =
    ["max.compaction.lag.ms", "max.message.bytes", "message.timestamp.type", "compression.type", "min.insync.replicas"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    in_force: Overrides,
    own: BTreeSet<String>,
}

impl Settings {
    /// From each setting's name, value and source.
    pub fn new(entries: impl IntoIterator<Item = (StrBytes, Option<StrBytes>, i8)>) -> Self {
        let mut settings = Self::default();
        for (name, value, source) in entries {
            settings.in_force.extend(value.map(|value| (name.to_string(), value.to_string())));
            settings.own.extend((source == FROM_TOPIC).then(|| name.to_string()));
        }
        settings
    }

    pub fn is_compacted(&self) -> bool {
        self.has_policy("compact")
    }

    /// `None` if records never expire.
    pub fn retention_ms(&self) -> Option<i64> {
        self.in_force.get("retention.ms")?.parse().ok().filter(|&ms| ms >= 0 && self.has_policy("delete"))
    }

    /// How long compaction keeps a tombstone. `None` without compaction.
    pub fn tombstone_ms(&self) -> Option<i64> {
        self.in_force.get("delete.retention.ms")?.parse().ok().filter(|&ms| ms >= 0 && self.is_compacted())
    }

    fn has_policy(&self, policy: &str) -> bool {
        self.in_force.get("cleanup.policy").is_some_and(|all| all.split(',').any(|item| item.trim() == policy))
    }

    /// What to set on a topic that has `target`, so that it behaves as this one.
    pub fn changes(&self, target: &Self, topic: &str, report: &mut Report) -> Result<Overrides> {
        let mut changes = Overrides::new();
        for (name, value) in &self.in_force {
            let (is_keeping, differs) = (KEEPING.contains(&name.as_str()), target.in_force.get(name) != Some(value));
            let is_needed = match self.own.contains(name) {
                true => differs || !target.own.contains(name),
                false => differs && (is_keeping || PROMISED.contains(&name.as_str())),
            };
            if differs && !is_needed && target.own.contains(name) {
                report.warn(format!("topic {topic:?} keeps its own {name} at the target; the source has {value}"));
            }
            let change = Overrides::from([(name.clone(), value.clone())]);
            match is_needed.then(|| validate_topic(&change)) {
                None => {}
                Some(Ok(())) => changes.extend(change),
                Some(Err(action)) if is_keeping => return Err(Error::Refused { action, error: InvalidConfig }),
                Some(Err(why)) => report.warn(format!("topic {topic:?} goes without {name}={value}: {why}")),
            }
        }
        Ok(changes)
    }
}

pub fn describe(cluster: &mut Cluster, topics: &[&str]) -> Result<BTreeMap<String, Result<Settings>>> {
    let resources = topics.iter().map(|name| {
        let resource = DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE);
        resource.with_resource_name(text(name)).with_configuration_keys(None)
    });
    let response = cluster.any()?.call(&DescribeConfigsRequest::default().with_resources(resources.collect()))?;
    let described = response.results.into_iter().map(|answer| {
        let name = answer.resource_name.to_string();
        let action = || format!("cannot read the settings of topic {name:?}");
        let checked = check_answer(answer.error_code, answer.error_message.as_deref(), action);
        let entries = answer.configs.into_iter().map(|it| (it.name, it.value, it.config_source));
        (name, checked.map(|()| Settings::new(entries)))
    });
    Ok(described.collect())
}

pub fn alter(cluster: &mut Cluster, topic: &str, changes: &Overrides) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let set = |(name, value): (&String, &String)| {
        AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(text(topic))
        .with_configs(changes.iter().map(set).collect());
    let response = cluster.any()?.call(&IncrementalAlterConfigsRequest::default().with_resources(vec![resource]))?;
    response.responses.iter().try_for_each(|answer| {
        check_answer(answer.error_code, answer.error_message.as_deref(), || format!("cannot alter topic {topic:?}"))
    })
}
