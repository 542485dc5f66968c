//! What the metadata and the settings allow a caller.

use std::fmt::Display;

use super::{Image, is_internal_topic};
use crate::config::BrokerConfig;
use crate::security::acl::{Acls, Caller, Operation, Operations, Resource, ResourceType, Rights};
use crate::security::scram::Users;

impl Image {
    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    pub fn users(&self) -> &Users {
        &self.users
    }

    pub fn rights(&self, config: &BrokerConfig, caller: &Caller, resource: Resource) -> Operations {
        match config.access.authorizer.as_ref().map(|authorizer| authorizer.rights(&self.acls, caller, resource)) {
            Some(Rights::Granted(operations)) => operations,
            // These hold every group's and every producer's state, whatever guards the groups themselves.
            Some(Rights::Unguarded) if resource.kind == ResourceType::Topic && is_internal_topic(resource.name) => {
                Operations::of(&[Operation::Describe, Operation::DescribeConfigs])
            }
            Some(Rights::Unguarded) | None => Operations::EVERY,
        }
    }

    /// Logs a denial, with the `request` that it was for.
    pub fn permits(
        &self,
        config: &BrokerConfig,
        caller: &Caller,
        operation: Operation,
        resource: Resource,
        request: impl Display,
    ) -> bool {
        let is_allowed = self.rights(config, caller, resource).has(operation);
        if !is_allowed {
            caller.log_denial(operation, resource, request);
        }
        is_allowed
    }
}
