//! How far a connection is with its login, and what it may send meanwhile.

use std::time::Instant;

use kafka_protocol::messages::ApiKey;

use crate::api::handler::Client;
use crate::config::SaslConfig;
use crate::net::{Close, Probation};
use crate::security::audit;
use crate::security::sasl::{Mechanism, Server};

/// A client asks again if its first version was too new.
const MAX_API_VERSIONS_REQUESTS: u8 = 4;

pub enum Session {
    /// The listener has no SASL.
    Unneeded,
    Stranger {
        since: Instant,
        requests: u8,
    },
    Proving(Box<Exchange>),
    LoggedIn {
        mechanism: Mechanism,
        expires: Option<Instant>,
    },
    /// The connection closes once the client has been told.
    Refused,
}

pub struct Exchange {
    pub server: Server,
    pub since: Instant,
    /// After version 0 of the handshake, tokens come in frames of their own, without a header.
    pub is_bare: bool,
    pub is_renewal: bool,
}

impl Session {
    pub fn new(has_sasl: bool) -> Self {
        if has_sasl { Self::Stranger { since: Instant::now(), requests: 0 } } else { Self::Unneeded }
    }

    pub fn awaits_bare_token(&self) -> bool {
        matches!(self, Self::Proving(exchange) if exchange.is_bare)
    }
}

impl Client {
    /// Only for a session that is not `Unneeded`.
    pub(super) fn sasl(&self) -> &SaslConfig {
        &self.shard.node.config.access.sasl[&*self.listener]
    }

    pub fn probation(&self) -> Result<Option<Probation>, Close> {
        let since = match &*self.session.borrow() {
            Session::Unneeded | Session::LoggedIn { .. } => return Ok(None),
            Session::Refused => return Err(Close::Quietly),
            Session::Stranger { since, .. } => *since,
            Session::Proving(exchange) => exchange.since,
        };
        let sasl = self.sasl();
        Ok(Some(Probation { max_frame: sasl.max_frame, deadline: since + sasl.timeout }))
    }

    /// Whether a request with this key may be sent now.
    pub fn check_login(&self, key: i16) -> Result<(), Close> {
        let is_sasl = key == ApiKey::SaslHandshake as i16 || key == ApiKey::SaslAuthenticate as i16;
        let why = match &mut *self.session.borrow_mut() {
            Session::Unneeded => return Ok(()),
            _ if is_sasl => return Ok(()),
            Session::LoggedIn { expires, .. } if expires.is_none_or(|end| Instant::now() < end) => return Ok(()),
            Session::LoggedIn { .. } => "its login is older than connections.max.reauth.ms",
            Session::Stranger { requests, .. }
                if key == ApiKey::ApiVersions as i16 && *requests < MAX_API_VERSIONS_REQUESTS =>
            {
                *requests += 1;
                return Ok(());
            }
            _ => "it sent a request without logging in, and this listener needs SASL",
        };
        audit::failed_login((self.peer.ip(), why), format_args!("closed the connection from {}: {why}", self.peer));
        Err(Close::Quietly)
    }
}
