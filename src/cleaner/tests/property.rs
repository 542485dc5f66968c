//! Random writes, settings, compactions and crashes, against a plain map.
//!
//! `CLEANER_SEEDS=100..5000` runs other seeds.

use std::cell::{Cell, RefCell};
use std::panic::catch_unwind;
use std::rc::Rc;
use std::sync::Arc;

use super::model::{Model, Role, table};
use super::{Allowance, Bench, Entry, Machine, ROOMY, compacted, make_transactional};
use crate::config::TopicConfig;
use crate::record::Codec;
use crate::runtime::BLOCK;
use crate::storage::StorageError;
use crate::storage::simulation::{Crash, Simulation, Stopped};

const LIVES: usize = 6;
const STEPS_PER_LIFE: usize = 14;
const TRANSACTIONAL_PRODUCERS: [i64; 2] = [3, 4];

struct Run {
    simulation: Simulation,
    model: RefCell<Model>,
    config: RefCell<TopicConfig>,
    lowest_committed: Cell<i64>,
    keys: usize,
}

#[test]
fn a_compacted_log_stays_equal_to_a_plain_map() {
    let seeds = std::env::var("CLEANER_SEEDS").unwrap_or_else(|_| "0..30".into());
    let (first, end) = seeds.split_once("..").expect("CLEANER_SEEDS is FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        assert!(catch_unwind(|| run_seed(seed)).is_ok(), "failed with CLEANER_SEEDS={seed}..{}", seed + 1);
    }
}

fn run_seed(seed: u64) {
    let machine = Machine::new(seed);
    let run = Rc::new(Run {
        simulation: machine.simulation.clone(),
        model: RefCell::default(),
        config: RefCell::new(compacted()),
        lowest_committed: Cell::new(i64::MAX),
        keys: [3, 20, 150][machine.simulation.below(3)],
    });
    run.change_settings();
    for _ in 0..LIVES {
        let life = run.clone();
        assert_ne!(machine.live(async move |bench| life.live(&bench).await), Err(Stopped::Stuck));
        machine.disk.crash(run.pick([Crash::PowerCut, Crash::PowerCut, Crash::Kill]));
    }
    machine.live(async move |bench| run.drain(&bench).await).unwrap();
}

impl Run {
    fn below(&self, bound: usize) -> usize {
        self.simulation.below(bound)
    }

    fn pick<T: Copy, const N: usize>(&self, choices: [T; N]) -> T {
        choices[self.below(N)]
    }

    async fn live(&self, bench: &Bench) {
        self.model.borrow_mut().recovered(bench.log.end());
        self.check(bench).await;
        for _ in 0..STEPS_PER_LIFE {
            match self.below(20) {
                0..7 => self.write(bench).await,
                7..9 => self.change_settings(),
                9..11 => bench.sleep_ms(self.below(1500) as u64).await,
                11 => self.delete_records(bench),
                _ => {
                    if self.below(3) > 0 {
                        bench.roll().await;
                    }
                    if self.below(5) == 0 {
                        bench.machine.disk.halt_after(Some(self.below(40) as u64));
                    }
                    let on_demand = self.below(2) == 0;
                    futures::join!(self.clean(bench, on_demand), self.interfere(bench));
                    self.check(bench).await;
                }
            }
        }
    }

    fn change_settings(&self) {
        let end = self.model.borrow().acknowledged;
        self.lowest_committed.set(self.pick([i64::MAX, -1, self.below(end as usize + 1) as i64]));
        self.config.replace(TopicConfig {
            compact: self.below(8) > 0,
            // Nothing applies retention here, but it limits which segments are merged.
            delete: self.below(3) == 0,
            retention_ms: Some(2000),
            segment_bytes: self.pick([3 << 10, 12 << 10, 100 << 10]),
            min_cleanable_dirty_ratio: self.pick([0.0, 0.5, 1.0]),
            min_compaction_lag_ms: self.pick([0, 0, 400]),
            max_compaction_lag_ms: self.pick([1000, i64::MAX]),
            delete_retention_ms: self.pick([0, 300, 2000]),
            delete_retention_lag_max_ms: self.pick([0, 1000, 1 << 40]),
            ..compacted()
        });
    }

    async fn write(&self, bench: &Bench) {
        for _ in 0..=self.below(6) {
            bench.store.room().await;
            let codec = if self.below(2) == 0 { Codec::None } else { self.pick(Codec::ALL) };
            let offsets = (bench.log.end()..).take(1 + self.below(12));
            let entries: Vec<_> = offsets.map(|offset| self.entry(offset, bench.now_ms(), codec)).collect();
            let producer = self.pick([-1, -1, 1, 2, 3, 4]);
            let is_transactional = TRANSACTIONAL_PRODUCERS.contains(&producer);
            bench.append(&entries, self.config.borrow().segment_bytes, |header| {
                if is_transactional {
                    make_transactional(header, producer);
                } else if producer >= 0 {
                    (header.producer_id, header.producer_epoch, header.base_sequence) = (producer, 0, 0);
                }
            });
            let mut model = self.model.borrow_mut();
            let role = if is_transactional { Role::Transactional { producer } } else { Role::Plain };
            model.roles.extend(entries.iter().map(|_| role));
            model.written.extend(entries);
            model.produced.extend((producer >= 0).then_some((producer, bench.log.end())));
            drop(model);
            if self.below(2) == 0 {
                self.end_transaction(bench, self.pick(TRANSACTIONAL_PRODUCERS));
            }
        }
        if self.below(4) > 0 {
            bench.store.synced(bench.log.ticket()).await.unwrap();
            self.model.borrow_mut().acknowledged = bench.log.synced().offset;
        }
    }

    fn end_transaction(&self, bench: &Bench, producer: i64) {
        let (commit, mut model) = (self.below(3) > 0, self.model.borrow_mut());
        model.written.push(self.entry(bench.log.end(), 0, Codec::None));
        model.roles.push(Role::Marker { producer, commit });
        bench.end_transaction(producer, commit, self.config.borrow().segment_bytes);
    }

    fn entry(&self, offset: i64, now_ms: i64, codec: Codec) -> Entry {
        let needs_key = self.config.borrow().compact || self.below(4) > 0;
        let size = if self.below(60) == 0 { 3 * BLOCK } else { self.pick([0, 10, 300]) };
        Entry {
            offset,
            timestamp: now_ms - self.below(50) as i64,
            // The first is the empty key.
            key: needs_key.then(|| vec![b'k'; self.below(self.keys)]),
            value: (self.below(4) > 0).then(|| vec![offset as u8; size]),
            header: (self.below(3) == 0).then(|| offset.to_be_bytes().into()),
            codec,
        }
    }

    fn delete_records(&self, bench: &Bench) {
        let (start, end) = (bench.log.start(), bench.log.synced().offset);
        bench.log.advance_start(start + self.below((end - start) as usize / 4 + 1) as i64).unwrap();
    }

    /// What may happen to a log while it is being compacted.
    async fn interfere(&self, bench: &Bench) {
        bench.sleep_ms(self.below(10) as u64).await;
        match self.below(10) {
            0 => self.delete_records(bench),
            1..4 => self.write(bench).await,
            4..6 => self.check(bench).await,
            _ => {}
        }
    }

    /// Returns whether there was anything to do.
    async fn clean(&self, bench: &Bench, on_demand: bool) -> bool {
        let (config, lowest_committed) = (self.config.borrow().clone(), self.lowest_committed.get());
        let found = bench.situation(&config, lowest_committed).assess();
        let Some(task) = (if on_demand { found.on_demand } else { found.due.map(|(_, task)| task) }) else {
            return false;
        };
        assert!(config.compact);
        self.model.borrow_mut().allow(&config, bench.log.synced().offset, lowest_committed, bench.now_ms());
        let key_bytes = self.pick([1, 500, 1 << 20]);
        let allowance = Allowance { key_bytes, chunk_bytes: self.pick([BLOCK, 4 * BLOCK]), ..ROOMY };
        let start = bench.log.start();
        match bench.perform(task, allowance, Arc::default()).await {
            Err(StorageError::Closed) => assert_ne!(bench.log.start(), start, "interrupted for no reason"),
            outcome => outcome.unwrap(),
        }
        assert_eq!(bench.machine.staged_files(), 0);
        true
    }

    async fn check(&self, bench: &Bench) {
        let (headers, entries) = bench.read().await;
        self.model.borrow().check(bench.log.start(), &headers, &entries);
    }

    /// With nothing to hold it back, the cleaner must come to rest, and leave exactly the table.
    async fn drain(&self, bench: &Bench) {
        self.model.borrow_mut().recovered(bench.log.end());
        self.config.replace(TopicConfig { min_cleanable_dirty_ratio: 0.0, delete_retention_ms: 0, ..compacted() });
        TRANSACTIONAL_PRODUCERS.into_iter().for_each(|producer| self.end_transaction(bench, producer));
        bench.roll().await;
        for _ in 0..2 {
            self.clean(bench, false).await;
            bench.sleep_ms(1000).await;
        }
        assert!(!self.clean(bench, false).await, "the cleaner does not come to rest");
        self.check(bench).await;
        let (headers, found) = bench.read().await;
        let model = self.model.borrow();
        assert_eq!(found.len(), table(&model.committed_from(bench.log.start())).len());
        assert!(headers.iter().all(|header| header.is_control() || !header.is_transactional()));
    }
}
