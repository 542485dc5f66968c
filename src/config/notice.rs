//! What the user is told about settings that are accepted but will not do what they seem to.

use std::collections::BTreeMap;
use std::fmt;

use super::setting::{Quoted, Status};
use super::{BrokerConfig, Overrides, table};

/// One line for the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    text: String,
    warning: bool,
}

impl Notice {
    /// Whether this is probably a mistake, and not just a setting that Corelane has no use for.
    pub fn is_warning(&self) -> bool {
        self.warning
    }

    pub(super) fn warning(text: String) -> Self {
        Self { text, warning: true }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(super) fn at_start(settings: &Overrides, config: &BrokerConfig) -> Vec<Notice> {
    let mut notices = Vec::new();
    // One line for each reason, as a file from Kafka has dozens of these.
    let mut idle: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, value) in settings {
        let reason = match (table::BROKER.get(name.as_str()), table::ignored(name)) {
            (Some(setting), _) if setting.status == Status::Honoured => {
                notices.extend(taken_literally(name, value.trim()));
                continue;
            }
            (Some(setting), _) => setting.meaning.to_owned(),
            (None, _) if config.access.used.contains(name) => continue,
            (None, Some(group)) => group.meaning(),
            (None, None) => {
                notices.push(Notice::warning(format!("ignoring {}", table::unknown_broker_setting(name))));
                continue;
            }
        };
        idle.entry(reason).or_default().push(name.escape_debug().to_string());
    }
    for (name, replicas, what) in [
        ("default.replication.factor", config.default_replication_factor, "topics that rely on it cannot be created"),
        ("offsets.topic.replication.factor", config.groups.offsets_topic_replication_factor, "consumer groups need it"),
        (
            "transaction.state.log.replication.factor",
            config.transactions.topic_replication_factor,
            "transactions need it",
        ),
    ] {
        if replicas > 1 && config.quorum.is_lone() && config.quorum.is_broker {
            notices.push(Notice::warning(format!("{name}={replicas} cannot be met by a single node, and {what}")));
        }
    }
    for name in ["super.users", "allow.everyone.if.no.acl.found"].into_iter().filter(|name| config.given.is_set(name)) {
        if config.given.text("authorizer.class.name").is_empty() {
            notices.push(Notice::warning(format!("{name} does nothing without authorizer.class.name: all is allowed")));
        }
    }
    let lines = idle.into_iter().map(|(reason, names)| format!("ignoring {}. {reason}", names.join(", ")));
    notices.extend(lines.map(|text| Notice { text, warning: false }));
    notices
}

/// Why a broker setting that can change at run time does nothing, if that is so.
pub fn why_without_effect(name: &str) -> Option<&'static str> {
    table::BROKER.get(name).filter(|setting| setting.status != Status::Honoured).map(|setting| setting.meaning)
}

/// Habits from shells and other formats, which a properties file takes as part of the value.
fn taken_literally(name: &str, value: &str) -> Option<Notice> {
    let habit = if value.starts_with(['"', '\'']) {
        "quotes are part of the value"
    } else if value.contains(" #") || value.contains("\t#") {
        "a comment needs a line of its own"
    } else if value.starts_with('~') || value.contains("${") {
        "~ and variables are not expanded"
    } else {
        return None;
    };
    Some(Notice::warning(format!("{name} is taken literally as {}: {habit}", Quoted(value))))
}
