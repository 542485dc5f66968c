//! How far behind the slowest group is, for tombstones that wait for it.

use super::GroupService;
use super::coordinator::Groups;

impl GroupService {
    /// The lowest offset that this shard's groups have committed, or `i64::MAX`. `None` while some are not loaded.
    pub async fn lowest_committed(&self, topic: &str, partition: i32) -> Option<i64> {
        let mut lowest = i64::MAX;
        for host in self.hosts() {
            lowest = lowest.min(host.ask(|groups| groups.lowest_committed(topic, partition)).await.ok()?);
        }
        Some(lowest)
    }
}

impl Groups {
    fn lowest_committed(&self, topic: &str, partition: i32) -> i64 {
        if !self.committed_topics.contains_key(topic) {
            return i64::MAX;
        }
        let committed = self.groups.values().filter_map(|group| group.offsets.get(topic, partition));
        // Clients read a negative offset as none.
        committed.map(|committed| committed.offset).filter(|&offset| offset >= 0).min().unwrap_or(i64::MAX)
    }
}
