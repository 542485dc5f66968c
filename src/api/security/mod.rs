//! Logging in, and requests about users and ACLs.

mod acls;
mod sasl;
mod session;
mod users;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeUserScramCredentialsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};

pub use self::sasl::bare_token;
pub use self::session::Session;
use super::handler::{Route, route};
use crate::cluster::Refusal;

pub const ROUTES: &[Route] = &[
    route::<AlterUserScramCredentialsRequest>(),
    route::<CreateAclsRequest>(),
    route::<DeleteAclsRequest>(),
    route::<DescribeAclsRequest>(),
    route::<DescribeUserScramCredentialsRequest>(),
    route::<SaslAuthenticateRequest>(),
    route::<SaslHandshakeRequest>(),
];

/// Of users or ACLs in one request, as in Kafka. The controller does nothing else while it makes them.
const MAX_CHANGES: usize = 10_000;

fn too_many_changes() -> Refusal {
    Refusal::new(ResponseError::PolicyViolation, format!("One request may make at most {MAX_CHANGES} changes."))
}
