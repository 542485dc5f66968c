//! From records to an image, and back.

use std::sync::Arc;

use uuid::Uuid;

use super::image::{Broker, Image, Topic, id_text};
use super::records::Record;
use crate::config::{BrokerConfig, Overrides, TopicConfig};

impl Image {
    /// `None` if the record is about a topic that the image lacks. `config` is this node's.
    pub(super) fn replay(&mut self, record: Record, config: &BrokerConfig) -> Option<()> {
        match record {
            Record::ClusterId(id) => self.cluster_id = Some((id, id_text(id).into())),
            Record::Broker(broker) => drop(self.brokers.insert(broker.id, Arc::new(broker))),
            Record::NewLeaderEpochs { leader } => self.raise_epochs(leader),
            Record::Topic { id, name, partitions, overrides } => {
                let config = self.resolve(config, &overrides);
                self.put_topic(Topic { id, name: name.into(), partitions, overrides, config });
            }
            Record::RemoveTopic { id } => drop(self.remove_topic(id)?),
            Record::AddPartitions { id, partitions } => self.edit(id, |topic| topic.partitions.extend(partitions))?,
            Record::TopicOverrides { id, overrides } => {
                let config = self.resolve(config, &overrides);
                self.edit(id, |topic| (topic.overrides, topic.config) = (overrides, config))?;
            }
            Record::BrokerOverrides { broker, overrides } => {
                self.broker_overrides.insert(broker, Arc::new(overrides));
                self.resolve_all(config);
            }
            Record::ProducerIds { next } => self.next_producer_id = next,
            Record::Partitions { id, partitions } => {
                let mut topic = Topic::clone(self.topic_by_id(id)?);
                for (index, partition) in partitions {
                    *topic.partitions.get_mut(usize::try_from(index).ok()?)? = partition;
                }
                self.put_topic(topic);
            }
            Record::RemoveBroker { id } => drop(self.brokers.remove(&id)),
            Record::Acl(acl) => self.acls.insert(&acl),
            Record::RemoveAcl(acl) => self.acls.remove(&acl)?,
            Record::User { name, credentials } => self.users.set(&name, credentials),
            Record::DecoyKey(key) => self.users.decoy_key = Some(key),
            Record::Quota { entity, rates } => self.quotas.set(&entity, rates),
            Record::GroupOverrides { group, overrides } => self.put_group_overrides(&group, overrides),
        }
        Some(())
    }

    /// The records that build this image from an empty one.
    pub(super) fn to_records(&self) -> Vec<Record> {
        let mut records = vec![Record::ProducerIds { next: self.next_producer_id }];
        records.extend(self.cluster_id.iter().map(|(id, _)| Record::ClusterId(*id)));
        records.extend(self.brokers().map(|broker| Record::Broker(Broker::clone(broker))));
        for (&broker, overrides) in &self.broker_overrides {
            records.push(Record::BrokerOverrides { broker, overrides: Overrides::clone(overrides) });
        }
        records.extend(self.topics().map(|topic| Record::Topic {
            id: topic.id,
            name: topic.name.to_string(),
            partitions: topic.partitions.clone(),
            overrides: topic.overrides.clone(),
        }));
        records.extend(self.acls.iter().map(Record::Acl));
        records
            .extend(self.users.iter().map(|(name, all)| Record::User { name: name.into(), credentials: all.into() }));
        records.extend(self.users.decoy_key.clone().map(Record::DecoyKey));
        records.extend(self.quotas.iter().map(|(entity, rates)| Record::Quota { entity, rates }));
        for (group, overrides) in &self.group_overrides {
            records.push(Record::GroupOverrides { group: group.to_string(), overrides: Overrides::clone(overrides) });
        }
        records
    }

    fn edit(&mut self, id: Uuid, change: impl FnOnce(&mut Topic)) -> Option<()> {
        let mut topic = Topic::clone(self.topic_by_id(id)?);
        change(&mut topic);
        self.put_topic(topic);
        Some(())
    }

    fn raise_epochs(&mut self, leader: i32) {
        let led = self.topics().filter(|topic| topic.partitions.iter().any(|partition| partition.leader == leader));
        for mut topic in led.map(|topic| Topic::clone(topic)).collect::<Vec<_>>() {
            for partition in topic.partitions.iter_mut().filter(|partition| partition.leader == leader) {
                partition.leader_epoch += 1;
                partition.partition_epoch += 1;
            }
            self.put_topic(topic);
        }
    }

    fn resolve(&mut self, config: &BrokerConfig, overrides: &Overrides) -> Arc<TopicConfig> {
        if let Some(plain) = self.plain_config.as_ref().filter(|_| overrides.is_empty()) {
            return plain.clone();
        }
        let (for_all, for_this) = (self.broker_overrides(None), self.broker_overrides(Some(config.node_id)));
        let resolved = Arc::new(TopicConfig::resolve(config, for_all, for_this, overrides));
        if overrides.is_empty() {
            self.plain_config = Some(resolved.clone());
        }
        resolved
    }

    fn resolve_all(&mut self, config: &BrokerConfig) {
        self.plain_config = None;
        for topic in self.topics().cloned().collect::<Vec<_>>() {
            let config = self.resolve(config, &topic.overrides);
            if config != topic.config {
                self.put_topic(Topic { config, ..Topic::clone(&topic) });
            }
        }
    }
}
