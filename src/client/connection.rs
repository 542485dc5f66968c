//! A blocking connection to one broker.

use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::{Request, StrBytes};

use super::codec::{self, LENGTH_BYTES, Versions};
use super::error::{Error, Result, check, io_reason};
use super::login::{self, LoggingIn};
use super::{Security, Stream};
use crate::security::sasl::Login;

/// An ApiVersions response is a few hundred bytes. A low limit tells other protocols from Kafka's at once.
const MAX_GREETING_BYTES: usize = 64 << 10;
const TLS_ALERT: u8 = 0x15;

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
    pub security: Security,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            client_id: StrBytes::from_static_str("corelane"),
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(35),
            retry_timeout: Duration::from_secs(30),
            max_response_bytes: 256 << 20,
            security: Security::default(),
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
    stream: Stream,
    /// As shown in errors: escaped, since a broker may advertise any text as its host.
    address: String,
    opened_at: Instant,
    client_id: StrBytes,
    max_response_bytes: usize,
    versions: Versions,
    next_correlation_id: i32,
    broken: bool,
    /// How to connect again and ask whether SASL is needed, until an answer shows that it is not.
    may_need_login: Option<Box<(String, Options)>>,
}

impl Connection {
    /// Connects to `HOST:PORT` and learns which versions the broker serves.
    pub fn connect(address: &str, options: &Options) -> Result<Self> {
        let parts = address.rsplit_once(':').filter(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
        let (host, _) = parts.ok_or_else(|| Error::BadAddress(address.to_owned()))?;
        let shown = address.escape_debug().to_string();
        let stream = open(address, options.connect_timeout)
            .map_err(|error| Error::Unreachable { address: shown.clone(), reason: io_reason(&error) })?;
        let mut connection = Self {
            stream: stream.into(),
            address: shown,
            opened_at: Instant::now(),
            client_id: options.client_id.clone(),
            max_response_bytes: MAX_GREETING_BYTES,
            versions: Versions::default(),
            next_correlation_id: 0,
            broken: false,
            may_need_login: None,
        };
        connection.set_timeout(options.connect_timeout)?;
        connection.greet(host, &options.security).map_err(|error| match error {
            Error::Disconnected { address, reason } => {
                Error::Unreachable { address, reason: format!("it connects but gives no answer ({reason})") }
            }
            other => other,
        })?;
        if options.security.login.is_none() {
            connection.may_need_login = Some(Box::new((address.to_owned(), options.clone())));
        }
        connection.set_timeout(options.request_timeout)?;
        connection.max_response_bytes = options.max_response_bytes;
        Ok(connection)
    }

    fn greet(&mut self, host: &str, security: &Security) -> Result<()> {
        if let Some(connector) = &security.tls {
            self.stream.start_tls(connector, host).map_err(|error| self.disconnected(&error))?;
        }
        self.negotiate()?;
        security.login.as_ref().map_or(Ok(()), |login| self.log_in(login))
    }

    fn log_in(&mut self, login: &Login) -> Result<()> {
        let (mut state, first) = LoggingIn::start(login.clone(), self.client_id.clone());
        let mut next = Some(first);
        while let Some(request) = next {
            self.write_frame(&request)?;
            next = state.step(self.read_frame::<SaslHandshakeRequest>()?).map_err(|reason| self.no_access(reason))?;
        }
        Ok(())
    }

    /// A listener with SASL drops the first request of a client without, and says nothing. This makes it say so.
    fn missing_login(&mut self) -> Option<Error> {
        let (address, options) = *self.may_need_login.take()?;
        self.version::<SaslHandshakeRequest>().ok()?;
        let mut again = Self::connect(&address, &options).ok()?;
        again.may_need_login = None;
        let answer = again.call_version(&SaslHandshakeRequest::default(), login::VERSION).ok()?;
        (answer.error_code == ResponseError::UnsupportedSaslMechanism.code()).then(|| {
            let offered = login::listed(&answer.mechanisms);
            self.no_access(format!("it needs a login by SASL ({offered}); set one up with --command-config"))
        })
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

    /// Tells it from a connection that it has replaced.
    pub fn opened_at(&self) -> Instant {
        self.opened_at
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
        self.write_frame(&frame)?;
        Ok(Pending { version, correlation_id, request: PhantomData })
    }

    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> Result<R::Response> {
        codec::decode_response::<R>(self.read_frame::<R>()?, pending.version, pending.correlation_id)
            .map_err(|error| self.garbled(&error))
    }

    fn write_frame(&mut self, frame: &[u8]) -> Result<()> {
        self.stream.write_all(frame).and_then(|()| self.stream.flush()).map_err(|error| {
            // The broker may have said why it left, as when it refuses our certificate.
            let _ = self.stream.socket().set_nonblocking(true);
            let alert = self.stream.read(&mut [0]).err().filter(|it| it.kind() == io::ErrorKind::InvalidData);
            self.disconnected(&alert.unwrap_or(error))
        })
    }

    fn read_frame<R: Request>(&mut self) -> Result<Bytes> {
        let mut prefix = [0; LENGTH_BYTES];
        self.stream.read_exact(&mut prefix).map_err(|error| self.unanswered::<R>(&error))?;
        self.may_need_login = None;
        if let ([TLS_ALERT, 3, ..], MAX_GREETING_BYTES) = (prefix, self.max_response_bytes) {
            return Err(self.no_access("it speaks TLS; set security.protocol with --command-config".into()));
        }
        let length = codec::frame_length(prefix, self.max_response_bytes).map_err(|error| self.garbled(&error))?;
        let mut frame = vec![0; length];
        self.stream.read_exact(&mut frame).map_err(|error| self.disconnected(&error))?;
        Ok(frame.into())
    }

    /// Changes how long a read or write may make no progress, as for a JoinGroup that waits for a rebalance.
    pub fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        let timeout = Some(timeout.max(Duration::from_millis(1)));
        let socket = self.stream.socket();
        let result = socket.set_read_timeout(timeout).and_then(|()| socket.set_write_timeout(timeout));
        result.map_err(|error| self.disconnected(&error))
    }

    /// Hands the socket to a caller that does its own I/O.
    pub fn into_stream(self) -> Stream {
        self.stream
    }

    pub(super) fn is_broken(&self) -> bool {
        self.broken
    }

    fn disconnected(&mut self, error: &io::Error) -> Error {
        self.close();
        match error.kind() {
            io::ErrorKind::InvalidData => self.no_access(error.to_string()),
            _ => Error::Disconnected { address: self.address.clone(), reason: io_reason(error) },
        }
    }

    fn no_access(&mut self, reason: String) -> Error {
        self.close();
        Error::Security { address: self.address.clone(), reason }
    }

    fn unanswered<R: Request>(&mut self, error: &io::Error) -> Error {
        match self.disconnected(error) {
            Error::Disconnected { address, reason } => self.missing_login().unwrap_or_else(|| Error::Disconnected {
                address,
                reason: format!("{reason}, with {} unanswered", api_name::<R>()),
            }),
            other => other,
        }
    }

    fn garbled(&mut self, error: &anyhow::Error) -> Error {
        self.close();
        Error::BadResponse { address: self.address.clone(), reason: error.to_string() }
    }

    /// After a failure the stream may stand in the middle of a frame, so nothing more may be read from it.
    fn close(&mut self) {
        self.broken = true;
        self.stream.close();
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
