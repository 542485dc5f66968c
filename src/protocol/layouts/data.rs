//! Requests that write and read records.

use crate::protocol::layout::{BYTES, INT8, INT16, INT32, INT32S, INT64, Kind, Layout, STRING, UUID, field, structs};

pub const PRODUCE: &Layout = &[
    field("transactional_id", STRING),
    field("acks", INT16),
    field("timeout_ms", INT32),
    structs(
        "topic_data",
        &[
            field("name", STRING).until(12),
            field("topic_id", UUID).since(13),
            structs("partition_data", &[field("index", INT32), field("records", BYTES)]),
        ],
    ),
];

pub const FETCH: &Layout = &[
    field("replica_id", INT32).until(14),
    field("max_wait_ms", INT32),
    field("min_bytes", INT32),
    field("max_bytes", INT32),
    field("isolation_level", INT8),
    field("session_id", INT32).since(7),
    field("session_epoch", INT32).since(7),
    structs(
        "topics",
        &[
            field("topic", STRING).until(12),
            field("topic_id", UUID).since(13),
            structs(
                "partitions",
                &[
                    field("partition", INT32),
                    field("current_leader_epoch", INT32).since(9),
                    field("fetch_offset", INT64),
                    field("last_fetched_epoch", INT32).since(12),
                    field("log_start_offset", INT64).since(5),
                    field("partition_max_bytes", INT32),
                    field("replica_directory_id", UUID).since(17).tagged(0),
                    field("high_watermark", INT64).since(18).tagged(1),
                ],
            ),
        ],
    ),
    structs(
        "forgotten_topics_data",
        &[field("topic", STRING).until(12), field("topic_id", UUID).since(13), field("partitions", INT32S)],
    )
    .since(7),
    field("rack_id", STRING).since(11),
    field("cluster_id", STRING).tagged(0),
    field("replica_state", Kind::Struct(REPLICA_STATE)).since(15).tagged(1),
];

const REPLICA_STATE: &Layout = &[field("replica_id", INT32), field("replica_epoch", INT64)];

pub const LIST_OFFSETS: &Layout = &[
    field("replica_id", INT32),
    field("isolation_level", INT8).since(2),
    structs(
        "topics",
        &[
            field("name", STRING),
            structs(
                "partitions",
                &[
                    field("partition_index", INT32),
                    field("current_leader_epoch", INT32).since(4),
                    field("timestamp", INT64),
                ],
            ),
        ],
    ),
    field("timeout_ms", INT32).since(10),
];

pub const INIT_PRODUCER_ID: &Layout = &[
    field("transactional_id", STRING),
    field("transaction_timeout_ms", INT32),
    field("producer_id", INT64).since(3),
    field("producer_epoch", INT16).since(3),
];

pub const OFFSET_FOR_LEADER_EPOCH: &Layout = &[
    field("replica_id", INT32).since(3),
    structs(
        "topics",
        &[
            field("topic", STRING),
            structs(
                "partitions",
                &[field("partition", INT32), field("current_leader_epoch", INT32), field("leader_epoch", INT32)],
            ),
        ],
    ),
];

pub const DESCRIBE_PRODUCERS: &Layout =
    &[structs("topics", &[field("name", STRING), field("partition_indexes", INT32S)])];

pub const DELETE_RECORDS: &Layout = &[
    structs(
        "topics",
        &[field("name", STRING), structs("partitions", &[field("partition_index", INT32), field("offset", INT64)])],
    ),
    field("timeout_ms", INT32),
];
