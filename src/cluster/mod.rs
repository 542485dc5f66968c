//! The cluster's metadata: a state machine on Raft with one writer, the controller, and immutable images for readers.

mod error;
mod image;
mod quorum;

pub use error::{LogError, Refusal};
pub use image::{Broker, Endpoint, Image, OFFSETS_TOPIC, PartitionInfo, Topic, is_internal_topic};
