//! Changing ACLs and users.

use kafka_protocol::ResponseError::{InvalidRequest, PolicyViolation, ResourceNotFound};
use serde::{Deserialize, Serialize};

use super::Draft;
use crate::cluster::Refusal;
use crate::cluster::records::Record;
use crate::security::Secret;
use crate::security::acl::{Acl, Filter};
use crate::security::sasl::Mechanism;
use crate::security::scram::{Credential, Hash};

// These bound the memory of an image, and the size of a snapshot.
const MAX_ACLS: usize = 100_000;
const MAX_ACL_BYTES: usize = 16 << 20;
const MAX_USERS: usize = 50_000;
/// How many ACLs the filters of one request may look at, while brokers' heartbeats wait.
const MAX_SCANNED: usize = 4 * MAX_ACLS;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserChange {
    pub name: String,
    pub hash: Hash,
    /// `None` deletes it.
    pub credential: Option<Credential>,
}

impl Draft<'_> {
    pub fn create_acl(&mut self, acl: Acl) -> Result<(), Refusal> {
        acl.check().map_err(|problem| Refusal::new(InvalidRequest, problem))?;
        let acls = &self.image.acls;
        if acls.contains(&acl) {
            return Ok(());
        }
        if acls.count() >= MAX_ACLS || acls.text_bytes() + acl.text_bytes() > MAX_ACL_BYTES {
            let limit = format!("A cluster holds at most {MAX_ACLS} ACLs, with {MAX_ACL_BYTES} bytes of names in all.");
            return Err(Refusal::new(PolicyViolation, limit));
        }
        self.add(Record::Acl(acl));
        Ok(())
    }

    /// Returns what each filter has deleted.
    pub fn delete_acls(&mut self, filters: Vec<Filter>) -> Vec<Result<Vec<Acl>, Refusal>> {
        let mut scanned = 0;
        let delete = |filter: Filter| {
            if scanned >= MAX_SCANNED {
                return Err(Refusal::new(PolicyViolation, "The request has too many broad filters; send it in parts."));
            }
            let candidates = filter.candidates(&self.image.acls).inspect(|_| scanned += 1);
            let found: Vec<_> = candidates.filter(|acl| filter.matches(acl)).collect();
            found.iter().for_each(|acl| self.add(Record::RemoveAcl(acl.clone())));
            Ok(found)
        };
        filters.into_iter().map(delete).collect()
    }

    pub fn alter_user(&mut self, UserChange { name, hash, credential }: UserChange) -> Result<(), Refusal> {
        let users = &self.image.users;
        if credential.is_none() && users.credential(&name, hash).is_none() {
            return Err(Refusal::new(
                ResourceNotFound,
                format!("The user has no {} credential.", Mechanism::Scram(hash)),
            ));
        }
        if users.credentials(&name).is_empty() && users.count() >= MAX_USERS {
            return Err(Refusal::new(PolicyViolation, format!("A cluster holds at most {MAX_USERS} users.")));
        }
        let others = users.credentials(&name).iter().filter(|other| other.hash != hash).cloned();
        let mut credentials: Vec<_> = others.chain(credential).collect();
        credentials.sort_by_key(|credential| credential.hash);
        if users.decoy_key.is_none() {
            let key = Secret::new((self.random)().into_bytes());
            self.add(Record::DecoyKey(key));
        }
        self.add(Record::User { name, credentials });
        Ok(())
    }
}
