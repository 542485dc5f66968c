//! Changes to settings while the broker runs: what is allowed, and what an incremental change comes to.

use std::collections::BTreeSet;

use super::setting::{Quoted, Setting, invalid, items};
use super::{BrokerConfig, Overrides, group, table};

/// Whose settings are changed.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    Topic,
    /// One broker's, or the defaults for all.
    Broker,
    /// With the node's settings, which bound a group's.
    Group(&'a BrokerConfig),
}

/// With the numbers that IncrementalAlterConfigs uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Operation {
    Set = 0,
    Delete = 1,
    Append = 2,
    Subtract = 3,
}

impl Operation {
    pub fn from_wire(code: i8) -> Option<Self> {
        [Self::Set, Self::Delete, Self::Append, Self::Subtract].into_iter().find(|&known| known as i8 == code)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Alteration<'a> {
    pub name: &'a str,
    pub operation: Operation,
    pub value: Option<&'a str>,
}

/// Named after the error codes that Kafka answers with.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AlterError {
    #[error("{0}")]
    InvalidRequest(String),
    #[error("{0}")]
    InvalidConfig(String),
}

/// Checks all of a topic's overrides. The message is for the client, with INVALID_CONFIG.
pub fn validate_topic(overrides: &Overrides) -> Result<(), String> {
    for (name, value) in overrides {
        if Scope::Topic.setting(name)?.check(value)? == "true" && name == "remote.storage.enable" {
            return Err(invalid(name, value, "there is no tiered storage, so nothing would be copied"));
        }
    }
    check_lags(overrides, "min.compaction.lag.ms", "max.compaction.lag.ms")
}

/// Checks the settings of a running broker, or the defaults for all. Only those marked dynamic can change.
pub(super) fn validate_broker(overrides: &Overrides) -> Result<(), String> {
    for (name, value) in overrides {
        if Scope::Broker.setting(name)?.check(value)? == "0" && name == "log.retention.ms" {
            return Err(invalid(name, value, "expected at least 1, or -1 to keep records for ever"));
        }
    }
    check_lags(overrides, "log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms")
}

/// What `current` becomes under IncrementalAlterConfigs, validated as a whole.
pub fn alter(scope: Scope<'_>, current: &Overrides, alterations: &[Alteration<'_>]) -> Result<Overrides, AlterError> {
    let mut altered = current.clone();
    let mut seen = BTreeSet::new();
    for &Alteration { name, operation, value } in alterations {
        if !seen.insert(name) {
            return Err(AlterError::InvalidRequest(format!("{} is changed twice in one request", Quoted(name))));
        }
        if operation == Operation::Delete {
            altered.remove(name);
            continue;
        }
        let value = value.ok_or_else(|| AlterError::InvalidRequest(format!("{} needs a value", Quoted(name))))?;
        let value = scope.setting(name).and_then(|setting| match operation {
            Operation::Set => Ok(value.to_owned()),
            _ => edit_list(setting, altered.get(name), operation, value),
        });
        altered.insert(name.into(), value.map_err(AlterError::InvalidConfig)?);
    }
    scope.validate(&altered).map_err(AlterError::InvalidConfig)?;
    Ok(altered)
}

impl Scope<'_> {
    /// Checks a whole set of overrides. The message is for the client, with INVALID_CONFIG.
    pub fn validate(self, overrides: &Overrides) -> Result<(), String> {
        match self {
            Self::Topic => validate_topic(overrides),
            Self::Broker => validate_broker(overrides),
            Self::Group(config) => group::validate(config, overrides),
        }
    }

    /// The row of a setting that can be changed in this scope.
    fn setting(self, name: &str) -> Result<&'static Setting, String> {
        match self {
            Self::Topic => table::topic_setting(name).ok_or_else(|| table::unknown_topic_setting(name)),
            Self::Broker => dynamic_broker_setting(name),
            Self::Group(_) => table::group_setting(name).map(|setting| &setting.own),
        }
    }
}

fn dynamic_broker_setting(name: &str) -> Result<&'static Setting, String> {
    match (table::BROKER.get(name), table::ignored(name)) {
        (Some(setting), _) if setting.dynamic => Ok(setting),
        (Some(_), _) => Err(match table::default_for(name).and_then(|topic| topic.synonyms.first()) {
            Some(dynamic) => format!("{name} cannot change while the broker runs; set {} instead", dynamic.name),
            None => format!("{name} cannot change while the broker runs; set it in the broker's file and restart"),
        }),
        (None, Some(group)) => Err(format!("{} cannot be changed. {}", Quoted(name), group.meaning())),
        (None, None) => Err(table::unknown_broker_setting(name)),
    }
}

/// As in Kafka, a list that is not set starts from the table's default, and not from what it inherits.
fn edit_list(setting: &Setting, current: Option<&String>, operation: Operation, value: &str) -> Result<String, String> {
    if !setting.kind.is_list() {
        return Err(format!("{} is not a list, so it can only be set or deleted", setting.name));
    }
    let value = setting.check(value)?;
    let current = items(current.map(String::as_str).or(setting.default).unwrap_or_default());
    let list: Vec<&str> = if operation == Operation::Append {
        let mut seen = BTreeSet::new();
        current.chain(items(&value)).filter(|item| seen.insert(*item)).collect()
    } else {
        let unwanted: BTreeSet<&str> = items(&value).collect();
        current.filter(|item| !unwanted.contains(item)).collect()
    };
    Ok(list.join(","))
}

fn check_lags(overrides: &Overrides, min_name: &str, max_name: &str) -> Result<(), String> {
    let lag = |name| overrides.get(name)?.trim().parse::<i64>().ok();
    match (lag(min_name), lag(max_name)) {
        (Some(min), Some(max)) if min > max => {
            Err(invalid(min_name, &min.to_string(), format_args!("it may not exceed {max_name}, which is {max}")))
        }
        _ => Ok(()),
    }
}
