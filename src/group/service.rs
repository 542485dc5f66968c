//! The coordinators of one shard: one for each partition of `__consumer_offsets` that it leads.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::env::{TopicInfo, Topics};
use super::host::Host;
use crate::cluster::{Image, OFFSETS_TOPIC};
use crate::config::BrokerConfig;
use crate::partition::{LogId, Partitions};

pub struct GroupService {
    config: Arc<BrokerConfig>,
    partitions: Rc<Partitions>,
    hosts: RefCell<BTreeMap<i32, Rc<Host>>>,
}

impl GroupService {
    pub fn new(config: Arc<BrokerConfig>, partitions: Rc<Partitions>) -> Rc<Self> {
        Rc::new(Self { config, partitions, hosts: RefCell::default() })
    }

    /// Called with the first image and each later one, once the shard's partitions match it.
    pub fn image_changed(&self, image: &Arc<Image>) {
        let mut hosts = self.hosts.borrow_mut();
        let topic = image.topic(OFFSETS_TOPIC);
        for (_, host) in hosts.extract_if(.., |_, host| !host.still_leads()) {
            host.stop();
        }
        hosts.values().for_each(|host| host.set_image(image.clone()));
        let Some(topic) = topic else { return };
        for number in (0..).take(topic.partitions.len()) {
            if let Ok(partition) = self.partitions.get(LogId { topic: topic.id, partition: number })
                && partition.is_leader()
            {
                hosts.entry(number).or_insert_with(|| Host::start(partition, self.config.clone(), image.clone()));
            }
        }
    }

    pub fn host(&self, partition: i32) -> Result<Rc<Host>, ResponseError> {
        self.hosts.borrow().get(&partition).cloned().ok_or(ResponseError::NotCoordinator)
    }

    pub fn hosts(&self) -> Vec<Rc<Host>> {
        self.hosts.borrow().values().cloned().collect()
    }
}

impl Topics for Image {
    fn find(&self, name: &str) -> Option<TopicInfo> {
        self.topic(name).map(|topic| TopicInfo { id: topic.id, partitions: topic.partitions.len() as i32 })
    }

    fn name_of(&self, id: Uuid) -> Option<&str> {
        self.topic_by_id(id).map(|topic| &*topic.name)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.topics().map(|topic| &*topic.name))
    }
}
