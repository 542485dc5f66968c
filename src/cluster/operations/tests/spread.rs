use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::storage::owner_shard;

impl Cluster {
    /// A broker for each letter, which names its rack.
    fn in_racks(racks: &str, shards: usize) -> Self {
        let mut cluster = Self::of(0);
        for (rack, id) in racks.chars().zip(0..) {
            cluster.register_with(id, |new| (new.broker.rack, new.broker.shards) = (Some(rack.into()), shards));
        }
        cluster
    }

    fn spread(&mut self, name: &str, partitions: i32, replication_factor: i16) -> Vec<PartitionInfo> {
        let layout = Layout::Spread { partitions, replication_factor };
        assert_eq!(self.create(NewTopic { layout, ..new_topic(name, 1) }), None);
        self.image.topic(name).unwrap().partitions.clone()
    }
}

/// The difference between the most and the least frequent of `kinds` possible items.
fn gap<T: Ord>(kinds: usize, items: impl Iterator<Item = T>) -> usize {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_insert(0) += 1);
    let least = if counts.len() < kinds { 0 } else { *counts.values().min().unwrap() };
    counts.values().max().unwrap() - least
}

/// Of leaders, of replicas, and of the pairs of a leader and its successor.
fn gaps(brokers: usize, all: &[PartitionInfo]) -> [usize; 3] {
    [
        gap(brokers, all.iter().map(|one| one.leader)),
        gap(brokers, all.iter().flat_map(|one| &one.replicas)),
        gap(brokers * (brokers - 1), all.iter().map(|one| &one.replicas[..2])),
    ]
}

#[test]
fn six_partitions_on_three_brokers_are_perfectly_even_whatever_came_before() {
    let mut cluster = Cluster::in_racks("aaa", 2);
    for round in 0..10 {
        assert_eq!(gaps(3, &cluster.spread(&format!("t{round}"), 6, 3)), [0, 0, 0]);
        cluster.spread(&format!("other{round}"), round + 1, 1);
    }
}

#[test]
fn each_topic_and_the_cluster_stay_even() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let brokers = random.usize(2..8);
        let mut cluster = Cluster::in_racks(&"a".repeat(brokers), random.usize(1..7));
        let mut all = Vec::new();
        for n in 0..8 {
            let topic = cluster.spread(&format!("t{n}"), random.i32(1..60), random.i16(2..=3.min(brokers as i16)));
            let [leaders, replicas, heirs] = gaps(brokers, &topic);
            assert!(leaders <= 1 && replicas <= 3 && heirs <= 2, "seed {seed}: {leaders} {replicas} {heirs}");
            all.extend(topic);
        }
        let [leaders, replicas, _] = gaps(brokers, &all);
        assert!(leaders <= 1 && replicas <= 5, "seed {seed}: {leaders} {replicas}");
    }
}

#[test]
fn topics_of_one_partition_take_turns() {
    let mut cluster = Cluster::in_racks("aaa", 2);
    let all: Vec<_> = (0..30).flat_map(|n| cluster.spread(&format!("t{n}"), 1, 3)).collect();
    assert_eq!(gaps(3, &all), [0, 0, 0]);
}

#[test]
fn a_broker_leads_on_all_of_its_shards() {
    for (brokers, shards) in [(2, 2), (3, 3), (3, 6), (4, 2), (4, 8), (6, 4), (3, 4)] {
        let topic = Cluster::in_racks(&"a".repeat(brokers), shards).spread("t", (2 * brokers * shards) as i32, 2);
        let places = topic.iter().zip(0..).map(|(one, index)| (one.leader, owner_shard("t", index, shards)));
        assert_eq!(gap(brokers * shards, places), 0, "{brokers} brokers of {shards} shards");
    }
}

#[test]
fn replicas_are_in_as_many_racks_as_can_be() {
    for (racks, different) in [("aabbcc", 3), ("aaabc", 3), ("aabb", 2), ("abcd", 3)] {
        let topic = Cluster::in_racks(racks, 2).spread("t", 12 * racks.len() as i32, 3);
        let rack = |id: &i32| racks.as_bytes()[*id as usize];
        assert!(topic.iter().all(|one| BTreeSet::from_iter(one.replicas.iter().map(rack)).len() == different));
        assert_eq!(gaps(racks.len(), &topic)[0], 0, "{racks}");
    }
    let topic = Cluster::in_racks("aabbcc", 2).spread("t", 3, 1);
    assert_eq!(gap(3, topic.iter().map(|one| one.leader / 2)), 0);
}

#[test]
fn growth_fills_up_the_brokers_that_have_least_of_the_topic() {
    let mut cluster = Cluster::of(3);
    cluster.spread("t", 3, 1);
    cluster.register(3);
    assert_eq!(cluster.grow("t", 8, None), None);
    assert_eq!(gap(4, cluster.image.topic("t").unwrap().partitions.iter().map(|one| one.leader)), 0);
}

#[test]
fn a_fenced_broker_gets_replicas_only_if_needed_and_is_never_in_sync() {
    let mut cluster = Cluster::of(3);
    cluster.fence(&[0]);
    assert!(cluster.spread("two", 6, 2).iter().all(|one| !one.replicas.contains(&0)));
    assert!(cluster.spread("three", 6, 3).iter().all(|one| one.replicas[0] == one.leader && !one.is_trusted(0)));
    assert_eq!(cluster.create(laid_out(Layout::Assigned(vec![vec![0]]))), Some(InvalidReplicaAssignment));
    assert_eq!(cluster.create(laid_out(Layout::Assigned(vec![vec![0, 2]]))), None);
    assert_eq!(cluster.state(), (2, vec![2], vec![]));
    cluster.fence(&[1, 2]);
    assert_eq!(cluster.create(new_topic("none", 1)), Some(InvalidReplicationFactor));
}
