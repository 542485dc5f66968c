//! The side that checks. No step runs PBKDF2.

use super::{Mechanism, Realm, decode, encode, field, new_nonce};
use crate::security::Principal;
use crate::security::scram::{Credential, Hash, Users};

pub struct Server {
    mechanism: Mechanism,
    state: State,
}

enum State {
    Fresh,
    Challenged(Box<Challenge>),
    Ended,
}

struct Challenge {
    user: String,
    credential: Credential,
    /// What the client's last message must repeat.
    binding: String,
    nonce: String,
    transcript: String,
}

pub enum Step {
    /// Send this, and pass the answer to `step`.
    Challenge(Vec<u8>),
    /// Send `reply`, even if it is empty.
    Done { principal: Principal, reply: Vec<u8> },
}

/// Its text is fit for the client, and is the same for an unknown user as for a wrong password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the user name or the password is wrong")]
    Credentials { user: String },
    #[error("a user cannot act as another")]
    Impersonation,
    #[error("delegation tokens are not supported")]
    DelegationToken,
    #[error("the message is not valid {0}")]
    Malformed(Mechanism),
}

impl Server {
    /// `None` if `realm` does not offer the mechanism.
    pub fn new(realm: &Realm, mechanism: &str) -> Option<Self> {
        let mechanism = realm.mechanisms().iter().copied().find(|offered| offered.name() == mechanism)?;
        Some(Self { mechanism, state: State::Fresh })
    }

    pub fn mechanism(&self) -> Mechanism {
        self.mechanism
    }

    /// `stored` are the users in the metadata. After `Done` or a failure, every step fails.
    pub fn step(&mut self, realm: &Realm, stored: &Users, token: &[u8]) -> Result<Step, Failure> {
        let step = match (std::mem::replace(&mut self.state, State::Ended), self.mechanism, str::from_utf8(token)) {
            (State::Fresh, Mechanism::Plain, Ok(message)) => plain(realm, message),
            (State::Fresh, Mechanism::Scram(hash), Ok(message)) => self.challenge(realm, stored, hash, message),
            (State::Challenged(challenge), _, Ok(message)) => challenge.check(message),
            _ => None,
        };
        step.unwrap_or(Err(Failure::Malformed(self.mechanism)))
    }

    fn challenge(&mut self, realm: &Realm, stored: &Users, hash: Hash, message: &str) -> Option<Result<Step, Failure>> {
        // `y` is a client that could bind the channel, and sees that we cannot.
        let (acting_as, bare) = message.strip_prefix("n,").or(message.strip_prefix("y,"))?.split_once(',')?;
        let mut fields = bare.split(',');
        let user = unescape(field(&mut fields, "n=")?)?;
        let client_nonce = field(&mut fields, "r=").filter(|nonce| !nonce.is_empty())?;
        if !acting_as.is_empty() && unescape(acting_as.strip_prefix("a=")?)? != user {
            return Some(Err(Failure::Impersonation));
        }
        if fields.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Some(Err(Failure::DelegationToken));
        }
        // Made in either case, so that both take the same time.
        let decoy = stored.decoy(&user, hash);
        let credential = realm.credential(stored, &user, hash).unwrap_or(&decoy).clone();
        let nonce = format!("{client_nonce}{}", new_nonce());
        let reply = format!("r={nonce},s={},i={}", encode(&credential.salt), credential.iterations);
        let (binding, transcript) = (encode(&message[..message.len() - bare.len()]), format!("{bare},{reply}"));
        self.state = State::Challenged(Box::new(Challenge { user, credential, binding, nonce, transcript }));
        Some(Ok(Step::Challenge(reply.into())))
    }
}

impl Challenge {
    fn check(self, message: &str) -> Option<Result<Step, Failure>> {
        let (unproven, proof) = message.rsplit_once(",p=")?;
        let mut fields = unproven.split(',');
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if field(&mut fields, "c=")? != self.binding || !field(&mut fields, "r=")?.ends_with(&self.nonce) {
            return None;
        }
        let transcript = format!("{},{unproven}", self.transcript);
        if !self.credential.accepts(&decode(proof)?, &transcript) {
            return Some(Err(Failure::Credentials { user: self.user }));
        }
        let reply = format!("v={}", encode(self.credential.server_signature(&transcript).expose()));
        Some(Ok(Step::Done { principal: Principal::user(&self.user), reply: reply.into() }))
    }
}

fn plain(realm: &Realm, message: &str) -> Option<Result<Step, Failure>> {
    let [acting_as, user, password] = message.splitn(4, '\0').collect::<Vec<_>>()[..] else { return None };
    Some(if !acting_as.is_empty() && acting_as != user {
        Err(Failure::Impersonation)
    } else if realm.has_plain_password(user, password.as_bytes()) {
        Ok(Step::Done { principal: Principal::user(user), reply: Vec::new() })
    } else {
        Err(Failure::Credentials { user: user.into() })
    })
}

fn unescape(name: &str) -> Option<String> {
    let is_valid = name.split('=').skip(1).all(|rest| rest.starts_with("2C") || rest.starts_with("3D"));
    (is_valid && !name.is_empty()).then(|| name.replace("=2C", ",").replace("=3D", "="))
}
