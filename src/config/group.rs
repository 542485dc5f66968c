//! What one group overrides: its check, and the values in force.

use std::time::Duration;

use super::setting::invalid;
use super::table::{self, GroupSetting, HEARTBEAT_INTERVAL, SESSION_TIMEOUT};
use super::{BrokerConfig, GroupConfig, Overrides};

impl GroupConfig {
    pub fn consumer_session_timeout_with(&self, overrides: &Overrides) -> Duration {
        own(&SESSION_TIMEOUT, overrides).unwrap_or(self.consumer_session_timeout)
    }

    pub fn consumer_heartbeat_interval_with(&self, overrides: &Overrides) -> Duration {
        own(&HEARTBEAT_INTERVAL, overrides).unwrap_or(self.consumer_heartbeat_interval)
    }
}

fn own(setting: &GroupSetting, overrides: &Overrides) -> Option<Duration> {
    overrides.get(setting.own.name)?.trim().parse().ok().map(Duration::from_millis)
}

pub(super) fn validate(config: &BrokerConfig, overrides: &Overrides) -> Result<(), String> {
    for (name, value) in overrides {
        let setting = table::group_setting(name)?;
        setting.own.check(value)?;
        let (min, max) = (config.given.millis(setting.min), config.given.millis(setting.max));
        if !own(setting, overrides).is_some_and(|time| (min..=max).contains(&time)) {
            let (min, max) = (min.as_millis(), max.as_millis());
            return Err(invalid(
                name,
                value,
                format_args!("expected {min} ({}) to {max} ({})", setting.min, setting.max),
            ));
        }
    }
    let session = config.groups.consumer_session_timeout_with(overrides).as_millis();
    let heartbeat = config.groups.consumer_heartbeat_interval_with(overrides).as_millis();
    if heartbeat >= session && !overrides.is_empty() {
        let why = format_args!("it must be less than {}, which is {session}", SESSION_TIMEOUT.own.name);
        return Err(invalid(HEARTBEAT_INTERVAL.own.name, &heartbeat.to_string(), why));
    }
    Ok(())
}
