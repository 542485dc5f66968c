//! Values that must not be printed, or compared in a time that depends on them.

use std::fmt;
use std::sync::LazyLock;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

/// Known to this process only.
pub(super) static PROCESS_KEY: LazyLock<hmac::Key> =
    LazyLock::new(|| hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()));

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// Stands for the secret within this process, and has a fixed length.
    pub fn fingerprint(&self) -> Self {
        Self::new(hmac::sign(&PROCESS_KEY, &self.0).as_ref())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        is_same(&self.0, &other.0)
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// Compares keyed hashes in constant time, so that the time tells nothing of where the two differ.
pub(super) fn is_same(a: &[u8], b: &[u8]) -> bool {
    hmac::verify(&PROCESS_KEY, a, hmac::sign(&PROCESS_KEY, b).as_ref()).is_ok()
}

pub(super) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("a kernel with io_uring has getrandom");
    bytes
}
