//! Requests about transactions.

use crate::protocol::layout::{BOOL, INT16, INT32, INT32S, INT64, Kind, Layout, STRING, STRINGS, field, structs};

pub const ADD_PARTITIONS_TO_TXN: &Layout = &[
    structs(
        "transactions",
        &[
            field("transactional_id", STRING),
            field("producer_id", INT64),
            field("producer_epoch", INT16),
            field("verify_only", BOOL),
            structs("topics", TOPIC_PARTITIONS),
        ],
    )
    .since(4),
    field("transactional_id", STRING).until(3),
    field("producer_id", INT64).until(3),
    field("producer_epoch", INT16).until(3),
    structs("topics", TOPIC_PARTITIONS).until(3),
];

pub const ADD_OFFSETS_TO_TXN: &Layout = &[
    field("transactional_id", STRING),
    field("producer_id", INT64),
    field("producer_epoch", INT16),
    field("group_id", STRING),
];

pub const END_TXN: &Layout = &[
    field("transactional_id", STRING),
    field("producer_id", INT64),
    field("producer_epoch", INT16),
    field("committed", BOOL),
];

pub const WRITE_TXN_MARKERS: &Layout = &[structs(
    "markers",
    &[
        field("producer_id", INT64),
        field("producer_epoch", INT16),
        field("transaction_result", BOOL),
        structs("topics", TOPIC_PARTITIONS),
        field("coordinator_epoch", INT32),
    ],
)];

pub const TXN_OFFSET_COMMIT: &Layout = &[
    field("transactional_id", STRING),
    field("group_id", STRING),
    field("producer_id", INT64),
    field("producer_epoch", INT16),
    field("generation_id", INT32).since(3),
    field("member_id", STRING).since(3),
    field("group_instance_id", STRING).since(3),
    structs(
        "topics",
        &[
            field("name", STRING),
            structs(
                "partitions",
                &[
                    field("partition_index", INT32),
                    field("committed_offset", INT64),
                    field("committed_leader_epoch", INT32).since(2),
                    field("committed_metadata", STRING),
                ],
            ),
        ],
    ),
];

pub const DESCRIBE_TRANSACTIONS: &Layout = &[field("transactional_ids", STRINGS)];

pub const LIST_TRANSACTIONS: &Layout = &[
    field("state_filters", STRINGS),
    field("producer_id_filters", Kind::Array(&INT64)),
    field("duration_filter", INT64).since(1),
    field("transactional_id_pattern", STRING).since(2),
];

const TOPIC_PARTITIONS: &Layout = &[field("name", STRING), field("partitions", INT32S)];
