//! From a frame to its handler.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use super::handler::{Client, Context, describe, malformed};
use super::{api_versions, peer, routes};
use crate::broker::Shard;
use crate::net::{Close, Reply, Service};
use crate::protocol::decode_header;
use crate::replication::HELLO_KEY;
use crate::security::Principal;

pub struct Dispatcher(Rc<Client>);

impl Dispatcher {
    /// `principal` is the one that the transport has established.
    pub fn new(shard: Rc<Shard>, listener: Arc<str>, peer: SocketAddr, principal: Principal) -> Self {
        Self(Rc::new(Client::new(shard, listener, peer, principal)))
    }
}

impl Service for Dispatcher {
    fn may_be_held_back(&self, key: [u8; 2]) -> bool {
        i16::from_be_bytes(key) == ApiKey::Produce as i16
    }

    fn dispatch(&self, mut frame: Bytes) -> Result<Reply, Close> {
        let Some(&[k0, k1, v0, v1, c0, c1, c2, c3]) = frame.first_chunk() else {
            return Err(Close::Because(format!("it sent a request of {} bytes, too few for a header", frame.len())));
        };
        let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
        if key == HELLO_KEY {
            return Err(peer::greeted(&self.0, &frame));
        }
        let correlation_id = i32::from_be_bytes([c0, c1, c2, c3]);
        let mut cx = Context { version, correlation_id, client_id: Default::default(), client: self.0.clone() };
        let route = routes().find(|route| route.key == key && route.versions.contains(&version));
        match (route, ApiKey::try_from(key)) {
            (Some(route), Ok(api)) => {
                let header = decode_header(&mut frame, api.request_header_version(version));
                cx.client_id = header.map_err(|error| malformed(key, version, &error))?.client_id.unwrap_or_default();
                (route.start)(cx, frame)
            }
            (None, Ok(ApiKey::ApiVersions)) => Ok(api_versions::unsupported_version(cx)),
            _ => Err(Close::Because(format!("its {} is not supported", describe(key, version)))),
        }
    }
}
