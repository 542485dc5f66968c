//! The table of settings. Parsing, validation, DescribeConfigs and `docs/settings.md` all come from it.

mod access;
mod broker;
mod group;
mod idle;
mod ignored;
mod limits;
mod topic;
mod transport;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::setting::{Kind, Quoted, Setting, Unit};

pub(super) use broker::SECTIONS;
pub(super) use group::{GROUP, GroupSetting, HEARTBEAT_INTERVAL, SESSION_TIMEOUT};
pub(super) use idle::IDLE;
pub(super) use ignored::{IGNORED, ignored, is_sensitive};
pub(super) use topic::TOPIC;

const fn int(min: i32) -> Kind {
    Kind::Int(min, i32::MAX)
}

const fn long(min: i64) -> Kind {
    Kind::Long(min, i64::MAX)
}

/// Every broker setting that has a row: the broker's own, and the defaults of topic settings.
pub(super) static BROKER: LazyLock<BTreeMap<&str, Setting>> = LazyLock::new(|| {
    let own = SECTIONS.iter().flat_map(|(_, rows)| rows.iter()).chain(IDLE).copied();
    own.chain(TOPIC.iter().flat_map(broker_forms)).map(|setting| (setting.name, setting)).collect()
});

/// As in Kafka, only the strongest form is dynamic, and only the weakest has a default.
fn broker_forms(topic: &Setting) -> impl Iterator<Item = Setting> {
    topic.synonyms.iter().enumerate().map(move |(rank, synonym)| Setting {
        name: synonym.name,
        kind: synonym.kind.unwrap_or(topic.kind),
        default: topic
            .default
            .filter(|_| rank + 1 == topic.synonyms.len())
            .map(|default| in_unit(default, synonym.unit)),
        dynamic: rank == 0,
        synonyms: &[],
        ..*topic
    })
}

fn in_unit(default: &'static str, unit: Unit) -> &'static str {
    match default.parse::<i64>() {
        // Leaked once, as the table is built once.
        Ok(number) if unit != Unit::Same => (number / unit.scale()).to_string().leak(),
        _ => default,
    }
}

pub(super) fn topic_setting(name: &str) -> Option<&'static Setting> {
    TOPIC.iter().find(|setting| setting.name == name)
}

/// The topic setting for which the broker setting `name` gives a default.
pub(super) fn default_for(name: &str) -> Option<&'static Setting> {
    TOPIC.iter().find(|setting| setting.synonyms.iter().any(|synonym| synonym.name == name))
}

pub(super) fn unknown_broker_setting(name: &str) -> String {
    let broker_form = topic_setting(name).and_then(|setting| setting.synonyms.first()).map(|synonym| synonym.name);
    let known = BROKER.keys().copied().chain(IGNORED.iter().flat_map(|group| group.names()));
    unknown("broker", name, broker_form.or_else(|| nearest(name, known)))
}

pub(super) fn unknown_topic_setting(name: &str) -> String {
    let topic_form = default_for(name).map(|setting| setting.name);
    unknown("topic", name, topic_form.or_else(|| nearest(name, TOPIC.iter().map(|setting| setting.name))))
}

pub(super) fn group_setting(name: &str) -> Result<&'static GroupSetting, String> {
    GROUP.iter().find(|setting| setting.own.name == name).ok_or_else(|| {
        let known: Vec<_> = GROUP.iter().map(|setting| setting.own.name).collect();
        format!("unknown group setting {}; a group has only {}", Quoted(name), known.join(" and "))
    })
}

fn unknown(scope: &str, name: &str, nearest: Option<&str>) -> String {
    match nearest {
        Some(nearest) => format!("unknown {scope} setting {}; did you mean {nearest}?", Quoted(name)),
        None => format!("unknown {scope} setting {}", Quoted(name)),
    }
}

fn nearest(name: &str, known: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    // The distance costs the product of the lengths, and a client chooses this one.
    if name.len() > 100 {
        return None;
    }
    let name = name.to_lowercase().replace(['_', '-'], ".");
    let (distance, nearest) = known.map(|known| (strsim::osa_distance(&name, known), known)).min()?;
    (distance * 2 <= name.len().max(nearest.len())).then_some(nearest)
}
