//! Logging in, users and ACLs.

use crate::protocol::layout::{BYTES, INT8, INT32, Layout, STRING, field, structs};

pub const SASL_HANDSHAKE: &Layout = &[field("mechanism", STRING)];

pub const SASL_AUTHENTICATE: &Layout = &[field("auth_bytes", BYTES)];

/// An ACL, or a filter for them.
pub const ACL: &Layout = &[
    field("resource_type", INT8),
    field("resource_name", STRING),
    field("pattern_type", INT8),
    field("principal", STRING),
    field("host", STRING),
    field("operation", INT8),
    field("permission_type", INT8),
];

pub const CREATE_ACLS: &Layout = &[structs("creations", ACL)];

pub const DELETE_ACLS: &Layout = &[structs("filters", ACL)];

pub const DESCRIBE_USERS: &Layout = &[structs("users", &[field("name", STRING)])];

pub const ALTER_USERS: &Layout = &[
    structs("deletions", &[field("name", STRING), field("mechanism", INT8)]),
    structs(
        "upsertions",
        &[
            field("name", STRING),
            field("mechanism", INT8),
            field("iterations", INT32),
            field("salt", BYTES),
            field("salted_password", BYTES),
        ],
    ),
];
