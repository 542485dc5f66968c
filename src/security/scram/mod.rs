//! SCRAM's keys (RFC 5802), and the users that have them.

mod users;

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

pub use self::users::Users;
use super::Secret;
use super::secret::{is_same, random};

/// As in Kafka.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;
const SALT_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn from_wire(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| hash.code() == code)
    }

    pub fn code(self) -> i8 {
        self as i8 + 1
    }

    pub fn bytes(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    /// PBKDF2, which takes milliseconds and so never runs on a shard.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: u32) -> Secret {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let mut salted = vec![0; self.bytes()];
        pbkdf2::derive(algorithm, NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN), salt, password, &mut salted);
        Secret::new(salted)
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn sign(self, key: &Secret, message: &[u8]) -> Secret {
        Secret::new(hmac::sign(&hmac::Key::new(self.algorithm(), key.expose()), message).as_ref())
    }

    fn digest(self, key: &[u8]) -> Secret {
        Secret::new(digest::digest(self.algorithm().digest_algorithm(), key).as_ref())
    }
}

pub fn new_salt() -> Vec<u8> {
    random::<SALT_BYTES>().into()
}

/// Enough to check a password, and not enough to log in. Stored in records as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub hash: Hash,
    pub salt: Vec<u8>,
    pub iterations: u32,
    stored_key: Secret,
    server_key: Secret,
}

impl Credential {
    pub fn new(hash: Hash, salt: Vec<u8>, iterations: u32, salted_password: &Secret) -> Self {
        let stored_key = hash.digest(hash.sign(salted_password, b"Client Key").expose());
        Self { hash, salt, iterations, stored_key, server_key: hash.sign(salted_password, b"Server Key") }
    }

    /// Runs PBKDF2.
    pub fn from_password(hash: Hash, password: &[u8]) -> Self {
        let (salt, iterations) = (new_salt(), *ITERATIONS.start());
        let salted = hash.salt_password(password, &salt, iterations);
        Self::new(hash, salt, iterations, &salted)
    }

    /// Runs PBKDF2.
    pub fn has_password(&self, password: &[u8]) -> bool {
        let salted = self.hash.salt_password(password, &self.salt, self.iterations);
        Self::new(self.hash, Vec::new(), self.iterations, &salted).stored_key == self.stored_key
    }

    /// `transcript` is the RFC's AuthMessage.
    pub(super) fn proof(&self, salted_password: &Secret, transcript: &str) -> Vec<u8> {
        self.mask(self.hash.sign(salted_password, b"Client Key").expose(), transcript)
    }

    pub(super) fn accepts(&self, proof: &[u8], transcript: &str) -> bool {
        let stored_key = self.hash.digest(&self.mask(proof, transcript));
        proof.len() == self.hash.bytes() && is_same(stored_key.expose(), self.stored_key.expose())
    }

    pub(super) fn server_signature(&self, transcript: &str) -> Secret {
        self.hash.sign(&self.server_key, transcript.as_bytes())
    }

    /// Turns the client's key into its proof, and back.
    fn mask(&self, bytes: &[u8], transcript: &str) -> Vec<u8> {
        let signature = self.hash.sign(&self.stored_key, transcript.as_bytes());
        bytes.iter().zip(signature.expose()).map(|(a, b)| a ^ b).collect()
    }
}
