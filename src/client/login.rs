//! Logging in by Kafka's SaslHandshake and SaslAuthenticate, without I/O: frames in, frames out.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::{Request, StrBytes};

use super::codec::{decode_response, encode_request};
use super::error::error_name;
use crate::security::sasl::{Client, Login};

/// Of both requests. Every broker since Kafka 2.2 serves it.
pub(super) const VERSION: i16 = 1;
const CORRELATION_ID: i32 = 0;
pub const MAX_RESPONSE_BYTES: usize = 64 << 10;

pub struct LoggingIn {
    login: Login,
    client_id: StrBytes,
    /// `None` until the mechanism is agreed.
    client: Option<Client>,
}

impl LoggingIn {
    /// With the first frame to send.
    pub fn start(login: Login, client_id: StrBytes) -> (Self, Vec<u8>) {
        let request = SaslHandshakeRequest::default().with_mechanism(login.mechanism.name().into());
        let this = Self { login, client_id, client: None };
        let frame = this.encode(&request);
        (this, frame)
    }

    /// Takes a response without its length. Returns the next frame to send, or `None` once logged in.
    /// It may run PBKDF2.
    pub fn step(&mut self, response: Bytes) -> Result<Option<Vec<u8>>, String> {
        let token = self
            .next_token(response)
            .map_err(|why| format!("cannot log in as {:?} by {}: {why}", self.login.user, self.login.mechanism))?;
        Ok(token.map(|token| self.encode(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()))))
    }

    fn next_token(&mut self, response: Bytes) -> Result<Option<Vec<u8>>, String> {
        if let Some(client) = &mut self.client {
            let response = decode::<SaslAuthenticateRequest>(response)?;
            return match (ResponseError::try_from_code(response.error_code), response.error_message) {
                (None, _) => client.step(&response.auth_bytes).map_err(|error| error.to_string()),
                (Some(_), Some(message)) if !message.is_empty() => Err(message.escape_debug().to_string()),
                (Some(error), _) => Err(error_name(error)),
            };
        }
        let response = decode::<SaslHandshakeRequest>(response)?;
        match ResponseError::try_from_code(response.error_code) {
            None => {
                let (client, token) = Client::start(&self.login);
                self.client = Some(client);
                Ok(Some(token))
            }
            Some(ResponseError::UnsupportedSaslMechanism) => {
                Err(format!("the listener offers only {}", listed(&response.mechanisms)))
            }
            Some(ResponseError::IllegalSaslState) => Err("the listener does not use SASL".into()),
            Some(error) => Err(error_name(error)),
        }
    }

    fn encode(&self, request: &impl Request) -> Vec<u8> {
        let mut frame = Vec::new();
        encode_request(&mut frame, request, VERSION, CORRELATION_ID, &self.client_id).expect("its fields are short");
        frame
    }
}

pub(super) fn listed(mechanisms: &[StrBytes]) -> String {
    mechanisms.iter().map(|name| name.escape_debug().to_string()).collect::<Vec<_>>().join(", ")
}

fn decode<R: Request>(response: Bytes) -> Result<R::Response, String> {
    decode_response::<R>(response, VERSION, CORRELATION_ID).map_err(|error| error.to_string())
}
