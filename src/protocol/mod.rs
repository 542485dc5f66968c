//! Bounded decoding of what clients send.
//!
//! `kafka-protocol` reserves memory for as many elements as an array claims to have, so a frame of a few bytes could
//! abort the process. Every message is therefore walked against its [`Layout`] first, which allocates nothing.

mod import;
mod layout;
mod layouts;
#[cfg(any(test, fuzzing))]
pub mod samples;
#[cfg(test)]
mod tests;
mod walk;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ApiKey, ConsumerProtocolSubscription, RequestHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Message, Request};

pub use import::{Holdings, ImportPartition, ImportRequest, ImportResponse, ImportResult};
pub use layout::Layout;

/// The most array elements in one message, nested ones included. It keeps a decoded message below about 32 MiB.
pub const MAX_ELEMENTS: usize = 250_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("requests with API key {0} are not supported")]
    UnknownRequest(i16),
    #[error("version {0} is not supported")]
    UnsupportedVersion(i16),
    #[error("the message ends inside `{field}`")]
    Truncated { field: &'static str },
    #[error("`{field}` has the impossible length {length}")]
    BadLength { field: &'static str, length: i64 },
    #[error("`{field}` claims {count} elements, but only {remaining} bytes follow")]
    CountBeyondFrame { field: &'static str, count: usize, remaining: usize },
    #[error("`{field}` takes the message past the limit of {MAX_ELEMENTS} elements")]
    TooManyElements { field: &'static str },
    #[error("the message is malformed: {0}")]
    Malformed(String),
}

/// Decodes a request's body. Like Kafka, it ignores bytes after the last field; they stay in `body`.
pub fn decode_request<R: Request + Decodable>(body: &mut Bytes, version: i16) -> Result<R, DecodeError> {
    let Some(layout) = layouts::request(R::KEY) else { return Err(DecodeError::UnknownRequest(R::KEY)) };
    if !(R::VERSIONS.min..=R::VERSIONS.max).contains(&version) {
        return Err(DecodeError::UnsupportedVersion(version));
    }
    decode_bounded(body, version, R::header_version(version) >= 2, layout)
}

/// `None` for a key that is neither Kafka's nor ours.
pub fn header_version(key: i16, version: i16) -> Option<i16> {
    match key {
        ImportRequest::KEY => Some(ImportRequest::header_version(version)),
        _ => Some(ApiKey::try_from(key).ok()?.request_header_version(version)),
    }
}

/// Decodes the header at the start of `frame`, and leaves the body.
pub fn decode_header(frame: &mut Bytes, header_version: i16) -> Result<RequestHeader, DecodeError> {
    decode_bounded(frame, header_version, header_version >= 2, layouts::REQUEST_HEADER)
}

/// Decodes a consumer's member metadata, version prefix included.
pub fn decode_subscription(mut bytes: Bytes) -> Result<ConsumerProtocolSubscription, DecodeError> {
    let latest = ConsumerProtocolSubscription::VERSIONS.max;
    match bytes.try_get_i16().map_err(|_| DecodeError::Truncated { field: "version" })? {
        version @ ..0 => Err(DecodeError::UnsupportedVersion(version)),
        // Later versions only append fields, so they read as the latest one that we know.
        version => decode_bounded(&mut bytes, version.min(latest), false, layouts::SUBSCRIPTION),
    }
}

/// Decodes the message at the start of `bytes`, which `layout` describes. A `flexible` version has compact lengths
/// and tagged fields.
pub fn decode_bounded<M: Decodable>(
    bytes: &mut Bytes,
    version: i16,
    flexible: bool,
    layout: &Layout,
) -> Result<M, DecodeError> {
    walk::measure(bytes, version, flexible, layout)?;
    M::decode(bytes, version).map_err(|error| DecodeError::Malformed(error.to_string()))
}
