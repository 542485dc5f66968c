//! The settings that keep one client from hurting the others.

use super::{int, long};
use crate::config::setting::{Kind, Setting};

const INT_MAX: &str = "2147483647";

pub(super) const LIMITS: &[Setting] = &[
    Setting::new(
        "max.connections",
        int(0),
        INT_MAX,
        "The most connections of clients. With the prefix listener.name.LISTENER. it is a further limit on that listener.",
    ),
    Setting::new("max.connections.per.ip", int(0), INT_MAX, "The most connections from one address."),
    Setting::new(
        "max.connections.per.ip.overrides",
        Kind::List,
        "",
        "Other limits for some addresses, as HOST:COUNT,HOST:COUNT. Names are looked up at the start.",
    ),
    Setting::new(
        "max.connection.creation.rate",
        int(1),
        INT_MAX,
        "The most new connections in a second; more have to wait. It takes a listener's prefix too.",
    ),
    Setting::new(
        "quota.window.num",
        int(1),
        "11",
        "A client that has rested may use the quota of all but one of this many windows at once.",
    ),
    Setting::new("quota.window.size.seconds", int(1), "1", "The length of each of those windows."),
    Setting::new(
        "group.state.max.bytes",
        long(1),
        "2147483648",
        "Memory for the cluster's groups, members and offsets. Each partition of __consumer_offsets has an equal share.",
    ),
    Setting::new(
        "transaction.state.max.bytes",
        long(1),
        "1073741824",
        "Memory for the cluster's transactional ids. Each partition of __transaction_state has an equal share.",
    ),
    Setting::new(
        "producer.state.max.entries",
        long(1),
        "4000000",
        "How many pairs of producer id and partition a broker remembers, at about 350 bytes each.",
    ),
];
