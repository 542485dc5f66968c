//! The settings of one group. Each has a broker setting that gives its default, and two that bound it.

use super::int;
use crate::config::setting::Setting;

pub(in crate::config) struct GroupSetting {
    pub own: Setting,
    pub default: &'static str,
    pub min: &'static str,
    pub max: &'static str,
}

pub(in crate::config) const SESSION_TIMEOUT: GroupSetting = GroupSetting {
    own: row(
        "consumer.session.timeout.ms",
        "Under the consumer protocol, a member that is silent for this long is removed.",
    ),
    default: "group.consumer.session.timeout.ms",
    min: "group.consumer.min.session.timeout.ms",
    max: "group.consumer.max.session.timeout.ms",
};

pub(in crate::config) const HEARTBEAT_INTERVAL: GroupSetting = GroupSetting {
    own: row(
        "consumer.heartbeat.interval.ms",
        "Under the consumer protocol, how often members are told to send a heartbeat.",
    ),
    default: "group.consumer.heartbeat.interval.ms",
    min: "group.consumer.min.heartbeat.interval.ms",
    max: "group.consumer.max.heartbeat.interval.ms",
};

pub(in crate::config) static GROUP: &[GroupSetting] = &[HEARTBEAT_INTERVAL, SESSION_TIMEOUT];

const fn row(name: &'static str, meaning: &'static str) -> Setting {
    Setting { dynamic: true, ..Setting::optional(name, int(1), meaning) }
}
