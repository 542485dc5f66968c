//! The settings of SASL and of the authorizer.

use super::{int, long};
use crate::config::setting::{Kind, Setting};

pub(super) const ACCESS: &[Setting] = &[
    Setting::new(
        "sasl.enabled.mechanisms",
        Kind::List,
        "GSSAPI",
        "What a SASL listener offers: any of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512. Kafka's default is not \
         supported, so such a listener needs this setting.",
    ),
    Setting::new(
        "sasl.server.max.receive.size",
        int(1024),
        "16384",
        "The largest request from a client that has not logged in. Kafka's default is 524288.",
    ),
    Setting::new(
        "sasl.authentication.timeout.ms",
        int(1),
        "10000",
        "How long a client may take to log in. Corelane's own.",
    ),
    Setting::new(
        "connection.failed.authentication.delay.ms",
        int(0),
        "100",
        "How long the answer to a failed login is held back.",
    ),
    Setting::new(
        "connections.max.reauth.ms",
        long(0),
        "0",
        "How long a login lasts before the client must repeat it. 0 is as long as the connection.",
    ),
    Setting::optional(
        "authorizer.class.name",
        Kind::Text,
        "org.apache.kafka.metadata.authorizer.StandardAuthorizer turns ACLs on.",
    ),
    Setting::optional("super.users", Kind::Text, "Principals that no ACL binds, with semicolons: User:a;User:b."),
    Setting::new(
        "allow.everyone.if.no.acl.found",
        Kind::Bool,
        "false",
        "Whether a resource that no ACL mentions is open to all. Internal topics can never be read that way.",
    ),
];
