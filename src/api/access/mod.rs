//! What each request needs of its caller. A request has no route unless it is `Guarded`.

mod cluster;
mod groups;
mod offsets;
#[cfg(test)]
mod tests;
mod topics;
mod transactions;

use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::handler::{Context, Handler, describe};
use crate::cluster::{Image, Topic};
use crate::security::acl::{CLUSTER_NAME, Operation, Resource, ResourceType};

/// The right that a request is chiefly about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Open,
    Needs(Operation, ResourceType),
}

pub trait Guarded: Handler {
    const RULE: Rule;

    /// Takes the place of `handle` when there is an authorizer. It has `handle` do only what the caller may ask, and
    /// takes from the answer what the caller may not see.
    async fn guard(self, cx: &Context) -> Self::Response;
}

/// For a request that is allowed or refused as a whole, and whose response has an `error_code`.
macro_rules! guard_whole {
    ($request:ty, $operation:ident, Cluster) => {
        guard_whole!($request, $operation, Cluster, |_| crate::security::acl::CLUSTER_NAME);
    };
    ($request:ty, $operation:ident, $kind:ident, $name:expr) => {
        impl Guarded for $request {
            const RULE: Rule = Rule::Needs($operation, $kind);

            async fn guard(self, cx: &Context) -> Self::Response {
                let name: fn(&Self) -> &str = $name;
                match cx.admit(name(&self)) {
                    Ok(()) => self.handle(cx).await,
                    Err(error) => Self::Response::default().with_error_code(error.code()),
                }
            }
        }
    };
}
use guard_whole;

impl Context {
    pub fn has_authorizer(&self) -> bool {
        self.config().access.authorizer.is_some()
    }

    /// Applies the request's own rule to the resource called `name`.
    pub fn admit(&self, name: &str) -> Result<(), ResponseError> {
        match self.route.rule {
            Rule::Open => Ok(()),
            Rule::Needs(operation, kind) => self.require(operation, Resource { kind, name }),
        }
    }

    /// Finds a topic for Produce or Fetch, which have no `guard` and check each topic as they come to it.
    pub fn topic_by_name<'a>(&self, image: &'a Image, name: &str) -> Result<&'a Arc<Topic>, ResponseError> {
        self.admit(name).and_then(|()| image.topic(name).ok_or(ResponseError::UnknownTopicOrPartition))
    }

    pub fn topic_by_id<'a>(&self, image: &'a Image, id: Uuid) -> Result<&'a Arc<Topic>, ResponseError> {
        let topic = image.topic_by_id(id).ok_or(ResponseError::UnknownTopicId)?;
        self.admit(&topic.name).map(|()| topic)
    }

    fn admit_to_cluster(&self) -> Result<(), ResponseError> {
        self.admit(CLUSTER_NAME)
    }

    /// Logs a denial.
    pub fn require(&self, operation: Operation, resource: Resource) -> Result<(), ResponseError> {
        if self.may(operation, resource) {
            return Ok(());
        }
        let request = std::fmt::from_fn(|f| write!(f, "its {}", describe(self.route.key, self.version)));
        self.client.caller.borrow().log_denial(operation, resource, request);
        Err(match resource.kind {
            ResourceType::Topic => ResponseError::TopicAuthorizationFailed,
            ResourceType::Group => ResponseError::GroupAuthorizationFailed,
            ResourceType::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            _ => ResponseError::ClusterAuthorizationFailed,
        })
    }

    /// Logs nothing: it is for what the caller did not name, or can get in another way.
    pub fn may(&self, operation: Operation, resource: Resource) -> bool {
        !self.has_authorizer()
            || self
                .shard()
                .with_image(|it| it.rights(self.config(), &self.client.caller.borrow(), resource).has(operation))
    }

    /// A response's "authorized operations".
    pub fn operations(&self, asked: bool, resource: Resource) -> i32 {
        match asked {
            false => i32::MIN,
            true if resource == Resource::CLUSTER && !self.may(Operation::Describe, resource) => 0,
            true => self
                .shard()
                .with_image(|image| image.rights(self.config(), &self.client.caller.borrow(), resource))
                .bits_for(resource.kind),
        }
    }
}

/// Takes out the items that `check` refuses, and returns them with their error codes.
fn take_refused<T>(items: &mut Vec<T>, check: impl Fn(&T) -> Result<(), ResponseError>) -> Vec<(T, i16)> {
    let mut refused = Vec::new();
    for item in std::mem::take(items) {
        match check(&item) {
            Ok(()) => items.push(item),
            Err(error) => refused.push((item, error.code())),
        }
    }
    refused
}

/// Says in words what the code says, for responses whose message clients show in its place.
fn denied() -> Option<kafka_protocol::protocol::StrBytes> {
    Some("Authorization failed.".into())
}
