//! Bringing a shard's partitions in line with the metadata.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Shard;
use crate::cluster::{Image, Topic};
use crate::metrics::retain_traffic;
use crate::partition::replica::Terms;
use crate::partition::{Assignment, LogId, PartitionError};
use crate::runtime::{in_background, sleep, spawn};

const RETRY: Duration = Duration::from_millis(100);

impl Shard {
    pub fn apply_image(self: &Rc<Self>, image: Arc<Image>) {
        let old = self.image.replace(image.clone());
        self.replication.set_image(image.clone());
        for broker in image.brokers().filter(|broker| broker.fenced && old.live_incarnation(broker.id).is_some()) {
            self.departures.borrow_mut().note(broker.id, Instant::now());
        }
        for topic in old.topics().filter(|topic| image.topic_by_id(topic.id).is_none()) {
            self.own_partitions(topic).for_each(|id| self.drop_partition(id));
        }
        retain_traffic(|topic| image.topic_by_id(topic).is_some());
        let is_changed = |topic: &&Arc<Topic>| {
            self.is_live(&old) != self.is_live(&image)
                || old.topic_by_id(topic.id).is_none_or(|before| !Arc::ptr_eq(before, topic))
        };
        image.topics().filter(is_changed).for_each(|topic| self.assign_topic(&image, topic));
        self.claims.drop_unwanted(&self.partitions);
        self.host_coordinators();
    }

    /// Starts and stops coordinators, to match the partitions that the shard leads.
    pub(super) fn host_coordinators(&self) {
        let image = self.image();
        self.groups.image_changed(&image);
        self.transactions.image_changed(&image);
    }

    fn is_live(&self, image: &Image) -> bool {
        image.live_incarnation(self.node.config.node_id) == Some(self.node.controller.incarnation())
    }

    fn own_partitions(&self, topic: &Topic) -> impl Iterator<Item = LogId> {
        (0..topic.partitions.len() as i32)
            .filter(|&partition| self.node.owner(&topic.name, partition) == self.index)
            .map(|partition| LogId { topic: topic.id, partition })
    }

    pub(super) fn assign_topic(self: &Rc<Self>, image: &Image, topic: &Topic) {
        for id in self.own_partitions(topic) {
            if !self.assign(image, id) && self.delayed.borrow_mut().insert(id) {
                spawn(self.clone().assign_later(id));
            }
        }
    }

    /// A replica that was moved away and back waits for its old files to go, and one that is being cut for the cut.
    async fn assign_later(self: Rc<Self>, id: LogId) {
        while !self.assign(&self.image(), id) {
            sleep(RETRY).await;
        }
        self.delayed.borrow_mut().remove(&id);
        self.host_coordinators();
    }

    /// Returns whether it has taken effect.
    fn assign(&self, image: &Image, id: LogId) -> bool {
        let config = &self.node.config;
        let Some((topic, info)) = image.partition(id).filter(|(_, info)| info.replicas.contains(&config.node_id))
        else {
            self.drop_partition(id);
            return true;
        };
        let terms = Terms {
            info: info.clone(),
            broker: config.node_id,
            is_live: self.is_live(image),
            min_insync_replicas: topic.config.min_insync_replicas,
            write_caching: topic.config.write_caching,
            lag_time_max: config.replication.lag_time_max,
        };
        let has_peers = image.brokers().nth(1).is_some();
        let assignment = Assignment { id, topic: topic.name.clone(), config: topic.config.clone(), terms, has_peers };
        let Ok(partition) = self.partitions.assign(assignment) else { return false };
        self.replication.route(&partition);
        !partition.replica().is_cutting()
    }

    /// Starts moving a replica to the `store`th of `log.dirs`.
    pub fn move_replica(self: &Rc<Self>, id: LogId, store: usize) -> Result<(), PartitionError> {
        if self.partitions.want_in(id, store)? {
            let shard = self.clone();
            spawn(in_background(async move {
                let swapped = || {
                    shard.claims.cancel(id);
                    shard.host_coordinators();
                };
                shard.partitions.relocate(id, swapped).await;
            }));
        }
        Ok(())
    }

    fn drop_partition(&self, id: LogId) {
        self.replication.unroute(id);
        self.partitions.delete(id);
        self.claims.cancel(id);
    }
}
