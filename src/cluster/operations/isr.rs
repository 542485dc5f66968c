//! Who is in sync and who leads. Every change of a partition goes through here.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use uuid::Uuid;

use super::{Draft, reassignment};
use crate::cluster::records::Record;
use crate::cluster::{Image, Refusal, Topic};
use crate::partition::{Incarnation, IsrChange, LogId, NO_LEADER, PartitionInfo, Wish};

impl Draft<'_> {
    /// Lets `change` edit each of `ids` that exists, and records those that then differ, with their epochs raised.
    /// Any change may be the one that completes a reassignment.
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
            reassignment::complete_if_ready(&self.image, topic, &mut after);
            if after != *before {
                // A dropped replica deletes its log. Should it be added again, what the leader knew of it is void.
                let drops_a_replica = before.replicas.iter().any(|replica| !after.replicas.contains(replica));
                after.partition_epoch = before.partition_epoch + 1;
                after.leader_epoch = before.leader_epoch + i32::from(after.leader != before.leader || drops_a_replica);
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
        self.change_partitions_where(|partition| partition.replicas.contains(&broker), change);
    }

    pub(super) fn change_partitions_where(
        &mut self,
        is_concerned: impl Fn(&PartitionInfo) -> bool,
        change: impl FnMut(&Image, &Topic, LogId, &mut PartitionInfo),
    ) {
        let ids = self.image.partitions().filter(|(_, _, partition)| is_concerned(partition));
        self.change_partitions(Vec::from_iter(ids.map(|(_, id, _)| id)), change);
    }

    /// For partitions that a client names. `change` is told each one's position among them.
    pub(super) fn change_named<'n>(
        &mut self,
        names: impl Iterator<Item = (&'n str, i32)>,
        mut change: impl FnMut(&Image, &Topic, usize, &mut PartitionInfo) -> Result<(), Refusal>,
    ) -> Vec<Result<(), Refusal>> {
        let (mut ids, mut positions, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (topic, partition)) in names.enumerate() {
            results.push(find(&self.image, topic, partition).map(|id| {
                ids.push(id);
                positions.push(position);
            }));
        }
        let mut positions = positions.into_iter();
        self.change_partitions(ids, |image, topic, _, partition| {
            let position = positions.next().expect("each id has a position");
            results[position] = change(image, topic, position, partition);
        });
        results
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
                // Even outside the ISR: a wish to add it, made before its fault was found, must not be granted.
                partition.partition_epoch += 1;
                distrust(partition, from);
                fill_vacancy(image, topic, partition);
            }
            _ => {}
        });
    }
}

fn find(image: &Image, topic: &str, partition: i32) -> Result<LogId, Refusal> {
    let id = LogId { topic: image.existing_topic(topic)?.id, partition };
    let unknown = || Refusal::new(UnknownTopicOrPartition, format!("Topic {topic:?} has no partition {partition}."));
    image.partition(id).map(|_| id).ok_or_else(unknown)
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
