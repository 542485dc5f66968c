//! What a request's handler is, and what it may use.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

use super::access::{Guarded, Rule};
use super::fetch::FetchSession;
use super::security::Session;
use crate::broker::Shard;
use crate::cluster::{ControllerHandle, Image};
use crate::config::BrokerConfig;
use crate::net::{Close, Manner, Reply, Response, SMALL_FRAME};
use crate::protocol::{DecodeError, ImportRequest, decode_request};
use crate::security::Principal;
use crate::security::acl::Caller;

/// As in Kafka, a handler starts once the connection's earlier requests are answered, and later ones wait for it.
pub trait Handler: Request + 'static {
    const VERSIONS: RangeInclusive<i16>;
    /// Whether it waits for other clients. It is then dropped wherever it stands if its own client leaves.
    const PARKS: bool = false;

    async fn handle(self, cx: &Context) -> Self::Response;
}

pub struct Route {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub rule: Rule,
    /// Takes the request's body.
    pub start: fn(Context, Bytes) -> Result<Reply, Close>,
}

pub const fn route<H: Guarded>() -> Route {
    Route { key: H::KEY, versions: <H as Handler>::VERSIONS, rule: H::RULE, start: start::<H> }
}

fn start<H: Guarded>(mut cx: Context, mut body: Bytes) -> Result<Reply, Close> {
    // A request may be parked for minutes, and must not keep the memory that others need to be read.
    cx.client_id = detached(&cx.client_id);
    if body.len() <= SMALL_FRAME {
        body = Bytes::copy_from_slice(&body);
    }
    let request: H = cx.decode(body)?;
    let response = async move {
        // Boxed, so that a request without an authorizer does not pay for the larger future.
        let response = if cx.has_authorizer() { Box::pin(request.guard(&cx)).await } else { request.handle(&cx).await };
        cx.encode(&response).map(Some)
    };
    Ok(Reply { response: Box::pin(response), manner: if H::PARKS { Manner::Parked } else { Manner::Exclusive } })
}

/// A copy that does not keep the request's frame alive.
pub fn detached(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// What lasts as long as the connection.
pub struct Client {
    pub shard: Rc<Shard>,
    pub listener: Arc<str>,
    pub peer: SocketAddr,
    /// What the transport says, until SASL says otherwise.
    pub caller: RefCell<Caller>,
    pub session: RefCell<Session>,
    pub fetch_session: RefCell<Option<FetchSession>>,
    /// Set by a request that was over its quota.
    pub muted_until: Cell<Option<Instant>>,
    complained: Cell<bool>,
}

impl Client {
    pub fn new(shard: Rc<Shard>, listener: Arc<str>, peer: SocketAddr, principal: Principal) -> Self {
        let caller = RefCell::new(Caller { principal, host: peer.ip() });
        let has_sasl = shard.node.config.listeners.iter().any(|it| *it.name == *listener && it.protocol.has_sasl());
        let session = RefCell::new(Session::new(has_sasl));
        let (fetch_session, muted_until, complained) = Default::default();
        Self { shard, listener, peer, caller, session, fetch_session, muted_until, complained }
    }

    /// Logs the first thing that this connection was refused. The client is told of each.
    pub fn complain(&self, refused: std::fmt::Arguments<'_>) {
        if !self.complained.replace(true) {
            tracing::warn!("refused from {}: {refused}", self.peer);
        }
    }
}

pub struct Context {
    pub route: &'static Route,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: StrBytes,
    pub client: Rc<Client>,
}

impl Context {
    /// The shard that serves this connection.
    pub fn shard(&self) -> &Rc<Shard> {
        &self.client.shard
    }

    pub fn listener(&self) -> &str {
        &self.client.listener
    }

    pub fn config(&self) -> &BrokerConfig {
        &self.shard().node.config
    }

    pub fn image(&self) -> Arc<Image> {
        self.shard().image()
    }

    pub fn controller(&self) -> &ControllerHandle {
        &self.shard().node.controller
    }

    /// Starts `task` at once on the shard that owns a partition. It runs to its end even if the client leaves.
    pub fn on_owner<T, F, Task>(
        &self,
        topic: &str,
        partition: i32,
        task: Task,
    ) -> impl Future<Output = T> + use<T, F, Task>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        Task: FnOnce(Rc<Shard>) -> F + Send + 'static,
    {
        let node = &self.shard().node;
        node.on_shard(node.owner(topic, partition), task)
    }

    pub(super) fn decode<R: Request>(&self, mut body: Bytes) -> Result<R, Close> {
        decode_request(&mut body, self.version).map_err(|error| malformed(R::KEY, self.version, &error))
    }

    pub(super) fn encode<R: Encodable + HeaderVersion + 'static>(&self, response: &R) -> Result<Response, Close> {
        super::errors::count(response);
        let encode = || {
            let mut frame = BytesMut::with_capacity(16 + response.compute_size(self.version)?);
            frame.put_i32(0);
            ResponseHeader::default()
                .with_correlation_id(self.correlation_id)
                .encode(&mut frame, R::header_version(self.version))?;
            response.encode(&mut frame, self.version)?;
            let size = i32::try_from(frame.len() - 4)?;
            frame[..4].copy_from_slice(&size.to_be_bytes());
            anyhow::Ok(frame.freeze().into())
        };
        encode().map_err(|error| Close::Because(format!("cannot encode {}: {error}", std::any::type_name::<R>())))
    }
}

pub(super) fn malformed(key: i16, version: i16, error: &DecodeError) -> Close {
    Close::Because(format!("its {} is malformed: {}", describe(key, version), error.to_string().escape_debug()))
}

pub(super) fn describe(key: i16, version: i16) -> String {
    match kafka_protocol::messages::ApiKey::try_from(key) {
        Ok(name) => format!("{name:?} request (version {version})"),
        Err(()) if key == ImportRequest::KEY => format!("Import request (version {version})"),
        Err(()) => format!("request with the unknown API key {key}"),
    }
}
