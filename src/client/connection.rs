//! A blocking connection to one broker.

use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use kafka_protocol::protocol::{Request, StrBytes};

use super::codec::{self, LENGTH_BYTES, Versions};
use super::error::{Error, Result, check, io_reason};

/// An ApiVersions response is a few hundred bytes. A low limit tells other protocols from Kafka's at once.
const MAX_GREETING_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Options {
    pub client_id: StrBytes,
    /// For connecting to one address and learning its versions.
    pub connect_timeout: Duration,
    /// How long a read or write may make no progress.
    pub request_timeout: Duration,
    /// How long a [`Cluster`](super::Cluster) waits for a leader or coordinator to appear.
    pub retry_timeout: Duration,
    pub max_response_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            client_id: StrBytes::from_static_str("corelane"),
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(35),
            retry_timeout: Duration::from_secs(30),
            max_response_bytes: 256 << 20,
        }
    }
}

/// A request that was sent and whose answer has not been read. Answers come in the order of the requests.
#[derive(Debug)]
pub struct Pending<R> {
    version: i16,
    correlation_id: i32,
    request: PhantomData<fn(R)>,
}

#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    /// As shown in errors: escaped, since a broker may advertise any text as its host.
    address: String,
    client_id: StrBytes,
    max_response_bytes: usize,
    versions: Versions,
    next_correlation_id: i32,
    broken: bool,
}

impl Connection {
    /// Connects to `HOST:PORT` and learns which versions the broker serves.
    pub fn connect(address: &str, options: &Options) -> Result<Self> {
        if !address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()) {
            return Err(Error::BadAddress(address.to_owned()));
        }
        let shown = address.escape_debug().to_string();
        let stream = open(address, options.connect_timeout)
            .map_err(|error| Error::Unreachable { address: shown.clone(), reason: io_reason(&error) })?;
        let mut connection = Self {
            stream,
            address: shown,
            client_id: options.client_id.clone(),
            max_response_bytes: MAX_GREETING_BYTES,
            versions: Versions::default(),
            next_correlation_id: 0,
            broken: false,
        };
        connection.set_timeout(options.connect_timeout)?;
        connection.negotiate().map_err(|error| match error {
            Error::Disconnected { address, reason } => {
                Error::Unreachable { address, reason: format!("it connects but gives no answer ({reason})") }
            }
            other => other,
        })?;
        connection.set_timeout(options.request_timeout)?;
        connection.max_response_bytes = options.max_response_bytes;
        Ok(connection)
    }

    /// Version 0 is the one that every broker answers, and it lists all that the later ones do.
    fn negotiate(&mut self) -> Result<()> {
        let response = self.call_version(&ApiVersionsRequest::default(), 0)?;
        check(response.error_code, || format!("cannot learn the versions of the broker at {}", self.address))?;
        self.versions = Versions::new(&response);
        Ok(())
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// The version that [`call`](Self::call) uses for `R`: the newest that both sides know.
    pub fn version<R: Request>(&self) -> Result<i16> {
        self.version_up_to::<R>(i16::MAX)
    }

    pub fn version_up_to<R: Request>(&self, max: i16) -> Result<i16> {
        self.versions
            .choose::<R>(max)
            .ok_or_else(|| Error::Unsupported { address: self.address.clone(), api: api_name::<R>() })
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call_up_to(request, i16::MAX)
    }

    /// For a request whose fields changed shape after version `max`.
    pub fn call_up_to<R: Request>(&mut self, request: &R, max: i16) -> Result<R::Response> {
        self.call_version(request, self.version_up_to::<R>(max)?)
    }

    pub fn call_version<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        let pending = self.send(request, version)?;
        self.receive(pending)
    }

    /// Sends without waiting: to pipeline requests, or for a Produce with `acks=0`, which gets no answer.
    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<Pending<R>> {
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id = correlation_id.checked_add(1).unwrap_or(0);
        let mut frame = Vec::new();
        codec::encode_request(&mut frame, request, version, correlation_id, &self.client_id)
            .map_err(|error| Error::Encode(error.to_string()))?;
        self.stream.write_all(&frame).map_err(|error| self.disconnected(&error))?;
        Ok(Pending { version, correlation_id, request: PhantomData })
    }

    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> Result<R::Response> {
        let mut prefix = [0; LENGTH_BYTES];
        self.stream.read_exact(&mut prefix).map_err(|error| self.unanswered::<R>(&error))?;
        let length = codec::frame_length(prefix, self.max_response_bytes).map_err(|error| self.garbled(&error))?;
        let mut frame = vec![0; length];
        self.stream.read_exact(&mut frame).map_err(|error| self.disconnected(&error))?;
        codec::decode_response::<R>(Bytes::from(frame), pending.version, pending.correlation_id)
            .map_err(|error| self.garbled(&error))
    }

    /// Changes how long a read or write may make no progress, as for a JoinGroup that waits for a rebalance.
    pub fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        let timeout = Some(timeout.max(Duration::from_millis(1)));
        let result = self.stream.set_read_timeout(timeout).and_then(|()| self.stream.set_write_timeout(timeout));
        result.map_err(|error| self.disconnected(&error))
    }

    /// Hands the socket to a caller that does its own I/O.
    pub fn into_stream(self) -> TcpStream {
        self.stream
    }

    pub(super) fn is_broken(&self) -> bool {
        self.broken
    }

    fn disconnected(&mut self, error: &io::Error) -> Error {
        self.close();
        Error::Disconnected { address: self.address.clone(), reason: io_reason(error) }
    }

    fn unanswered<R: Request>(&mut self, error: &io::Error) -> Error {
        self.close();
        let reason = format!("{}, with {} unanswered", io_reason(error), api_name::<R>());
        Error::Disconnected { address: self.address.clone(), reason }
    }

    fn garbled(&mut self, error: &anyhow::Error) -> Error {
        self.close();
        Error::BadResponse { address: self.address.clone(), reason: error.to_string() }
    }

    /// After a failure the stream may stand in the middle of a frame, so nothing more may be read from it.
    fn close(&mut self) {
        self.broken = true;
        // Fails only if the socket is closed already.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

fn api_name<R: Request>() -> String {
    ApiKey::try_from(R::KEY).map_or_else(|()| format!("API {}", R::KEY), |key| format!("{key:?}"))
}

fn open(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the host has no address");
    for candidate in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, timeout) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
