//! How far behind the slowest group is, for tombstones that wait for it.

use super::GroupService;
use super::coordinator::Groups;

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
    fn lowest_committed(&self, topic: &str, partition: i32) -> i64 {
        if !self.committed_topics.contains_key(topic) {
            return i64::MAX;
        }
        let committed = self.groups.values().filter_map(|group| group.offsets.get(topic, partition));
        // Clients read a negative offset as none.
        committed.map(|committed| committed.offset).filter(|&offset| offset >= 0).min().unwrap_or(i64::MAX)
    }
}
