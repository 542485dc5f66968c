//! Requests to the group coordinator, and the consumers' messages that travel inside them.

use crate::protocol::layout::{BOOL, BYTES, INT8, INT32, INT32S, INT64, Layout, STRING, STRINGS, UUID, field, structs};

pub const FIND_COORDINATOR: &Layout =
    &[field("key", STRING).until(3), field("key_type", INT8).since(1), field("coordinator_keys", STRINGS).since(4)];

pub const JOIN_GROUP: &Layout = &[
    field("group_id", STRING),
    field("session_timeout_ms", INT32),
    field("rebalance_timeout_ms", INT32).since(1),
    field("member_id", STRING),
    field("group_instance_id", STRING).since(5),
    field("protocol_type", STRING),
    structs("protocols", &[field("name", STRING), field("metadata", BYTES)]),
    field("reason", STRING).since(8),
];

pub const SYNC_GROUP: &Layout = &[
    field("group_id", STRING),
    field("generation_id", INT32),
    field("member_id", STRING),
    field("group_instance_id", STRING).since(3),
    field("protocol_type", STRING).since(5),
    field("protocol_name", STRING).since(5),
    structs("assignments", &[field("member_id", STRING), field("assignment", BYTES)]),
];

pub const HEARTBEAT: &Layout = &[
    field("group_id", STRING),
    field("generation_id", INT32),
    field("member_id", STRING),
    field("group_instance_id", STRING).since(3),
];

pub const LEAVE_GROUP: &Layout = &[
    field("group_id", STRING),
    field("member_id", STRING).until(2),
    structs(
        "members",
        &[field("member_id", STRING), field("group_instance_id", STRING), field("reason", STRING).since(5)],
    )
    .since(3),
];

pub const OFFSET_COMMIT: &Layout = &[
    field("group_id", STRING),
    field("generation_id_or_member_epoch", INT32),
    field("member_id", STRING),
    field("group_instance_id", STRING).since(7),
    field("retention_time_ms", INT64).until(4),
    structs(
        "topics",
        &[
            field("name", STRING),
            structs(
                "partitions",
                &[
                    field("partition_index", INT32),
                    field("committed_offset", INT64),
                    field("committed_leader_epoch", INT32).since(6),
                    field("committed_metadata", STRING),
                ],
            ),
        ],
    ),
];

pub const OFFSET_FETCH: &Layout = &[
    field("group_id", STRING).until(7),
    structs("topics", TOPIC_PARTITIONS).until(7),
    structs(
        "groups",
        &[
            field("group_id", STRING),
            field("member_id", STRING).since(9),
            field("member_epoch", INT32).since(9),
            structs("topics", TOPIC_PARTITIONS),
        ],
    )
    .since(8),
    field("require_stable", BOOL).since(7),
];

pub const OFFSET_DELETE: &Layout = &[
    field("group_id", STRING),
    structs("topics", &[field("name", STRING), structs("partitions", &[field("partition_index", INT32)])]),
];

pub const LIST_GROUPS: &Layout = &[field("states_filter", STRINGS).since(4), field("types_filter", STRINGS).since(5)];

pub const DESCRIBE_GROUPS: &Layout = &[field("groups", STRINGS), field("include_authorized_operations", BOOL).since(3)];

pub const DELETE_GROUPS: &Layout = &[field("groups_names", STRINGS)];

pub const CONSUMER_GROUP_HEARTBEAT: &Layout = &[
    field("group_id", STRING),
    field("member_id", STRING),
    field("member_epoch", INT32),
    field("instance_id", STRING),
    field("rack_id", STRING),
    field("rebalance_timeout_ms", INT32),
    field("subscribed_topic_names", STRINGS),
    field("subscribed_topic_regex", STRING).since(1),
    field("server_assignor", STRING),
    structs("topic_partitions", &[field("topic_id", UUID), field("partitions", INT32S)]),
];

pub const CONSUMER_GROUP_DESCRIBE: &Layout =
    &[field("group_ids", STRINGS), field("include_authorized_operations", BOOL)];

pub const SUBSCRIPTION: &Layout = &[
    field("topics", STRINGS),
    field("user_data", BYTES),
    structs("owned_partitions", TOPIC_PARTITIONS).since(1),
    field("generation_id", INT32).since(2),
    field("rack_id", STRING).since(3),
];

const TOPIC_PARTITIONS: &Layout = &[field("topic", STRING), field("partitions", INT32S)];
