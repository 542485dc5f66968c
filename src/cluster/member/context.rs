//! What the two roles of a member share.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::Time;
use crate::cluster::error::Fatal;
use crate::cluster::image::Image;
use crate::cluster::message::{Body, Peer};
use crate::cluster::records;
use crate::config::BrokerConfig;

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Context {
    pub config: Arc<BrokerConfig>,
    /// Without the time for which the process was held up.
    pub now: Time,
    pub random: fastrand::Rng,
    /// Once it is set, the node can belong to no other.
    pub cluster: Option<Uuid>,
    /// The committed metadata, up to the entry `applied`.
    pub image: Arc<Image>,
    pub applied: u64,
    pub outbox: Vec<(Peer, Body)>,
    pub fatal: Option<Fatal>,
    complained: BTreeMap<&'static str, Time>,
}

impl Context {
    pub fn new(config: Arc<BrokerConfig>, now: Time, random: fastrand::Rng, cluster: Option<Uuid>) -> Self {
        let (image, applied, outbox, fatal, complained) = Default::default();
        Self { config, now, random, cluster, image, applied, outbox, fatal, complained }
    }

    pub fn send(&mut self, to: Peer, body: Body) {
        self.outbox.push((to, body));
    }

    pub fn fail(&mut self, fatal: impl Into<Fatal>) {
        self.fatal.get_or_insert(fatal.into());
    }

    /// Logs an error that lasts, and so would fill the log.
    pub fn complain(&mut self, topic: &'static str, text: Arguments) {
        if self.complained.get(topic).is_none_or(|&then| self.now >= then + COMPLAINT_INTERVAL) {
            self.complained.insert(topic, self.now);
            tracing::error!("{text}");
        }
    }

    /// `None`, with nothing changed, if this release cannot read the records.
    pub fn apply(&mut self, index: u64, is_snapshot: bool, records: &[u8]) -> Option<()> {
        if !records.is_empty() {
            let mut image = if is_snapshot { Image::default() } else { Image::clone(&self.image) };
            records::decode(records)?.into_iter().try_for_each(|record| image.replay(record, &self.config))?;
            self.image = Arc::new(image);
        }
        self.applied = index;
        Some(())
    }
}

pub fn random_uuid(random: &mut fastrand::Rng) -> Uuid {
    uuid::Builder::from_random_bytes(random.u128(..).to_le_bytes()).into_uuid()
}
