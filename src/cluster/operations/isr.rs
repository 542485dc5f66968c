//! Who is in sync and who leads. Every change of a partition goes through here.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::Draft;
use crate::cluster::records::Record;
use crate::cluster::{Image, Topic};
use crate::partition::{Incarnation, IsrChange, LogId, NO_LEADER, PartitionInfo, Wish};

impl Draft<'_> {
    /// Lets `change` edit each of `ids` that exists, and records those that then differ, with their epochs raised.
    pub(super) fn change_partitions(
        &mut self,
        ids: impl IntoIterator<Item = LogId>,
        mut change: impl FnMut(&Image, &Topic, LogId, &mut PartitionInfo),
    ) {
        let mut changed = BTreeMap::<Uuid, BTreeMap<i32, PartitionInfo>>::new();
        for id in ids {
            let Some((topic, before)) = self.image.partition(id) else { continue };
            let before = changed.get(&id.topic).and_then(|changed| changed.get(&id.partition)).unwrap_or(before);
            let mut after = before.clone();
            change(&self.image, topic, id, &mut after);
            if after != *before {
                after.partition_epoch = before.partition_epoch + 1;
                after.leader_epoch = before.leader_epoch + i32::from(after.leader != before.leader);
                changed.entry(id.topic).or_default().insert(id.partition, after);
            }
        }
        changed.into_iter().for_each(|(id, partitions)| self.add(Record::Partitions { id, partitions }));
    }

    pub(super) fn change_partitions_of(
        &mut self,
        broker: i32,
        change: impl FnMut(&Image, &Topic, LogId, &mut PartitionInfo),
    ) {
        let ids = self.image.partitions().filter(|(_, _, partition)| partition.replicas.contains(&broker));
        self.change_partitions(Vec::from_iter(ids.map(|(_, id, _)| id)), change);
    }

    /// Carries out the wishes of one broker.
    pub fn change_isrs(&mut self, from: i32, incarnation: Incarnation, changes: Vec<IsrChange>) {
        if self.image.live_incarnation(from) != Some(incarnation) {
            return;
        }
        let changes: BTreeMap<_, _> = changes.into_iter().map(|change| (change.id, change)).collect();
        self.change_partitions(changes.keys().copied(), |image, topic, id, partition| match &changes[&id] {
            change if change.partition_epoch != partition.partition_epoch => {}
            IsrChange { wish: Wish::Isr { members, min_isr }, .. } if partition.leader == from => {
                // Even a refusal moves the epoch on. A late copy of this wish could otherwise be granted after the
                // leader has stopped waiting for its members.
                partition.partition_epoch += 1;
                let is_current = |&(member, incarnation): &(i32, Incarnation)| {
                    partition.replicas.contains(&member) && image.live_incarnation(member) == Some(incarnation)
                };
                if members.iter().all(is_current) && members.contains(&(from, incarnation)) {
                    set_isr(partition, members.iter().map(|&(member, _)| member).collect(), *min_isr);
                }
            }
            IsrChange { wish: Wish::Resign, .. } if partition.isr.iter().any(|&member| member != from) => {
                distrust(partition, from);
                fill_vacancy(image, topic, partition);
            }
            _ => {}
        });
    }
}

/// Those that leave an ISR which is then too small miss nothing, since the high watermark stops.
fn set_isr(partition: &mut PartitionInfo, isr: Vec<i32>, min_isr: usize) {
    let former = std::mem::replace(&mut partition.isr, isr);
    if partition.isr.len() >= partition.min_isr(min_isr) {
        return partition.eligible.clear();
    }
    partition.eligible.extend(former);
    partition.eligible.retain(|replica| !partition.isr.contains(replica));
}

/// The broker is away, with its copy intact.
pub(super) fn step_out(partition: &mut PartitionInfo, broker: i32, min_isr: usize) {
    if partition.isr.contains(&broker) {
        let rest = partition.isr.iter().copied().filter(|&member| member != broker).collect();
        set_isr(partition, rest, min_isr);
    }
}

/// The broker's copy may lack committed records.
pub(super) fn distrust(partition: &mut PartitionInfo, broker: i32) {
    partition.isr.retain(|&member| member != broker);
    partition.eligible.retain(|&member| member != broker);
}

/// Elects a leader unless the partition has one in its ISR.
pub(super) fn fill_vacancy(image: &Image, topic: &Topic, partition: &mut PartitionInfo) {
    elect(image, partition, topic.config.min_insync_replicas, topic.config.unclean_leader_election);
}

pub(super) fn elect(image: &Image, partition: &mut PartitionInfo, min_isr: usize, allow_unclean: bool) {
    if partition.isr.contains(&partition.leader) {
        return;
    }
    let live = || partition.replicas.iter().copied().filter(|&replica| image.live_incarnation(replica).is_some());
    let in_sync = live().find(|replica| partition.isr.contains(replica));
    let eligible = live().find(|replica| partition.eligible.contains(replica));
    let any = live().next().filter(|_| allow_unclean || partition.replicas.len() == 1);
    partition.leader = in_sync.or(eligible).or(any).unwrap_or(NO_LEADER);
    if in_sync.is_none() && partition.leader != NO_LEADER {
        set_isr(partition, vec![partition.leader], min_isr);
        if eligible.is_none() {
            // History now goes on from this replica's log, which the others' may contradict.
            partition.eligible.clear();
        }
    }
}
