mod lone;
mod members;
mod world;

use super::{Layout, NewTopic};
use crate::config::Overrides;

pub(super) fn new_topic(name: &str, partitions: i32) -> NewTopic {
    let layout = Layout::Spread { partitions, replication_factor: 1 };
    NewTopic { name: name.into(), layout, overrides: Overrides::new() }
}

pub(super) fn overrides(name: &str, value: &str) -> Overrides {
    Overrides::from([(name.into(), value.into())])
}
