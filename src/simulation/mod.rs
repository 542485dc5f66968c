//! A whole cluster on simulated time, network and disks. It drives the `Member`, the `Replica` and the
//! transaction `Coordinator` that ship.
//!
//! One seed decides a run: the cluster's shape, the faults and every delay. `CORELANE_SEEDS=a..b` runs other seeds.

mod disk;
mod faults;
mod history;
mod log;
mod network;
mod node;
mod partition;
mod plan;
mod transfers;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};

use self::plan::{Plan, Sabotage};
use self::world::World;

fn seeds(count: u64) -> Range<u64> {
    let chosen = std::env::var("CORELANE_SEEDS").ok().map(|text| {
        let (from, to) = text.split_once("..").expect("CORELANE_SEEDS is a range, such as 7..8");
        from.parse().unwrap()..to.parse().unwrap()
    });
    chosen.unwrap_or(0..count)
}

fn run(seed: u64) -> Result<history::Summary, String> {
    World::new(Plan::new(seed, None)).run()
}

#[test]
fn no_fault_loses_an_acknowledged_record_and_the_cluster_recovers() {
    let (seeds, acknowledged, commits) = (seeds(300), AtomicU64::new(0), AtomicU64::new(0));
    let next = AtomicU64::new(seeds.start);
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&it| it < seeds.end) {
            match catch_unwind(|| run(seed)).unwrap_or_else(|_| Err("a panic".into())) {
                Ok(summary) => {
                    acknowledged.fetch_add(summary.acknowledged_amid_faults, Ordering::Relaxed);
                    commits.fetch_add(summary.commits_amid_faults, Ordering::Relaxed);
                }
                Err(failure) => {
                    next.store(seeds.end, Ordering::Relaxed);
                    panic!("failed with CORELANE_SEEDS={seed}..{}: {failure}", seed + 1);
                }
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    let (acknowledged, commits, runs) = (acknowledged.into_inner(), commits.into_inner(), seeds.end - seeds.start);
    println!("{runs} runs acknowledged {acknowledged} records and {commits} transfers amid faults");
    assert!(runs < 100 || (acknowledged > 50 * runs && commits > runs), "the faults leave too little to check");
}

#[test]
fn a_seed_decides_its_run() {
    (0..5).for_each(|seed| assert_eq!(run(seed), run(seed)));
}

fn is_caught(sabotage: Sabotage, symptoms: &[&str]) -> bool {
    let needs_transfers = matches!(sabotage, Sabotage::SkipCommitWait | Sabotage::SkipResumption);
    let plans = (0..2000).map(|seed| Plan::new(seed, Some(sabotage)));
    let plans = plans.filter(|plan| plan.has_transfers == needs_transfers);
    let failures = plans.filter_map(|plan| World::new(plan).run().err());
    failures.into_iter().any(|failure| symptoms.iter().any(|symptom| failure.contains(symptom)))
}

#[test]
fn removing_truncation_by_epoch_is_caught() {
    assert!(is_caught(Sabotage::HideEpochs, &["was committed as"]));
}

#[test]
fn answering_before_the_sync_is_caught() {
    assert!(is_caught(Sabotage::SkipSync, &["was committed as", "has lost"]));
}

#[test]
fn copying_on_past_a_removed_tombstone_is_caught() {
    assert!(is_caught(Sabotage::ForgetHorizon, &["the table"]));
}

#[test]
fn acting_on_an_uncommitted_decision_is_caught() {
    assert!(is_caught(Sabotage::SkipCommitWait, &["a lost commit", "a torn transaction", "an aborted read"]));
}

#[test]
fn a_new_coordinator_that_drops_decisions_is_caught() {
    assert!(is_caught(Sabotage::SkipResumption, &["never ends every transaction"]));
}
