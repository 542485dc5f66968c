//! What partitions tell the metrics and the log.

use std::time::Instant;

use super::{Acks, Appended, Partition, PartitionInfo};
use crate::metrics::{Counter, Replicating, Stage, Traffic, count, count_by, count_traffic, time_stage};
use crate::record::BatchHeader;
use crate::storage::Urgency;

impl Partition {
    /// For each batch of a producer.
    pub(super) fn count_batch(&self, header: &BatchHeader, appended: &Appended, acks: Acks) {
        let (produced_bytes, produced_records) = (header.size() as u64, header.record_count.unsigned_abs().into());
        count_traffic(self.log.id.topic, Traffic { produced_bytes, produced_records, fetched_bytes: 0 });
        let has_followers = self.replica().info().isr.len() > 1;
        if acks == Acks::All && has_followers && appended.next_offset > self.log.written().offset {
            self.replicating.borrow_mut().appended(appended.next_offset);
        }
    }

    /// Once for a shard's part of a request, on the partition that came last.
    pub(super) fn time_request(&self, received: Instant, appended: &Appended, acks: Acks) {
        let now = Instant::now();
        time_stage(Stage::Queue, now - received, 1);
        if acks != Acks::None {
            self.log.store().time_request(appended.ticket, now, acks == Acks::All && appended.urgency == Urgency::Now);
        }
    }

    /// Before `next` takes effect.
    pub(super) fn count_changes(&self, next: &PartitionInfo) {
        let assignment = self.assignment.borrow();
        let terms = &assignment.terms;
        let before = &terms.info;
        if next.leader != before.leader {
            self.replicating.replace(Replicating::default());
        }
        if next.leader == terms.broker {
            let only_in = |one: &[i32], other: &[i32]| one.iter().filter(|id| !other.contains(id)).count();
            count_by(Counter::IsrExpanded, only_in(&next.isr, &before.isr));
            count_by(Counter::IsrShrunk, only_in(&before.isr, &next.isr));
            if before.leader != terms.broker {
                count(Counter::LeadershipGained);
            }
            let has_changed =
                before.leader != next.leader || only_in(&next.isr, &before.isr) + only_in(&before.isr, &next.isr) > 0;
            if has_changed && (assignment.has_peers || next.replicas.len() > 1) {
                tracing::info!(
                    "leading {} in epoch {} with the ISR {:?}; before, the leader was {} and the ISR {:?}",
                    self.log,
                    next.leader_epoch,
                    next.isr,
                    before.leader,
                    before.isr
                );
            }
        }
    }
}
