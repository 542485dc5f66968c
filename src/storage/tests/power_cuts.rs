//! Crashes at every write. `CORELANE_SEEDS=a..b` runs other seeds.

use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use futures::future::join_all;

use super::model::Model;
use super::workload::{TOPICS, Worker};
use super::{Machine, Stores};
use crate::storage::OfflineSegment;
use crate::storage::simulation::{Crash, Stopped};

struct History {
    machine: Machine,
    models: Vec<Rc<RefCell<Model>>>,
}

#[derive(Clone, Copy)]
struct Life {
    shards: usize,
    steps: usize,
    /// How many changes to the disk it lasts. Otherwise it runs to its end.
    changes: Option<u64>,
    closes: bool,
    is_scrubbed: bool,
    crash: Crash,
}

const ONLY_RECOVER: Life =
    Life { shards: 1, steps: 0, changes: None, closes: false, is_scrubbed: false, crash: Crash::PowerCut };

impl History {
    fn new(seed: u64) -> Self {
        Self { machine: Machine::new(seed), models: (0..TOPICS).map(|_| Rc::default()).collect() }
    }

    /// Recovers, checks every log against its model, works, and crashes. Returns whether it was cut short.
    fn live(&self, life: Life) -> bool {
        let (machine, models) = (self.machine.clone(), self.models.clone());
        self.machine.disk.halt_after(life.changes);
        let outcome = self.machine.simulation.run(async move {
            let stores = machine.open(life.shards).await.unwrap();
            if life.is_scrubbed {
                scrub(&stores).await;
            }
            join_all(models.into_iter().enumerate().map(async |(slot, model)| {
                let worker = Worker { machine: machine.clone(), slot, model };
                worker.work(worker.recover(&stores).await, life.steps).await;
            }))
            .await;
            if life.closes {
                for store in &stores.0 {
                    store.close().await.unwrap();
                    check_files(&machine, store);
                }
            }
        });
        assert_ne!(outcome, Err(Stopped::Stuck));
        self.machine.disk.crash(life.crash);
        self.models.iter().for_each(|model| model.borrow_mut().crashed(life.crash));
        outcome.is_err()
    }
}

/// No crash may look like damage to `corelane log verify`.
async fn scrub(stores: &Stores) {
    for log in stores.0.iter().flat_map(|store| store.logs()) {
        log.check_files().await;
        assert_eq!(log.damaged_from(), None);
        for segment in OfflineSegment::all_of(&log) {
            assert_eq!(segment.scrub().first_fault().await, None);
        }
    }
}

/// After a clean stop, a log's directory holds its segments, at their exact sizes, and no others.
fn check_files(machine: &Machine, store: &crate::storage::Store) {
    for log in store.logs() {
        let is_its_segment = |(path, _): &(std::path::PathBuf, u64)| {
            path.parent() == Some(&log.directory()) && path.extension().is_some_and(|extension| extension == "log")
        };
        let found: Vec<_> = machine.disk.files().into_iter().filter(is_its_segment).collect();
        let expected = log.segments().into_iter().map(|view| (log.file_path(view.info.base, "log"), view.info.size));
        assert_eq!(found, expected.collect::<Vec<_>>());
    }
}

fn for_each_seed(default: Range<u64>, test: impl Fn(u64)) {
    let chosen = std::env::var("CORELANE_SEEDS").ok().map(|text| {
        let (from, to) = text.split_once("..").expect("CORELANE_SEEDS is a range, such as 7..8");
        from.parse().unwrap()..to.parse().unwrap()
    });
    for seed in chosen.unwrap_or(default) {
        assert!(
            catch_unwind(AssertUnwindSafe(|| test(seed))).is_ok(),
            "failed with CORELANE_SEEDS={seed}..{}",
            seed + 1
        );
    }
}

/// An unoptimised build tries fewer seeds.
fn seeds(count: u64) -> Range<u64> {
    0..if cfg!(debug_assertions) { count.div_ceil(10) } else { count }
}

#[test]
fn a_power_cut_at_any_write_loses_and_revives_nothing() {
    for_each_seed(seeds(4), |seed| {
        for cut in 0.. {
            let history = History::new(seed);
            let was_cut = history.live(Life { steps: 50, changes: Some(cut), closes: true, ..ONLY_RECOVER });
            history.live(Life { steps: 3, ..ONLY_RECOVER });
            history.live(ONLY_RECOVER);
            if !was_cut {
                assert!(cut > 200, "the workload is too small to mean much");
                break;
            }
        }
    });
}

#[test]
fn a_power_cut_at_any_write_of_a_recovery_loses_and_revives_nothing() {
    for_each_seed(seeds(40), |seed| {
        let crash = if seed % 2 == 0 { Crash::PowerCut } else { Crash::Kill };
        let shards = 1 + seed as usize / 2 % 3;
        for cut in 0.. {
            let history = History::new(seed);
            history.live(Life { shards: 2, steps: 50, changes: Some(80 + seed * 7 % 250), crash, ..ONLY_RECOVER });
            let was_cut = history.live(Life { shards, changes: Some(cut), ..ONLY_RECOVER });
            history.live(Life { shards, ..ONLY_RECOVER });
            if !was_cut {
                break;
            }
        }
    });
}

#[test]
fn many_crashes_of_both_kinds_with_changing_shard_counts_lose_and_revive_nothing() {
    for_each_seed(seeds(200), |seed| {
        let (history, mut rng) = (History::new(seed), fastrand::Rng::with_seed(seed));
        let mut shards = 1;
        for _ in 0..10 {
            if rng.u8(..4) == 0 {
                shards = rng.usize(1..4);
            }
            let changes = [Some(rng.u64(..30)), Some(rng.u64(..600)), Some(rng.u64(..600)), None][rng.usize(..4)];
            let crash = if rng.bool() { Crash::PowerCut } else { Crash::Kill };
            history.live(Life {
                shards,
                steps: rng.usize(..150),
                changes,
                closes: rng.bool(),
                is_scrubbed: true,
                crash,
            });
        }
        history.live(Life { closes: true, ..ONLY_RECOVER });
    });
}
