//! What one listener accepts.

use std::collections::HashMap;

use super::Mechanism;
use crate::security::Secret;
use crate::security::scram::{Credential, Hash, Users};
use crate::security::secret::is_same;

/// A listener's mechanisms, and the users that its settings name.
#[derive(Clone, Debug, Default)]
pub struct Realm {
    mechanisms: Vec<Mechanism>,
    /// Keyed hashes of the passwords, so that the time of a check does not tell their lengths.
    plain: HashMap<String, Secret>,
    scram: Users,
}

impl Realm {
    pub fn new(mechanisms: Vec<Mechanism>) -> Self {
        Self { mechanisms, ..Self::default() }
    }

    pub fn mechanisms(&self) -> &[Mechanism] {
        &self.mechanisms
    }

    /// Runs PBKDF2 for a SCRAM user.
    pub fn add_user(&mut self, mechanism: Mechanism, name: &str, password: &Secret) {
        match mechanism {
            Mechanism::Plain => drop(self.plain.insert(name.into(), password.fingerprint())),
            Mechanism::Scram(hash) => {
                let others = self.scram.credentials(name).iter().filter(|other| other.hash != hash).cloned();
                let credentials = others.chain([Credential::from_password(hash, password.expose())]).collect();
                self.scram.set(name, credentials);
            }
        }
    }

    pub fn has_plain_password(&self, name: &str, password: &[u8]) -> bool {
        is_same(Secret::new(password).fingerprint().expose(), self.plain.get(name).map_or(&[], Secret::expose))
    }

    /// A credential in the metadata, `stored`, replaces the one from the settings.
    pub fn credential<'a>(&'a self, stored: &'a Users, name: &str, hash: Hash) -> Option<&'a Credential> {
        let credential = stored.credential(name, hash).or(self.scram.credential(name, hash));
        credential.filter(|_| self.mechanisms.contains(&Mechanism::Scram(hash)))
    }
}
