//! The cluster's metadata: a state machine on Raft with one writer, the controller, and immutable images for readers.

mod controller;
mod error;
mod handle;
mod image;
mod operations;
mod quorum;
mod records;
mod replay;
#[cfg(test)]
mod tests;

pub use controller::Controller;
pub use error::Refusal;
pub use handle::ControllerHandle;
pub use image::{Broker, Endpoint, Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic, is_internal_topic};
pub use operations::{
    ConfigChange, ConfigEdit, ConfigResource, Elected, Election, Layout, MAX_PARTITIONS_PER_REQUEST, NewPartitions,
    NewTopic, Reassignment, Registration, TopicRef, validate_topic_name,
};

pub use crate::partition::PartitionInfo;
