//! The things that have settings, as the config requests name them.

use kafka_protocol::ResponseError::InvalidRequest;

use crate::cluster::{ConfigResource, Image, Refusal, Topic};
use crate::config::{self, BrokerConfig, ConfigEntry};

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

pub fn topic_entries(config: &BrokerConfig, image: &Image, topic: &Topic) -> Vec<ConfigEntry> {
    let (for_all, for_this) = (image.broker_overrides(None), image.broker_overrides(Some(config.node_id)));
    config::describe_topic(config, for_all, for_this, &topic.overrides)
}
