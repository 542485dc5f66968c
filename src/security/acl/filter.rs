//! Choosing ACLs to describe or delete.

use serde::{Deserialize, Serialize};

use super::{Acl, Acls, Operation, Pattern, Permission, ResourceType, WILDCARD};

/// `None` matches anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter {
    pub resource_type: Option<ResourceType>,
    pub name_match: NameMatch,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NameMatch {
    /// The same name, with any pattern.
    Any,
    /// Every ACL that applies to a resource of that name.
    Applying,
    Only(Pattern),
}

impl Filter {
    /// The one name that a match can have, if there is such.
    pub fn exact_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.name_match != NameMatch::Applying)
    }

    /// The ACLs that have to be put to `matches`.
    pub fn candidates<'a>(&'a self, acls: &'a Acls) -> Box<dyn Iterator<Item = Acl> + 'a> {
        match self.exact_name() {
            Some(name) => Box::new(acls.named(name)),
            None => Box::new(acls.iter()),
        }
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, value: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == value)
        }
        let name_fits = match (self.name_match, &self.name, acl.pattern) {
            (NameMatch::Only(wanted), _, pattern) if wanted != pattern => false,
            (NameMatch::Applying, Some(name), Pattern::Literal) => acl.name == *name || acl.name == WILDCARD,
            (NameMatch::Applying, Some(name), Pattern::Prefixed) => name.starts_with(&acl.name),
            _ => fits(&self.name, &acl.name),
        };
        name_fits
            && fits(&self.resource_type, &acl.resource_type)
            && fits(&self.principal, &acl.principal)
            && fits(&self.host, &acl.host)
            && fits(&self.operation, &acl.operation)
            && fits(&self.permission, &acl.permission)
    }
}
