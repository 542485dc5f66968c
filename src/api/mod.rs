//! Kafka's requests, one file each: route to the owning shards, and answer.

mod access;
mod admin;
mod api_versions;
mod coordinator;
mod describe_producers;
mod dispatch;
mod errors;
mod fetch;
mod group;
mod handler;
mod import;
mod leaders;
mod list_offsets;
mod offset_for_leader_epoch;
mod peer;
mod produce;
mod scatter;
mod security;
mod throttle;
mod txn;

use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeProducersRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest,
};

pub use dispatch::Dispatcher;
use handler::{Route, route};

const ROUTES: &[Route] = &[
    produce::ROUTE,
    fetch::ROUTE,
    route::<ApiVersionsRequest>(),
    route::<DescribeProducersRequest>(),
    route::<ListOffsetsRequest>(),
    route::<OffsetForLeaderEpochRequest>(),
];

/// Kafka's requests, which ApiVersions lists.
fn routes() -> impl Iterator<Item = &'static Route> {
    ROUTES.iter().chain(admin::ROUTES).chain(group::ROUTES).chain(txn::ROUTES).chain(security::ROUTES)
}
