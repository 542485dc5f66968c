//! Transactions across shards and brokers: the way to a coordinator, and its markers' way to the partitions.

mod ask;
mod courier;
mod deliver;
mod hosting;
mod join;
mod markers;

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;

pub use courier::Courier;
pub use join::JoinTransaction;
pub use markers::{MarkerWrite, WriteMarkers};

/// Peers answer with Kafka's error codes.
fn from_code(code: i16) -> Result<(), ResponseError> {
    code.err().map_or(Ok(()), Err)
}
