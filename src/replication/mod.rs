//! Links between brokers: followers fetching from leaders, shard to shard.
//!
//! The rules are in `partition::replica`. This module moves their messages.

mod channel;
mod follow;
mod hello;
mod lead;
mod upkeep;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::channel::Channel;
use self::follow::Links;
pub use self::hello::{HELLO_KEY, Hello, Purpose};
use crate::cluster::{ControllerHandle, Image};
use crate::config::BrokerConfig;
use crate::partition::Partitions;

/// One shard's part in replication.
pub struct Replication {
    config: Arc<BrokerConfig>,
    controller: ControllerHandle,
    partitions: Rc<Partitions>,
    image: RefCell<Arc<Image>>,
    links: Links,
    started: Instant,
}

impl Replication {
    pub fn start(
        config: Arc<BrokerConfig>,
        controller: ControllerHandle,
        partitions: Rc<Partitions>,
        image: Arc<Image>,
    ) -> Rc<Self> {
        let (image, links, started) = (RefCell::new(image), Links::default(), Instant::now());
        let replication = Rc::new(Self { config, controller, partitions, image, links, started });
        crate::runtime::spawn(replication.clone().keep_up());
        crate::runtime::spawn(replication.clone().store_high_watermarks());
        replication
    }

    pub fn set_image(&self, image: Arc<Image>) {
        self.image.replace(image);
        self.links.image_changed.notify();
    }

    /// The time that the rules of replication go by.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }
}
