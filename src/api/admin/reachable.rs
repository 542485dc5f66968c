//! The brokers that a client can use: those that are not fenced, and have the listener that it came in by.

use kafka_protocol::messages::BrokerId;

use crate::cluster::{Broker, Endpoint, Image};
use crate::partition::PartitionInfo;

#[derive(Clone, Copy)]
pub struct Reachable<'a> {
    pub image: &'a Image,
    pub listener: &'a str,
}

impl<'a> Reachable<'a> {
    pub fn brokers(self, with_fenced: bool) -> impl Iterator<Item = (&'a Broker, &'a Endpoint)> {
        let shown = self.image.brokers().filter(move |broker| with_fenced || !broker.fenced);
        shown.filter_map(move |broker| Some((&**broker, broker.endpoint(self.listener)?)))
    }

    pub fn contains(self, id: i32) -> bool {
        self.image.broker(id).is_some_and(|broker| !broker.fenced && broker.endpoint(self.listener).is_some())
    }

    /// Where clients are to send changes. Any broker takes them, and the one that they ask next then knows the result.
    pub fn controller(self, this_broker: i32) -> BrokerId {
        let other = || self.brokers(false).next().map_or(-1, |(broker, _)| broker.id);
        BrokerId(if self.contains(this_broker) { this_broker } else { other() })
    }

    pub fn leader(self, partition: &PartitionInfo) -> BrokerId {
        BrokerId(if self.contains(partition.leader) { partition.leader } else { -1 })
    }

    pub fn offline_replicas(self, partition: &PartitionInfo) -> Vec<BrokerId> {
        partition.replicas.iter().filter(|&&id| !self.contains(id)).map(|&id| BrokerId(id)).collect()
    }
}
