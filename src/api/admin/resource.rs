//! The things that have settings, as the config requests name them.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::InvalidRequest;

use crate::api::handler::Context;
use crate::cluster::{ConfigChange, ConfigResource, Image, Refusal, Topic};
use crate::config::{self, BrokerConfig, ConfigEntry, Operation};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

/// As in Kafka, a broker answers for itself and for the defaults of all, which have the empty name.
pub fn parse(config: &BrokerConfig, resource_type: i8, name: &str) -> Result<ConfigResource, Refusal> {
    let problem = match resource_type {
        TOPIC => return Ok(ConfigResource::Topic(name.into())),
        BROKER if name.is_empty() => return Ok(ConfigResource::Broker(None)),
        BROKER if name == config.node_id.to_string() => return Ok(ConfigResource::Broker(Some(config.node_id))),
        BROKER => format!("This is broker {}, not {name:?}.", config.node_id),
        GROUP if name.is_empty() => "A group's name cannot be empty.".into(),
        GROUP => return Ok(ConfigResource::Group(name.into())),
        _ => format!("Only topics, groups and brokers have settings here, not resources of type {resource_type}."),
    };
    Err(Refusal::new(InvalidRequest, problem))
}

/// A successful answer carries no message, so the log says which broker settings were stored to no effect.
pub async fn alter(
    cx: &Context,
    changes: Vec<(ConfigResource, ConfigChange)>,
    validate_only: bool,
) -> Vec<Result<(), Refusal>> {
    let of_brokers =
        changes.iter().enumerate().filter(|(_, (resource, _))| matches!(resource, ConfigResource::Broker(_)));
    let notes: Vec<_> = of_brokers.map(|(index, (_, change))| (index, notes_on(change))).collect();
    let results = cx.controller().alter_configs(changes, validate_only).await;
    let stored = notes.into_iter().filter(|(index, _)| !validate_only && results[*index].is_ok());
    for note in stored.flat_map(|(_, notes)| notes) {
        tracing::info!("{note}");
    }
    results
}

fn notes_on(change: &ConfigChange) -> Vec<String> {
    let names: BTreeSet<&String> = match change {
        ConfigChange::Replace(overrides) => overrides.keys().collect(),
        ConfigChange::Edit(edits) => {
            edits.iter().filter(|edit| edit.operation != Operation::Delete).map(|edit| &edit.name).collect()
        }
    };
    let note = |name: &String| Some(format!("ignoring the new {name}. {}", config::why_without_effect(name)?));
    names.into_iter().filter_map(note).collect()
}

pub fn topic_entries(config: &BrokerConfig, image: &Image, topic: &Topic) -> Vec<ConfigEntry> {
    let (for_all, for_this) = (image.broker_overrides(None), image.broker_overrides(Some(config.node_id)));
    config::describe_topic(config, for_all, for_this, &topic.overrides)
}
