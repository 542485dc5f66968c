//! The bound on the producers of all of a store's logs together.

use super::Store;
use crate::security::audit;

impl Store {
    /// The logs with the most producers forget their least recent, so a flood of ids costs other logs nothing.
    pub(super) fn limit_producers(&self) {
        let limit = self.limits.producers;
        if self.producers_at_most.get() <= limit {
            return;
        }
        let logs = self.logs.borrow();
        let counts: Vec<_> = logs.values().map(|log| log.producer_count()).collect();
        let total = counts.iter().sum();
        self.producers_at_most.set(total);
        if total <= limit {
            return;
        }
        let target = limit - limit / 8;
        let keep = level(counts, target);
        for log in logs.values() {
            let facts = &mut log.state.borrow_mut().facts;
            facts.producers.keep_most_recent(keep, facts.transactions.open());
        }
        self.producers_at_most.set(target);
        let line = format_args!(
            "a shard's partitions in {} have {total} producers, and its share of producer.state.max.entries is {limit}: \
             each keeps its {keep} most recent, and cannot recognise a retry of the others",
            self.data_dir.display()
        );
        audit::over_limit(&self.data_dir, line);
    }
}

/// The most that each may keep, for all to have no more than `total`; but at least one.
fn level(mut counts: Vec<usize>, mut total: usize) -> usize {
    counts.sort_unstable();
    for (index, count) in counts.iter().enumerate() {
        let share = total / (counts.len() - index);
        if *count > share {
            return share.max(1);
        }
        total -= count;
    }
    usize::MAX
}

#[test]
fn only_the_largest_are_cut() {
    assert_eq!(level(vec![900, 0, 10, 500, 20], 130), 50);
    assert_eq!(level(vec![3, 3, 3], 2), 1);
    assert_eq!(level(vec![3, 3, 3], 9), usize::MAX);
}
