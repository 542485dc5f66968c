//! Requests about groups and their offsets.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod coordinator;
mod delete_groups;
mod describe_groups;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;
mod txn_offset_commit;

use kafka_protocol::messages::*;

use super::handler::{Route, route};

pub const ROUTES: &[Route] = &[
    route::<OffsetCommitRequest>(),
    route::<TxnOffsetCommitRequest>(),
    route::<OffsetFetchRequest>(),
    route::<FindCoordinatorRequest>(),
    route::<JoinGroupRequest>(),
    route::<HeartbeatRequest>(),
    route::<LeaveGroupRequest>(),
    route::<SyncGroupRequest>(),
    route::<DescribeGroupsRequest>(),
    route::<ListGroupsRequest>(),
    route::<DeleteGroupsRequest>(),
    route::<OffsetDeleteRequest>(),
    route::<ConsumerGroupHeartbeatRequest>(),
    route::<ConsumerGroupDescribeRequest>(),
];
