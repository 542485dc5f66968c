//! How the coordinator says no.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::coordinator::MAX_STRING_BYTES;

/// An error code, with words for the responses that have room for them.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub error: ResponseError,
    pub message: Option<StrBytes>,
}

impl Refusal {
    pub(super) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        // A message may quote the client, and must still fit in a protocol string.
        const MAX_CHARS: usize = 1000;
        Self { error, message: Some(message.into().chars().take(MAX_CHARS).collect::<String>().into()) }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ResponseError::InvalidRequest, message)
    }

    pub(super) fn not_found(message: impl Into<String>) -> Self {
        Self::new(ResponseError::GroupIdNotFound, message)
    }
}

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self { error, message: None }
    }
}

pub fn error_code(result: Result<(), ResponseError>) -> i16 {
    result.err().map_or(0, |error| error.code())
}

pub fn check_group_id(id: &str) -> Result<(), ResponseError> {
    match id.len() {
        1..=MAX_STRING_BYTES => Ok(()),
        _ => Err(ResponseError::InvalidGroupId),
    }
}
