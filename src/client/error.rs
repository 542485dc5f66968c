//! What can go wrong between a client and a broker, each in one line.

use std::io;

use kafka_protocol::ResponseError;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a broker address: expected HOST:PORT")]
    BadAddress(String),
    #[error("cannot reach a broker at {address}: {reason}")]
    Unreachable { address: String, reason: String },
    #[error("lost the connection to the broker at {address}: {reason}")]
    Disconnected { address: String, reason: String },
    #[error("the server at {address} does not answer as a Kafka listener does: {reason}")]
    BadResponse { address: String, reason: String },
    /// TLS or SASL failed, and would fail again.
    #[error("no access to the broker at {address}: {reason}")]
    Security { address: String, reason: String },
    #[error("the broker at {address} serves no version of {api} that this client can use")]
    Unsupported { address: String, api: String },
    #[error("cannot encode a request: {0}")]
    Encode(String),
    #[error("topic {0:?} does not exist")]
    UnknownTopic(String),
    #[error("topic {topic:?} has no partition {partition}")]
    UnknownPartition { topic: String, partition: i32 },
    #[error("the cluster has no live broker with id {0}")]
    UnknownNode(i32),
    /// The broker answered with an error code.
    #[error("{action}: {}", error_name(*.error))]
    Refused { action: String, error: ResponseError },
}

impl Error {
    /// Whether the same call may succeed later, after fresh metadata.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Disconnected { .. } | Self::UnknownNode(_) => true,
            // The library has this one as final, but it only means that markers are on their way.
            Self::Refused { error: ResponseError::ConcurrentTransactions, .. } => true,
            Self::Refused { error, .. } => error.is_retriable(),
            _ => false,
        }
    }
}

/// Turns a response's error code into an error that says what was being done.
pub fn check(error_code: i16, action: impl FnOnce() -> String) -> Result<()> {
    match ResponseError::try_from_code(error_code) {
        None => Ok(()),
        Some(error) => Err(Error::Refused { action: action(), error }),
    }
}

/// The name that Kafka's documentation gives an error, such as `NOT_LEADER_OR_FOLLOWER`.
pub fn error_name(error: ResponseError) -> String {
    if let ResponseError::Unknown(code) = error {
        return format!("error code {code}");
    }
    let mut name = String::new();
    for letter in format!("{error:?}").chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}

/// An I/O error in plain words, without the "(os error 111)".
pub(super) fn io_reason(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "timed out".to_owned(),
        io::ErrorKind::UnexpectedEof => "closed by the other side".to_owned(),
        _ if error.raw_os_error().is_none() && error.kind() == io::ErrorKind::Other => error.to_string(),
        _ => error.to_string().split(" (os error").next().unwrap_or_default().to_lowercase(),
    }
}
