//! Requests to bytes and bytes to responses, without I/O.

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange};
use rustc_hash::FxHashMap;

/// The size of the length that starts every frame.
pub const LENGTH_BYTES: usize = 4;

/// Appends one request frame, length included, to `out`. On failure `out` is left as it was.
pub fn encode_request<R: Request>(
    out: &mut Vec<u8>,
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
) -> Result<()> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    let start = out.len();
    let mut append = || {
        out.extend_from_slice(&[0; LENGTH_BYTES]);
        header.encode(out, R::header_version(version))?;
        request.encode(out, version)?;
        let length = i32::try_from(out.len() - start - LENGTH_BYTES)?;
        out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
        Ok(())
    };
    append().inspect_err(|_| out.truncate(start))
}

/// The size of the frame that follows this length, if it is a plausible one.
pub fn frame_length(prefix: [u8; LENGTH_BYTES], max_bytes: usize) -> Result<usize> {
    let length = u32::from_be_bytes(prefix) as usize;
    ensure!(length <= max_bytes, "it announced a response of {length} bytes, above the limit of {max_bytes}");
    ensure!(length >= size_of::<i32>(), "it announced a response of only {length} bytes");
    Ok(length)
}

/// Decodes the answer to a request of type `R`. `frame` is what follows the length.
pub fn decode_response<R: Request>(mut frame: Bytes, version: i16, correlation_id: i32) -> Result<R::Response> {
    let answered = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?.correlation_id;
    ensure!(answered == correlation_id, "it answered request {answered} in place of request {correlation_id}");
    R::Response::decode(&mut frame, version)
}

/// The versions of each request that one broker serves.
#[derive(Clone, Debug, Default)]
pub struct Versions(FxHashMap<i16, VersionRange>);

impl Versions {
    pub fn new(response: &ApiVersionsResponse) -> Self {
        let apis = response.api_keys.iter();
        Self(apis.map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version })).collect())
    }

    /// The newest version, up to `max`, that both sides know.
    pub fn choose<R: Request>(&self, max: i16) -> Option<i16> {
        let common = self.0.get(&R::KEY)?.intersect(&R::VERSIONS).intersect(&VersionRange { min: 0, max });
        (!common.is_empty()).then_some(common.max)
    }
}
