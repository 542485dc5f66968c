//! The controller's decisions, without I/O: an operation and an image in, records and a reply out.

mod access;
mod brokers;
mod configs;
mod elections;
mod isr;
mod names;
mod placement;
mod quotas;
mod reassignment;
mod spread;
#[cfg(test)]
mod tests;
mod topics;

use std::ops::Range;

use uuid::Uuid;

pub use self::access::UserChange;
pub use self::brokers::Registration;
pub use self::configs::{ConfigChange, ConfigEdit, ConfigResource};
pub use self::elections::{Elected, Election};
pub use self::names::validate_topic_name;
pub use self::placement::MAX_PARTITIONS_PER_REQUEST;
pub use self::quotas::QuotaChange;
pub use self::reassignment::Reassignment;
pub use self::topics::{Layout, NewPartitions, NewTopic, TopicRef};
use super::image::{Image, id_text};
use super::records::Record;
use crate::config::BrokerConfig;

const PRODUCER_ID_BLOCK: i64 = 1000;

/// The records of an operation under way. They are tried on a copy of the image, so each item of a batch sees those
/// before it; the image that others read changes only when the records have been committed.
pub struct Draft<'a> {
    image: Image,
    config: &'a BrokerConfig,
    random: &'a mut dyn FnMut() -> Uuid,
    records: Vec<Record>,
}

impl<'a> Draft<'a> {
    pub fn new(image: &Image, config: &'a BrokerConfig, random: &'a mut dyn FnMut() -> Uuid) -> Self {
        Self { image: image.clone(), config, random, records: Vec::new() }
    }

    /// The records, and the image that they lead to.
    pub fn finish(self) -> (Vec<Record>, Image) {
        (self.records, self.image)
    }

    fn add(&mut self, record: Record) {
        self.image.replay(record.clone(), self.config).expect("an operation's records fit the image it was given");
        self.records.push(record);
    }

    /// An id whose text starts with a dash would be taken for an option by Kafka's tools.
    fn new_id(&mut self) -> Uuid {
        loop {
            let id = (self.random)();
            if !id_text(id).starts_with('-') && self.image.topic_by_id(id).is_none() {
                return id;
            }
        }
    }

    pub fn allocate_producer_ids(&mut self) -> Range<i64> {
        let block = self.image.next_producer_id..self.image.next_producer_id + PRODUCER_ID_BLOCK;
        self.add(Record::ProducerIds { next: block.end });
        block
    }
}
