//! Finds a setting's value among the places where it can be set.

use super::setting::Setting;
use super::{BrokerConfig, Overrides, table};

/// Where a value comes from, with the numbers that DescribeConfigs uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum ConfigSource {
    Topic = 1,
    DynamicBroker = 2,
    DynamicDefaultBroker = 3,
    StaticBroker = 4,
    Default = 5,
    Group = 8,
}

/// A value that a setting has in one place, under the name that it has there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigSynonym {
    pub name: &'static str,
    pub value: String,
    pub source: ConfigSource,
}

pub(super) struct Layers<'a> {
    pub config: &'a BrokerConfig,
    pub cluster_defaults: &'a Overrides,
    pub broker_overrides: &'a Overrides,
}

impl Layers<'_> {
    /// Every value of the broker settings `names`, strongest first.
    pub fn broker_values(&self, names: &[&str]) -> Vec<ConfigSynonym> {
        let settings = || names.iter().filter_map(|name| table::BROKER.get(name));
        let layers = [
            (self.broker_overrides, ConfigSource::DynamicBroker),
            (self.cluster_defaults, ConfigSource::DynamicDefaultBroker),
            (&self.config.given.0, ConfigSource::StaticBroker),
        ];
        let set = layers.into_iter().flat_map(|(layer, source)| settings().filter_map(move |s| find(s, layer, source)));
        let defaults = settings().filter_map(|setting| {
            Some(ConfigSynonym { name: setting.name, value: setting.default?.into(), source: ConfigSource::Default })
        });
        set.chain(defaults).collect()
    }

    /// Every value of a topic setting and of its broker forms, strongest first.
    pub fn topic_values(&self, setting: &Setting, topic: &Overrides) -> Vec<ConfigSynonym> {
        let names: Vec<&str> = setting.synonyms.iter().map(|synonym| synonym.name).collect();
        find(setting, topic, ConfigSource::Topic).into_iter().chain(self.broker_values(&names)).collect()
    }

    /// The value in force, in the topic setting's own unit.
    pub fn topic_value(&self, setting: &Setting, topic: &Overrides) -> (String, ConfigSource) {
        let Some(found) = self.topic_values(setting, topic).into_iter().next() else {
            return (setting.default.unwrap_or_default().into(), ConfigSource::Default);
        };
        let form = setting.synonyms.iter().find(|synonym| synonym.name == found.name && synonym.kind.is_some());
        match (form, found.value.parse::<i64>()) {
            // In the broker forms of retention, every negative number means -1.
            (Some(form), Ok(number)) => (number.saturating_mul(form.unit.scale()).max(-1).to_string(), found.source),
            _ => (found.value, found.source),
        }
    }
}

/// Values are validated before they are stored, but maybe by a version with other rules: those count as unset.
pub(super) fn find(setting: &Setting, layer: &Overrides, source: ConfigSource) -> Option<ConfigSynonym> {
    let value = setting.check(layer.get(setting.name)?).ok()?;
    Some(ConfigSynonym { name: setting.name, value, source })
}
