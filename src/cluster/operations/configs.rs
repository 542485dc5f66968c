//! Changing the settings of topics, groups and running brokers.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, PolicyViolation};
use serde::{Deserialize, Serialize};

use super::{Draft, isr};
use crate::cluster::image::{size_of_group_overrides, size_of_overrides};
use crate::cluster::records::Record;
use crate::cluster::{OFFSETS_TOPIC, Refusal, TRANSACTIONS_TOPIC};
use crate::config::{self, AlterError, Alteration, Operation, Overrides, Scope, TopicConfig};
use crate::partition::LogId;

/// The longest string that every version of DescribeConfigs can carry.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;
/// Bounds the memory of an image, and the size of a snapshot.
const MAX_TOPIC_OVERRIDE_BYTES: usize = 64 << 20;
const MAX_GROUP_OVERRIDE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ConfigResource {
    Topic(String),
    /// Without an id, the defaults of all brokers.
    Broker(Option<i32>),
    Group(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ConfigChange {
    /// What is not named goes back to its default.
    Replace(Overrides),
    Edit(Vec<ConfigEdit>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfigEdit {
    pub name: String,
    pub operation: Operation,
    pub value: Option<String>,
}

impl ConfigChange {
    /// The overrides that result, checked.
    fn apply(self, scope: Scope<'_>, current: &Overrides) -> Result<Overrides, Refusal> {
        let overrides = match self {
            Self::Replace(overrides) => {
                scope.validate(&overrides).map_err(|problem| Refusal::new(InvalidConfig, problem))?;
                overrides
            }
            Self::Edit(edits) => {
                let alterations: Vec<_> = edits
                    .iter()
                    .map(|edit| Alteration {
                        name: &edit.name,
                        operation: edit.operation,
                        value: edit.value.as_deref(),
                    })
                    .collect();
                config::alter(scope, current, &alterations).map_err(|error| match error {
                    AlterError::InvalidRequest(problem) => Refusal::new(InvalidRequest, problem),
                    AlterError::InvalidConfig(problem) => Refusal::new(InvalidConfig, problem),
                })?
            }
        };
        if let Some((name, _)) = overrides.iter().find(|(_, value)| value.len() > MAX_VALUE_BYTES) {
            return Err(Refusal::new(InvalidConfig, format!("The value of {name} is over {MAX_VALUE_BYTES} bytes.")));
        }
        Ok(overrides)
    }
}

impl Draft<'_> {
    pub fn alter_configs(&mut self, changes: Vec<(ConfigResource, ConfigChange)>) -> Vec<Result<(), Refusal>> {
        let alter = |(resource, change)| match resource {
            ConfigResource::Topic(name) => self.alter_topic(&name, change),
            ConfigResource::Broker(broker) => self.alter_broker(broker, change),
            ConfigResource::Group(group) => self.alter_group(group, change),
        };
        changes.into_iter().map(alter).collect()
    }

    fn alter_topic(&mut self, name: &str, change: ConfigChange) -> Result<(), Refusal> {
        let topic = self.image.existing_topic(name)?;
        let overrides = self.topic_overrides_after(name, change, &topic.overrides)?;
        if overrides != topic.overrides {
            let (id, count) = (topic.id, topic.partitions.len() as i32);
            self.add(Record::TopicOverrides { id, overrides });
            // The new settings may allow an unclean election, or a reassignment to complete.
            let ids = (0..count).map(|partition| LogId { topic: id, partition });
            self.change_partitions(ids, |image, topic, _, partition| isr::fill_vacancy(image, topic, partition));
        }
        Ok(())
    }

    fn alter_broker(&mut self, broker: Option<i32>, change: ConfigChange) -> Result<(), Refusal> {
        if let Some(id) = broker.filter(|&id| self.image.broker(id).is_none()) {
            return Err(Refusal::new(InvalidRequest, format!("Broker {id} is not registered.")));
        }
        let current = self.image.broker_overrides(broker);
        let overrides = change.apply(Scope::Broker, current)?;
        if overrides != *current {
            self.add(Record::BrokerOverrides { broker, overrides });
        }
        Ok(())
    }

    fn alter_group(&mut self, group: String, change: ConfigChange) -> Result<(), Refusal> {
        let current = self.image.group_overrides(&group);
        let overrides = change.apply(Scope::Group(self.config), current)?;
        let others = self.image.group_override_bytes() - size_of_group_overrides(&group, current);
        if others + size_of_group_overrides(&group, &overrides) > MAX_GROUP_OVERRIDE_BYTES {
            let problem = format!("The settings of all groups would take over {MAX_GROUP_OVERRIDE_BYTES} bytes.");
            return Err(Refusal::new(PolicyViolation, problem));
        }
        if overrides != *current {
            self.add(Record::GroupOverrides { group, overrides });
        }
        Ok(())
    }

    pub(super) fn topic_overrides_after(
        &self,
        topic: &str,
        change: ConfigChange,
        current: &Overrides,
    ) -> Result<Overrides, Refusal> {
        let overrides = change.apply(Scope::Topic, current)?;
        if matches!(topic, OFFSETS_TOPIC | TRANSACTIONS_TOPIC) && !self.asks_for_compaction(&overrides) {
            let problem =
                format!("{topic} needs cleanup.policy=compact, or its coordinators would lose what they store.");
            return Err(Refusal::new(InvalidConfig, problem));
        }
        let total = self.image.override_bytes() - size_of_overrides(current) + size_of_overrides(&overrides);
        if total > MAX_TOPIC_OVERRIDE_BYTES {
            let problem = format!("The settings of all topics would take over {MAX_TOPIC_OVERRIDE_BYTES} bytes.");
            return Err(Refusal::new(PolicyViolation, problem));
        }
        Ok(overrides)
    }

    /// By the topic's own setting, since the brokers' default can change.
    fn asks_for_compaction(&self, overrides: &Overrides) -> bool {
        let none = Overrides::new();
        overrides.contains_key("cleanup.policy") && TopicConfig::resolve(self.config, &none, &none, overrides).compact
    }
}
