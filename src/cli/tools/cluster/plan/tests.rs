use std::collections::BTreeSet;

use super::super::survey::{Broker, Placement};
use super::*;

/// A broker for each letter, which names its rack. Ten partitions make a topic.
fn survey(racks: &str, layout: &[Vec<i32>]) -> Survey {
    let broker = |rack: char| Broker { address: String::new(), rack: Some(rack.into()), fenced: false };
    let partitions = layout.iter().zip(0..).map(|(replicas, n)| {
        let placement = Placement { replicas: replicas.clone(), ..Placement::default() };
        (Partition::new(&format!("t{}", n / 10), n % 10), placement)
    });
    let brokers = (0..).zip(racks.chars().map(broker)).collect();
    Survey { cluster_id: String::new(), brokers, partitions: partitions.collect() }
}

fn planned(racks: &str, layout: &[Vec<i32>], change: impl FnOnce(&mut Plan)) -> Vec<Vec<i32>> {
    let survey = survey(racks, layout);
    let mut plan = Plan::new(&survey);
    change(&mut plan);
    plan.targets().map(|(_, replicas)| replicas.to_vec()).collect()
}

fn striped(brokers: i32, partitions: i32, factor: i32) -> Vec<Vec<i32>> {
    (0..partitions).map(|n| (n..n + factor).map(|turn| turn % brokers).collect()).collect()
}

fn replicas(brokers: usize, layout: &[Vec<i32>]) -> Vec<usize> {
    (0..brokers as i32).map(|id| layout.iter().filter(|replicas| replicas.contains(&id)).count()).collect()
}

fn leaders(brokers: usize, layout: &[Vec<i32>]) -> Vec<usize> {
    (0..brokers as i32).map(|id| layout.iter().filter(|replicas| replicas[0] == id).count()).collect()
}

fn copies(before: &[Vec<i32>], after: &[Vec<i32>]) -> usize {
    before.iter().zip(after).map(|(before, after)| after.iter().filter(|id| !before.contains(id)).count()).sum()
}

fn gap(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn a_new_broker_gets_its_share_of_every_topic_and_nothing_else_moves() {
    let before = striped(3, 60, 3);
    let after = planned("aaaa", &before, |plan| plan.rebalance());
    assert_eq!((replicas(4, &after), leaders(4, &after), copies(&before, &after)), (vec![45; 4], vec![15; 4], 45));
    assert!(after.chunks(10).all(|topic| gap(&replicas(4, topic)) <= 2), "{after:?}");
}

#[test]
fn any_layout_is_evened_with_the_fewest_copies_and_then_left_alone() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (brokers, factor) = (random.usize(3..8), random.usize(1..4));
        let mut used: Vec<i32> = (0..random.i32(3..=brokers as i32)).collect();
        let before = Vec::from_iter((0..random.usize(1..60)).map(|_| {
            random.shuffle(&mut used);
            used[..factor].to_vec()
        }));
        let racks = "a".repeat(brokers);
        let after = planned(&racks, &before, |plan| plan.rebalance());
        assert!(gap(&replicas(brokers, &after)) <= 1 && gap(&leaders(brokers, &after)) <= 1, "seed {seed}");
        let [mut had, mut has] = [&before, &after].map(|layout| replicas(brokers, layout));
        had.sort();
        has.sort();
        let needed: usize = had.iter().zip(has).map(|(had, has)| had.saturating_sub(has)).sum();
        assert_eq!(copies(&before, &after), needed, "seed {seed}");
        assert_eq!(planned(&racks, &after, |plan| plan.rebalance()), after, "seed {seed}");
    }
}

#[test]
fn racks_come_before_evenness() {
    let racks = "aaabc";
    let after = planned(racks, &striped(3, 30, 3), |plan| plan.rebalance());
    assert!(
        after.iter().all(|one| BTreeSet::from_iter(one.iter().map(|&id| racks.as_bytes()[id as usize])).len() == 3)
    );
    assert_eq!((replicas(5, &after), leaders(5, &after)), (vec![10, 10, 10, 30, 30], vec![6; 5]));
}

#[test]
fn draining_moves_only_that_brokers_replicas_and_keeps_racks_apart() {
    let before = striped(4, 24, 2);
    let after = planned("abab", &before, |plan| plan.drain(3).unwrap());
    assert_eq!((replicas(4, &after), copies(&before, &after)), (vec![12, 24, 12, 0], 12));
    assert!(gap(&leaders(3, &after)) <= 3, "{after:?}");
}

#[test]
fn draining_needs_enough_live_brokers() {
    let mut survey = survey("aaaa", &striped(3, 3, 3));
    survey.brokers.get_mut(&3).unwrap().fenced = true;
    let error = Plan::new(&survey).drain(0).unwrap_err().to_string();
    assert!(error.contains("has 3 replicas, and only 2 live brokers would remain"), "{error}");
}
