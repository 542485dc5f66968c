//! From a frame to its handler.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use super::handler::{Client, Context, describe, malformed};
use super::{api_versions, import, peer, routes, security};
use crate::broker::Shard;
use crate::net::{Close, Probation, Reply, Service};
use crate::protocol::{decode_header, header_version};
use crate::replication::HELLO_KEY;
use crate::security::Principal;

pub struct Dispatcher {
    client: Rc<Client>,
    /// The connection is beyond a limit, and ends unless it greets as a broker.
    only_for_brokers: bool,
}

impl Dispatcher {
    /// `principal` is the one that the transport has established.
    pub fn new(
        shard: Rc<Shard>,
        listener: Arc<str>,
        peer: SocketAddr,
        principal: Principal,
        only_for_brokers: bool,
    ) -> Self {
        Self { client: Rc::new(Client::new(shard, listener, peer, principal)), only_for_brokers }
    }
}

impl Service for Dispatcher {
    fn may_be_held_back(&self, key: [u8; 2]) -> bool {
        [ApiKey::Produce as i16, import::ROUTE.key].contains(&i16::from_be_bytes(key))
    }

    fn probation(&self) -> Result<Option<Probation>, Close> {
        self.client.probation()
    }

    fn take_pause(&self) -> Option<Instant> {
        self.client.muted_until.take()
    }

    fn dispatch(&self, mut frame: Bytes) -> Result<Reply, Close> {
        if self.client.session.borrow().awaits_bare_token() {
            return Ok(security::bare_token(self.client.clone(), frame));
        }
        let Some(&[k0, k1, v0, v1, c0, c1, c2, c3]) = frame.first_chunk() else {
            return Err(Close::Because(format!("it sent a request of {} bytes, too few for a header", frame.len())));
        };
        let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
        self.client.check_login(key)?;
        if key == HELLO_KEY {
            return Err(peer::greeted(&self.client, &frame));
        }
        if self.only_for_brokers && self.client.probation()?.is_none() {
            return Err(Close::Quietly);
        }
        let correlation_id = i32::from_be_bytes([c0, c1, c2, c3]);
        let unsupported = || Close::Because(format!("its {} is not supported", describe(key, version)));
        let route = routes().chain([&import::ROUTE]).find(|route| route.key == key);
        let (route, header_version) = route.zip(header_version(key, version)).ok_or_else(unsupported)?;
        let mut cx =
            Context { route, version, correlation_id, client_id: Default::default(), client: self.client.clone() };
        if !route.versions.contains(&version) {
            let asks_for_versions = key == ApiKey::ApiVersions as i16;
            return asks_for_versions.then(|| api_versions::unsupported_version(cx)).ok_or_else(unsupported);
        }
        let header = decode_header(&mut frame, header_version);
        cx.client_id = header.map_err(|error| malformed(key, version, &error))?.client_id.unwrap_or_default();
        (route.start)(cx, frame)
    }
}
