//! A shard's coordinators of one kind: one for each partition of their topic that it leads.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::{Host, Hosted};
use crate::cluster::Image;
use crate::config::BrokerConfig;
use crate::partition::{LogId, Partitions};

pub struct Service<M: Hosted> {
    config: Arc<BrokerConfig>,
    partitions: Rc<Partitions>,
    hosts: RefCell<BTreeMap<i32, Rc<Host<M>>>>,
}

impl<M: Hosted> Service<M> {
    pub fn new(config: Arc<BrokerConfig>, partitions: Rc<Partitions>) -> Rc<Self> {
        Rc::new(Self { config, partitions, hosts: RefCell::default() })
    }

    /// Called with the first image and each later one, once the shard's partitions match it.
    pub fn image_changed(&self, image: &Arc<Image>) {
        let mut hosts = self.hosts.borrow_mut();
        let topic = image.topic(M::TOPIC);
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

    pub fn host(&self, partition: i32) -> Result<Rc<Host<M>>, ResponseError> {
        self.hosts.borrow().get(&partition).cloned().ok_or(ResponseError::NotCoordinator)
    }

    pub fn hosts(&self) -> Vec<Rc<Host<M>>> {
        self.hosts.borrow().values().cloned().collect()
    }
}
