//! Where the groups are: for the metrics, and for tombstones that wait for the slowest.

use std::ops::Bound;
use std::sync::Arc;

use super::GroupService;
use super::coordinator::Groups;
use crate::coordinator::Name;
use crate::metrics::short_label;
use crate::partition::LogId;

/// A committed offset.
pub struct Position {
    /// As a label.
    pub group: Arc<str>,
    pub id: LogId,
    pub offset: i64,
}

impl GroupService {
    /// For each coordinator that has loaded, its number and the lowest offset that its groups have committed, or
    /// `i64::MAX`.
    pub async fn lowest_committed(&self, topic: &str, partition: i32) -> Vec<(i32, i64)> {
        let mut all = Vec::new();
        for host in self.hosts() {
            let lowest = host.ask(|groups| groups.lowest_committed(topic, partition)).await;
            all.extend(lowest.map(|lowest| (host.number(), lowest)));
        }
        all
    }
}

impl Groups {
    pub fn count(&self) -> usize {
        self.groups.len()
    }

    /// Adds the offsets of the group after `last` until there are `limit` in all, and returns that group.
    pub fn positions_after(&self, last: Option<&Name>, limit: usize, all: &mut Vec<Position>) -> Option<Name> {
        let after = last.map_or(Bound::Unbounded, Bound::Excluded);
        let (name, group) = self.groups.range::<Name, _>((after, Bound::Unbounded)).next()?;
        let label: Arc<str> = short_label(name).into();
        for (topic, partitions) in group.offsets.topics() {
            let Some(&topic) = self.committed_topics.get(topic) else { continue };
            let known = partitions.iter().filter(|(_, committed)| committed.offset >= 0);
            all.extend(known.take(limit.saturating_sub(all.len())).map(|(&partition, committed)| Position {
                group: label.clone(),
                id: LogId { topic, partition },
                offset: committed.offset,
            }));
        }
        Some(name.clone())
    }

    fn lowest_committed(&self, topic: &str, partition: i32) -> i64 {
        if !self.committed_topics.contains_key(topic) {
            return i64::MAX;
        }
        let committed = self.groups.values().filter_map(|group| group.offsets.get(topic, partition));
        // Clients read a negative offset as none.
        committed.map(|committed| committed.offset).filter(|&offset| offset >= 0).min().unwrap_or(i64::MAX)
    }
}
