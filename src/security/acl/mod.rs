//! Access control lists, with the meaning that Kafka's StandardAuthorizer gives them.

mod authorizer;
mod filter;
mod store;
mod terms;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use self::authorizer::{Authorizer, Caller, Rights};
pub use self::filter::{Filter, NameMatch};
pub use self::store::Acls;
pub use self::terms::{Operation, Operations, Pattern, Permission, ResourceType};
use super::Principal;
use super::audit::Escaped;

/// Stands for every name or host.
pub const WILDCARD: &str = "*";
pub const CLUSTER_NAME: &str = "kafka-cluster";
const EVERYONE: &str = "User:*";
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource<'a> {
    pub kind: ResourceType,
    pub name: &'a str,
}

impl<'a> Resource<'a> {
    pub const CLUSTER: Self = Self { kind: ResourceType::Cluster, name: CLUSTER_NAME };

    pub fn topic(name: &'a str) -> Self {
        Self { kind: ResourceType::Topic, name }
    }

    pub fn group(name: &'a str) -> Self {
        Self { kind: ResourceType::Group, name }
    }

    pub fn transactional_id(name: &'a str) -> Self {
        Self { kind: ResourceType::TransactionalId, name }
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ResourceType::Cluster => f.write_str("the cluster"),
            kind => write!(f, "{kind} {}", Escaped(self.name)),
        }
    }
}

/// Stored in records as it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub pattern: Pattern,
    pub name: String,
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    /// Refuses what could never match: a denial of that kind would only seem to protect.
    pub fn check(&self) -> Result<(), String> {
        Err(if self.name.len().max(self.principal.len()) > MAX_TEXT_BYTES {
            format!("A resource's name and a principal may each have at most {MAX_TEXT_BYTES} bytes.")
        } else if self.name.is_empty() {
            "The resource's name is empty.".into()
        } else if self.resource_type == ResourceType::Cluster && self.name != CLUSTER_NAME {
            format!("The cluster's name in an ACL is always {CLUSTER_NAME}.")
        } else if Principal::parse(&self.principal).is_none() {
            format!("The principal {} is not TYPE:NAME, such as User:alice.", Escaped(&self.principal))
        } else if self.host != WILDCARD && self.host.parse::<IpAddr>().is_err() {
            format!("The host {} is neither an IP address nor *.", Escaped(&self.host))
        } else {
            return Ok(());
        })
    }

    pub fn text_bytes(&self) -> usize {
        self.name.len() + self.principal.len() + self.host.len()
    }
}
