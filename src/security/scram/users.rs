//! SCRAM credentials by user. Copies share their structure.

use std::sync::Arc;

use imbl::OrdMap;
use ring::hmac;

use super::{Credential, Hash, ITERATIONS};
use crate::security::Secret;
use crate::security::secret::PROCESS_KEY;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Users {
    credentials: OrdMap<Arc<str>, Arc<[Credential]>>,
    /// Makes up the salts of unknown users, which must be as steady as real ones: on every broker, and for ever.
    pub decoy_key: Option<Secret>,
}

impl Users {
    pub fn count(&self) -> usize {
        self.credentials.len()
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[Credential])> {
        self.credentials.iter().map(|(name, credentials)| (&**name, &**credentials))
    }

    /// Empty if there is no such user.
    pub fn credentials(&self, name: &str) -> &[Credential] {
        self.credentials.get(name).map_or(&[], |credentials| credentials)
    }

    pub fn credential(&self, name: &str, hash: Hash) -> Option<&Credential> {
        self.credentials(name).iter().find(|credential| credential.hash == hash)
    }

    /// Without credentials, the user is removed.
    pub fn set(&mut self, name: &str, credentials: Vec<Credential>) {
        if credentials.is_empty() {
            self.credentials.remove(name);
        } else {
            self.credentials.insert(name.into(), credentials.into());
        }
    }

    /// Stands in for an unknown user. Its keys are empty, so that no password fits.
    pub fn decoy(&self, name: &str, hash: Hash) -> Credential {
        let shared = self.decoy_key.as_ref().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key.expose()));
        let salt = hmac::sign(shared.as_ref().unwrap_or(&PROCESS_KEY), format!("{}:{name}", hash.code()).as_bytes());
        let (stored_key, server_key) = Default::default();
        Credential { hash, salt: salt.as_ref().into(), iterations: *ITERATIONS.start(), stored_key, server_key }
    }
}
