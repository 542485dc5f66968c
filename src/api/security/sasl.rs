//! SaslHandshake and SaslAuthenticate, for the first login and for its renewals (KIP-368).

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError::{IllegalSaslState, SaslAuthenticationFailed, UnsupportedSaslMechanism};
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::session::{Exchange, Session};
use crate::api::handler::{Client, Context, Handler};
use crate::cluster::Refusal;
use crate::net::{Close, Manner, Reply};
use crate::runtime::sleep;
use crate::security::audit::{self, Escaped};
use crate::security::sasl::{Failure, Server, Step};

impl Handler for SaslHandshakeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, cx: &Context) -> SaslHandshakeResponse {
        let (client, mut session) = (&cx.client, cx.client.session.borrow_mut());
        let out_of_turn = SaslHandshakeResponse::default().with_error_code(IllegalSaslState.code());
        let (since, renewed) = match *session {
            Session::Stranger { since, .. } => (since, None),
            Session::LoggedIn { mechanism, expires: Some(_) } if cx.version >= 1 => (Instant::now(), Some(mechanism)),
            Session::Unneeded | Session::LoggedIn { .. } => return out_of_turn,
            Session::Proving(_) | Session::Refused => {
                *session = Session::Refused;
                return out_of_turn;
            }
        };
        let realm = &client.sasl().realm;
        let offered = realm.mechanisms().iter().map(|mechanism| mechanism.name().into());
        let response = SaslHandshakeResponse::default().with_mechanisms(offered.collect());
        let server = Server::new(realm, &self.mechanism).filter(|it| renewed.is_none_or(|same| same == it.mechanism()));
        let Some(server) = server else {
            *session = Session::Refused;
            log_failure(client, &format!("it cannot use the mechanism {}", Escaped(&self.mechanism)));
            return response.with_error_code(UnsupportedSaslMechanism.code());
        };
        let exchange = Exchange { server, since, is_bare: cx.version == 0, is_renewal: renewed.is_some() };
        *session = Session::Proving(Box::new(exchange));
        response
    }
}

impl Handler for SaslAuthenticateRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, cx: &Context) -> SaslAuthenticateResponse {
        let response = SaslAuthenticateResponse::default().with_error_message(None);
        match exchange(&cx.client, &self.auth_bytes).await {
            Ok((token, lifetime)) => {
                let lifetime = lifetime.filter(|_| cx.version >= 1).map_or(0, |lifetime| lifetime.as_millis() as i64);
                response.with_auth_bytes(token.into()).with_session_lifetime_ms(lifetime)
            }
            Err(Refusal { error, message }) => {
                response.with_error_code(error.code()).with_error_message(Some(message.into()))
            }
        }
    }
}

/// Answers a token that came without a header. Closing is then the only way to refuse.
pub fn bare_token(client: Rc<Client>, token: Bytes) -> Reply {
    let response = async move {
        let (reply, _) = exchange(&client, &token).await.map_err(|_| Close::Quietly)?;
        Ok(Some(Bytes::from([&(reply.len() as u32).to_be_bytes(), &reply[..]].concat()).into()))
    };
    Reply { response: Box::pin(response), manner: Manner::Exclusive }
}

/// The token to send back, and how long the login lasts if it is complete and expires.
async fn exchange(client: &Client, token: &[u8]) -> Result<(Vec<u8>, Option<Duration>), Refusal> {
    let out_of_turn = || Refusal::new(IllegalSaslState, "SaslAuthenticate must follow a SaslHandshake.");
    let mut exchange = match client.session.replace(Session::Refused) {
        Session::Proving(exchange) => exchange,
        settled @ (Session::Unneeded | Session::LoggedIn { .. }) => {
            client.session.replace(settled);
            return Err(out_of_turn());
        }
        Session::Stranger { .. } | Session::Refused => return Err(out_of_turn()),
    };
    let (sasl, mechanism) = (client.sasl(), exchange.server.mechanism());
    let failure = match client.shard.with_image(|image| exchange.server.step(&sasl.realm, image.users(), token)) {
        Ok(Step::Challenge(challenge)) => {
            client.session.replace(Session::Proving(exchange));
            return Ok((challenge, None));
        }
        Ok(Step::Done { principal, .. }) if exchange.is_renewal && principal != client.caller.borrow().principal => {
            Failure::Impersonation
        }
        Ok(Step::Done { principal, reply }) => {
            let lifetime = sasl.lifetime(mechanism);
            let expires = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
            client.caller.borrow_mut().principal = principal;
            client.session.replace(Session::LoggedIn { mechanism, expires });
            return Ok((reply, lifetime));
        }
        Err(failure) => failure,
    };
    match &failure {
        Failure::Credentials { user } => log_failure(client, &format!("{mechanism} as {}: {failure}", Escaped(user))),
        _ => log_failure(client, &format!("{mechanism}: {failure}")),
    }
    sleep(sasl.failure_delay).await;
    Err(Refusal::new(SaslAuthenticationFailed, format!("Authentication failed: {failure}.")))
}

fn log_failure(client: &Client, why: &str) {
    audit::failed_login((client.peer.ip(), why), format_args!("a login from {} failed: {why}", client.peer));
}
