//! Requests about the cluster, its topics and their settings.

use crate::protocol::layout::{
    BOOL, FLOAT64, INT8, INT16, INT32, INT32S, Kind, Layout, STRING, STRINGS, UUID, field, structs,
};

pub const API_VERSIONS: &Layout =
    &[field("client_software_name", STRING).since(3), field("client_software_version", STRING).since(3)];

pub const METADATA: &Layout = &[
    structs("topics", &[field("topic_id", UUID).since(10), field("name", STRING)]),
    field("allow_auto_topic_creation", BOOL).since(4),
    field("include_cluster_authorized_operations", BOOL).since(8).until(10),
    field("include_topic_authorized_operations", BOOL).since(8),
];

pub const CREATE_TOPICS: &Layout = &[
    structs(
        "topics",
        &[
            field("name", STRING),
            field("num_partitions", INT32),
            field("replication_factor", INT16),
            structs("assignments", &[field("partition_index", INT32), field("broker_ids", INT32S)]),
            structs("configs", &[field("name", STRING), field("value", STRING)]),
        ],
    ),
    field("timeout_ms", INT32),
    field("validate_only", BOOL),
];

pub const DELETE_TOPICS: &Layout = &[
    structs("topics", &[field("name", STRING), field("topic_id", UUID)]).since(6),
    field("topic_names", STRINGS).until(5),
    field("timeout_ms", INT32),
];

pub const CREATE_PARTITIONS: &Layout = &[
    structs(
        "topics",
        &[field("name", STRING), field("count", INT32), structs("assignments", &[field("broker_ids", INT32S)])],
    ),
    field("timeout_ms", INT32),
    field("validate_only", BOOL),
];

pub const DESCRIBE_CLUSTER: &Layout = &[
    field("include_cluster_authorized_operations", BOOL),
    field("endpoint_type", INT8).since(1),
    field("include_fenced_brokers", BOOL).since(2),
];

pub const DESCRIBE_CONFIGS: &Layout = &[
    structs(
        "resources",
        &[field("resource_type", INT8), field("resource_name", STRING), field("configuration_keys", STRINGS)],
    ),
    field("include_synonyms", BOOL),
    field("include_documentation", BOOL).since(3),
];

pub const ALTER_CONFIGS: &Layout = &[
    structs(
        "resources",
        &[
            field("resource_type", INT8),
            field("resource_name", STRING),
            structs("configs", &[field("name", STRING), field("value", STRING)]),
        ],
    ),
    field("validate_only", BOOL),
];

pub const INCREMENTAL_ALTER_CONFIGS: &Layout = &[
    structs(
        "resources",
        &[
            field("resource_type", INT8),
            field("resource_name", STRING),
            structs("configs", &[field("name", STRING), field("config_operation", INT8), field("value", STRING)]),
        ],
    ),
    field("validate_only", BOOL),
];

pub const LIST_CONFIG_RESOURCES: &Layout = &[field("resource_types", Kind::Array(&INT8)).since(1)];

pub const DESCRIBE_LOG_DIRS: &Layout = &[structs("topics", &[field("topic", STRING), field("partitions", INT32S)])];

pub const DESCRIBE_TOPIC_PARTITIONS: &Layout = &[
    structs("topics", &[field("name", STRING)]),
    field("response_partition_limit", INT32),
    field("cursor", Kind::NullableStruct(CURSOR)),
];

const CURSOR: &Layout = &[field("topic_name", STRING), field("partition_index", INT32)];

pub const LIST_PARTITION_REASSIGNMENTS: &Layout =
    &[field("timeout_ms", INT32), structs("topics", &[field("name", STRING), field("partition_indexes", INT32S)])];

pub const ALTER_PARTITION_REASSIGNMENTS: &Layout = &[
    field("timeout_ms", INT32),
    field("allow_replication_factor_change", BOOL).since(1),
    structs(
        "topics",
        &[field("name", STRING), structs("partitions", &[field("partition_index", INT32), field("replicas", INT32S)])],
    ),
];

pub const ALTER_REPLICA_LOG_DIRS: &Layout = &[structs(
    "dirs",
    &[field("path", STRING), structs("topics", &[field("name", STRING), field("partitions", INT32S)])],
)];

pub const ELECT_LEADERS: &Layout = &[
    field("election_type", INT8).since(1),
    structs("topic_partitions", &[field("topic", STRING), field("partitions", INT32S)]),
    field("timeout_ms", INT32),
];

pub const DESCRIBE_QUORUM: &Layout =
    &[structs("topics", &[field("topic_name", STRING), structs("partitions", &[field("partition_index", INT32)])])];

pub const UNREGISTER_BROKER: &Layout = &[field("broker_id", INT32)];

pub const DESCRIBE_CLIENT_QUOTAS: &Layout = &[
    structs("components", &[field("entity_type", STRING), field("match_type", INT8), field("match", STRING)]),
    field("strict", BOOL),
];

pub const ALTER_CLIENT_QUOTAS: &Layout = &[
    structs(
        "entries",
        &[
            structs("entity", &[field("entity_type", STRING), field("entity_name", STRING)]),
            structs("ops", &[field("key", STRING), field("value", FLOAT64), field("remove", BOOL)]),
        ],
    ),
    field("validate_only", BOOL),
];
