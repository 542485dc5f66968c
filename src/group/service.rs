//! The coordinators of one shard: one for each partition of `__consumer_offsets` that it owns.

use std::rc::Rc;
use std::sync::Arc;

use crate::cluster::Image;
use crate::config::BrokerConfig;
use crate::partition::Partitions;

pub struct GroupService {
    config: Arc<BrokerConfig>,
    partitions: Rc<Partitions>,
}

impl GroupService {
    pub fn new(config: Arc<BrokerConfig>, partitions: Rc<Partitions>) -> Rc<Self> {
        Rc::new(Self { config, partitions })
    }

    /// Called with the first image and each later one, once the shard's partitions match it.
    pub fn image_changed(self: &Rc<Self>, _image: &Arc<Image>) {}
}
