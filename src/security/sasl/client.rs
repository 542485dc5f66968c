//! The side that logs in.

use super::{Mechanism, decode, encode, field, new_nonce};
use crate::security::Secret;
use crate::security::scram::{Credential, Hash, ITERATIONS};

/// No channel binding, and no other user to act as.
const HEADER: &str = "n,,";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

pub struct Client(State);

enum State {
    SentPassword,
    SentName { hash: Hash, password: Secret, nonce: String, bare: String },
    SentProof { signature: Secret },
    Ended,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadServer {
    #[error("the server's SASL message is malformed")]
    Malformed,
    #[error("the server asks for {0} iterations of SCRAM, and Kafka allows 4096 to 16384")]
    Iterations(u32),
    #[error("the server could not prove that it knows the password")]
    Unproven,
}

impl Client {
    /// With the first token to send.
    pub fn start(login: &Login) -> (Self, Vec<u8>) {
        Self::start_with_nonce(login, new_nonce())
    }

    pub(super) fn start_with_nonce(Login { mechanism, user, password }: &Login, nonce: String) -> (Self, Vec<u8>) {
        let &Mechanism::Scram(hash) = mechanism else {
            return (Self(State::SentPassword), [b"\0", user.as_bytes(), b"\0", password.expose()].concat());
        };
        let bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let token = format!("{HEADER}{bare}").into();
        (Self(State::SentName { hash, password: password.clone(), nonce, bare }), token)
    }

    /// Takes the server's token, and returns the next to send, or `None` once logged in.
    /// For SCRAM it runs PBKDF2, so a shard must hand it to a helper thread.
    pub fn step(&mut self, token: &[u8]) -> Result<Option<Vec<u8>>, BadServer> {
        let message = str::from_utf8(token).map_err(|_| BadServer::Malformed)?;
        match std::mem::replace(&mut self.0, State::Ended) {
            State::SentPassword => Ok(None),
            State::SentName { hash, password, nonce, bare } => {
                let (nonce, salt, iterations) = parse_challenge(message, &nonce).ok_or(BadServer::Malformed)?;
                if !ITERATIONS.contains(&iterations) {
                    return Err(BadServer::Iterations(iterations));
                }
                let salted = hash.salt_password(password.expose(), &salt, iterations);
                let credential = Credential::new(hash, salt, iterations, &salted);
                let unproven = format!("c={},r={nonce}", encode(HEADER));
                let transcript = format!("{bare},{message},{unproven}");
                self.0 = State::SentProof { signature: credential.server_signature(&transcript) };
                Ok(Some(format!("{unproven},p={}", encode(credential.proof(&salted, &transcript))).into()))
            }
            State::SentProof { signature } => {
                let given = field(&mut message.split(','), "v=").and_then(decode).map(Secret::new);
                if given == Some(signature) { Ok(None) } else { Err(BadServer::Unproven) }
            }
            State::Ended => Err(BadServer::Malformed),
        }
    }
}

fn parse_challenge<'a>(message: &'a str, own_nonce: &str) -> Option<(&'a str, Vec<u8>, u32)> {
    let mut fields = message.split(',');
    let nonce = field(&mut fields, "r=").filter(|nonce| nonce.starts_with(own_nonce))?;
    Some((nonce, decode(field(&mut fields, "s=")?)?, field(&mut fields, "i=")?.parse().ok()?))
}
