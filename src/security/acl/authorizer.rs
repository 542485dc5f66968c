//! From the ACLs and the settings to a decision.

use std::collections::HashSet;
use std::net::IpAddr;

use super::{Acls, Operation, Operations, Resource, ResourceType};
use crate::security::{Principal, audit};

#[derive(Clone, Debug)]
pub struct Authorizer {
    pub super_users: HashSet<Principal>,
    /// `allow.everyone.if.no.acl.found`
    pub open_by_default: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub principal: Principal,
    pub host: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    Granted(Operations),
    /// No ACL mentions the resource, and that leaves it open.
    Unguarded,
}

impl Authorizer {
    pub fn rights(&self, acls: &Acls, caller: &Caller, resource: Resource) -> Rights {
        if self.super_users.contains(&caller.principal) {
            return Rights::Granted(Operations::EVERY);
        }
        match acls.on_resource(caller, resource) {
            findings if !findings.any && self.open_by_default => Rights::Unguarded,
            findings => Rights::Granted(findings.allowed.without(findings.denied)),
        }
    }

    /// Whether there could be a resource of this kind on which `operation` is allowed.
    pub fn allows_on_some(&self, acls: &Acls, caller: &Caller, operation: Operation, kind: ResourceType) -> bool {
        // Only a wildcard matches the empty name.
        match self.rights(acls, caller, Resource { kind, name: "" }) {
            Rights::Granted(operations) => operations.has(operation) || acls.allow_on_some(caller, operation, kind),
            Rights::Unguarded => true,
        }
    }
}

impl Caller {
    /// `request` is what the caller sent.
    pub fn log_denial(&self, operation: Operation, resource: Resource, request: impl std::fmt::Display) {
        let (principal, host) = (&self.principal, self.host.to_canonical());
        let line = format_args!("denied {operation} on {resource} to {principal} from {host}, for {request}");
        audit::denial((self, operation, resource), line);
    }
}
