//! The entries of a DescribeConfigs answer.

use super::layers::{ConfigSource, ConfigSynonym, Layers, find};
use super::setting::{Kind, Setting};
use super::{BrokerConfig, Overrides, table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    pub name: String,
    /// `None` if it is unset or sensitive.
    pub value: Option<String>,
    pub source: ConfigSource,
    pub config_type: ConfigType,
    pub read_only: bool,
    pub sensitive: bool,
    /// Strongest first, the one in force included.
    pub synonyms: Vec<ConfigSynonym>,
    pub documentation: String,
}

/// With the numbers that DescribeConfigs uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum ConfigType {
    Unknown = 0,
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

pub fn describe_topic(
    config: &BrokerConfig,
    cluster_defaults: &Overrides,
    broker_overrides: &Overrides,
    topic: &Overrides,
) -> Vec<ConfigEntry> {
    let layers = Layers { config, cluster_defaults, broker_overrides };
    let entries = table::TOPIC.iter().map(|setting| {
        let (value, source) = layers.topic_value(setting, topic);
        entry(setting, Some(value), source, layers.topic_values(setting, topic))
    });
    sorted(entries)
}

pub fn describe_group(config: &BrokerConfig, group: &Overrides) -> Vec<ConfigEntry> {
    let none = Overrides::new();
    let layers = Layers { config, cluster_defaults: &none, broker_overrides: &none };
    sorted(table::GROUP.iter().map(|setting| {
        let own = find(&setting.own, group, ConfigSource::Group);
        let values: Vec<_> = own.into_iter().chain(layers.broker_values(&[setting.default])).collect();
        let (value, source) = values.first().map(|found| (found.value.clone(), found.source)).unzip();
        entry(&setting.own, value, source.unwrap_or(ConfigSource::Default), values)
    }))
}

/// Every setting that has a row, and those without one that the user gave.
pub fn describe_broker(
    config: &BrokerConfig,
    cluster_defaults: &Overrides,
    broker_overrides: &Overrides,
) -> Vec<ConfigEntry> {
    let layers = Layers { config, cluster_defaults, broker_overrides };
    let with_rows = table::BROKER.values().map(|setting| {
        let forms = table::default_for(setting.name).map(|topic| topic.synonyms.iter().map(|form| form.name).collect());
        let synonyms = layers.broker_values(&forms.unwrap_or_else(|| vec![setting.name]));
        let own = synonyms.iter().find(|synonym| synonym.name == setting.name);
        let value = match setting.name {
            "node.id" | "broker.id" => Some(config.node_id.to_string()),
            _ => own.map(|own| own.value.clone()),
        };
        entry(setting, value, own.map_or(ConfigSource::Default, |own| own.source), synonyms)
    });
    let ignored = config.given.0.iter().filter_map(|(name, value)| {
        let sensitive = table::is_sensitive(name);
        Some(ConfigEntry {
            documentation: match table::ignored(name)? {
                _ if config.access.used.contains(name) => "A setting of one listener, or of TLS.".into(),
                group => group.meaning(),
            },
            name: name.clone(),
            value: (!sensitive).then(|| value.clone()),
            source: ConfigSource::StaticBroker,
            config_type: if sensitive { ConfigType::Password } else { ConfigType::Unknown },
            read_only: true,
            sensitive,
            synonyms: Vec::new(),
        })
    });
    sorted(with_rows.chain(ignored))
}

/// The answer for the broker resource with the empty name: only what was set for all brokers.
pub fn describe_cluster_defaults(cluster_defaults: &Overrides) -> Vec<ConfigEntry> {
    let entries = table::BROKER.values().filter_map(|setting| {
        let found = find(setting, cluster_defaults, ConfigSource::DynamicDefaultBroker)?;
        Some(entry(setting, Some(found.value.clone()), found.source, vec![found]))
    });
    entries.collect()
}

fn entry(setting: &Setting, value: Option<String>, source: ConfigSource, synonyms: Vec<ConfigSynonym>) -> ConfigEntry {
    ConfigEntry {
        name: setting.name.into(),
        value,
        source,
        config_type: match setting.kind {
            Kind::Bool => ConfigType::Boolean,
            Kind::Short(..) => ConfigType::Short,
            Kind::Int(..) | Kind::GzipLevel => ConfigType::Int,
            Kind::Long(..) => ConfigType::Long,
            Kind::Double(..) => ConfigType::Double,
            Kind::Text | Kind::OneOf(_) | Kind::Cpus => ConfigType::String,
            Kind::List | Kind::ListOf(_) | Kind::Replicas => ConfigType::List,
        },
        read_only: !setting.dynamic,
        sensitive: false,
        synonyms,
        documentation: setting.meaning.into(),
    }
}

fn sorted(entries: impl Iterator<Item = ConfigEntry>) -> Vec<ConfigEntry> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    entries
}
