//! The cluster's metadata: a state machine on Raft with one writer, the controller, and immutable images for readers.

mod access;
mod driver;
mod error;
mod handle;
mod image;
mod member;
mod message;
mod operations;
mod quorum;
mod records;
mod replay;
mod request;
#[cfg(test)]
mod tests;

pub use driver::{ControlPlane, ControlView, Status};
pub use error::{Fatal, Refusal};
pub use handle::ControllerHandle;
pub use image::{Broker, Endpoint, Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic, is_internal_topic};
pub use member::Stage;
pub use operations::{
    ConfigChange, ConfigEdit, ConfigResource, Election, Layout, MAX_PARTITIONS_PER_REQUEST, NewPartitions, NewTopic,
    QuotaChange, Reassignment, Registration, TopicRef, UserChange, validate_topic_name,
};
pub use quorum::check_metadata_log;
pub use request::{QuorumMember, QuorumStatus};
// What a simulation needs to stand in for the driver.
#[cfg(test)]
pub use {
    error::LogError,
    member::{Member, Time},
    message::{Message, Peer},
    quorum::{LogStorage, StoredFrame, StoredLog, Urgency, blank_frame},
    request::{Change, Outcome, Reply, Request},
};

pub use crate::partition::PartitionInfo;
