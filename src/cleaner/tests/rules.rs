//! Single rules of the cleaner.

use std::sync::Arc;

use super::{Allowance, Bench, Entry, Machine, ROOMY, compacted};
use crate::cleaner::{Cause, Task, Watch};
use crate::config::TopicConfig;
use crate::record::Codec;
use crate::storage::StorageError;
use crate::storage::simulation::Crash;

pub(super) fn on_bench(test: impl AsyncFnOnce(Bench) + 'static) {
    Machine::new(1).live(test).unwrap();
}

impl Bench {
    pub(super) fn entry(&self, key: usize, size: Option<usize>) -> Entry {
        let (key, value) = (Some(key.to_string().into_bytes()), size.map(|size| vec![1; size]));
        Entry { offset: 0, timestamp: self.now_ms(), key, value, header: None, codec: Codec::None }
    }

    /// One segment, with a batch for each key. No size makes tombstones.
    pub(super) async fn segment(&self, keys: impl IntoIterator<Item = usize>, size: Option<usize>) {
        keys.into_iter().for_each(|key| self.append(&[self.entry(key, size)], u64::MAX, |_| {}));
        self.roll().await;
    }

    fn task(&self, config: &TopicConfig) -> Task {
        self.situation(config, i64::MAX).assess().on_demand.unwrap()
    }

    pub(super) async fn compact(&self, config: &TopicConfig) -> Result<(), StorageError> {
        self.perform(self.task(config), ROOMY, Arc::default()).await
    }

    async fn do_what_is_due(&self, config: &TopicConfig) -> Option<Cause> {
        let (cause, task) = self.situation(config, i64::MAX).assess().due?;
        self.perform(task, ROOMY, Arc::default()).await.unwrap();
        Some(cause)
    }

    async fn offsets(&self) -> Vec<i64> {
        self.read().await.1.iter().map(|entry| entry.offset).collect()
    }

    fn generations(&self) -> Vec<u64> {
        self.log.segments().iter().map(|view| view.info.generation).collect()
    }
}

#[test]
fn a_segment_that_loses_nothing_is_not_rewritten() {
    on_bench(async |bench| {
        let config = TopicConfig { segment_bytes: 64 << 10, ..compacted() };
        bench.segment(0..40, Some(1000)).await;
        let untouched = bench.generations()[0];
        for _ in 0..3 {
            bench.segment([50, 50], Some(10)).await;
            bench.compact(&config).await.unwrap();
            assert_eq!((bench.generations()[0], bench.generations().len()), (untouched, 2));
        }
        assert_eq!(bench.offsets().await.len(), 41);
    });
}

#[test]
fn an_old_tombstone_makes_a_mostly_clean_log_due() {
    on_bench(async |bench| {
        let config = TopicConfig { delete_retention_ms: 10_000, ..compacted() };
        bench.segment(0..40, Some(1000)).await;
        assert_eq!(bench.do_what_is_due(&config).await, Some(Cause::DirtyRatio));
        bench.segment([1], Some(10)).await;
        bench.sleep_ms(10_000).await;
        assert_eq!(bench.do_what_is_due(&config).await, Some(Cause::Unsurveyed));
        bench.segment([0], None).await;
        assert_eq!(bench.do_what_is_due(&config).await, None);
        bench.sleep_ms(10_000).await;
        assert_eq!(bench.do_what_is_due(&config).await, Some(Cause::Unsurveyed));
        assert_eq!(bench.do_what_is_due(&config).await, Some(Cause::OldDirtyTombstone));
        bench.sleep_ms(9000).await;
        assert_eq!(bench.do_what_is_due(&config).await, None);
        assert_eq!(bench.offsets().await, Vec::from_iter(2..42));
        bench.sleep_ms(1000).await;
        assert_eq!(bench.do_what_is_due(&config).await, Some(Cause::ExpiredTombstone));
        assert_eq!(bench.offsets().await, Vec::from_iter(2..41));
        assert_eq!(bench.do_what_is_due(&config).await, None);
    });
}

#[test]
fn records_without_timestamps_are_held_from_when_the_last_was_written() {
    on_bench(async |bench| {
        let config = TopicConfig { min_compaction_lag_ms: 10_000, ..compacted() };
        let untimed = [Entry { timestamp: -1, ..bench.entry(0, Some(1)) }];
        for pause_ms in [20_000, 0, 0] {
            bench.append(&untimed, u64::MAX, |_| {});
            bench.sleep_ms(pause_ms).await;
        }
        bench.roll().await;
        assert_eq!(bench.do_what_is_due(&config).await, None);
        bench.sleep_ms(10_000).await;
        assert_eq!(bench.do_what_is_due(&config).await, Some(Cause::DirtyRatio));
    });
}

#[test]
fn tombstones_alone_do_not_keep_a_large_log_busy() {
    on_bench(async |bench| {
        let config = TopicConfig { delete_retention_ms: 0, ..compacted() };
        bench.segment([0], None).await;
        bench.compact(&config).await.unwrap();
        let mut situation = bench.situation(&config, i64::MAX);
        situation.segments[0].info.size = 1 << 30;
        let found = situation.assess();
        assert_eq!(found.due, None);
        assert!(situation.reason(&found, 0).contains("share of I/O"));
        situation.now_ms = found.resting_until_ms.unwrap();
        assert_eq!(situation.assess().due.unwrap().0, Cause::ExpiredTombstone);
    });
}

#[test]
fn damage_is_named_and_never_gets_a_new_checksum() {
    // In the base offset, the length, the checksum and a value of the first batch, and the last one's base offset.
    for position in [7, 10, 18, 100, 2 * 371 + 7] {
        on_bench(async move |bench| {
            bench.segment([0, 1, 0], Some(300)).await;
            let (path, before) = (bench.log.segments()[0].file.clone().unwrap(), bench.generations());
            assert_eq!(bench.log.size(), 3 * 371);
            bench.machine.disk.flip_bit(&path, position);
            let outcome = bench.compact(&compacted()).await;
            assert!(matches!(&outcome, Err(StorageError::Damaged { file, .. }) if *file == path), "{outcome:?}");
            assert_eq!((bench.generations(), bench.log.cleaning().clean_below), (before, 0));
        });
    }
}

#[test]
fn a_wrong_length_does_not_have_the_segment_loaded() {
    on_bench(async |bench| {
        bench.append(&[bench.entry(0, Some(10))], u64::MAX, |_| {});
        bench.segment([0], Some(5 << 20)).await;
        let (disk, path) = (&bench.machine.disk, bench.log.segments()[0].file.clone().unwrap());
        let (mut file, before) = (disk.contents(&path), disk.bytes_read());
        file[9] ^= 0x40;
        disk.put(&path, file);
        assert!(matches!(bench.compact(&compacted()).await, Err(StorageError::Damaged { position: 0, .. })));
        assert!(disk.bytes_read() - before < 1 << 20);
    });
}

#[test]
fn a_failure_of_any_one_write_or_sync_leaves_every_key() {
    for nth in 0.. {
        let machine = Machine::new(nth);
        let life = machine.live(async move |bench| {
            bench.segment((0..10).chain([0]), Some(1000)).await;
            bench.sleep_ms(2000).await;
            bench.machine.disk.fail_after(nth);
            if let Err(error) = bench.compact(&compacted()).await {
                assert!(error.to_string().starts_with(bench.machine.disk.failed().unwrap().to_str().unwrap()));
            }
        });
        assert_eq!(life, Ok(()));
        machine.disk.crash(Crash::PowerCut);
        assert!(machine.live(async |bench| bench.offsets().await).unwrap().ends_with(&Vec::from_iter(1..11)));
        if machine.disk.failed().is_none() {
            return assert!(nth > 8);
        }
    }
}

#[test]
fn a_full_disk_leaves_the_log_as_it_was() {
    on_bench(async |bench| {
        bench.segment((0..100).chain([0]), Some(1000)).await;
        bench.sleep_ms(2000).await;
        let disk = &bench.machine.disk;
        disk.set_capacity(Some(disk.files().iter().map(|(_, size)| size).sum::<u64>() + 50_000));
        assert!(matches!(bench.compact(&compacted()).await, Err(StorageError::Full(_))));
        assert_eq!((bench.machine.staged_files(), bench.offsets().await.len()), (0, 101));
        disk.set_capacity(None);
        bench.compact(&compacted()).await.unwrap();
        assert_eq!(bench.offsets().await, Vec::from_iter(1..101));
    });
}

#[test]
fn reads_and_writes_together_keep_to_the_speed_limit() {
    on_bench(async |bench| {
        bench.segment((0..100).chain([0]), Some(1000)).await;
        let (began_ms, size) = (bench.now_ms(), bench.log.size() as i64);
        let allowance = Allowance { bytes_per_second: Some(10_000.0), ..ROOMY };
        bench.perform(bench.task(&compacted()), allowance, Arc::default()).await.unwrap();
        // Read twice and written once, at ten bytes a millisecond.
        let took_ms = bench.now_ms() - began_ms;
        assert!((29 * size / 100..33 * size / 100).contains(&took_ms), "{size} bytes in {took_ms} ms");
    });
}

#[test]
fn nothing_is_swapped_in_after_a_cancellation_or_a_truncation() {
    for truncate in [false, true] {
        on_bench(async move |bench| {
            bench.segment(0..50, Some(1000)).await;
            bench.segment([0], Some(1000)).await;
            let (watch, config) = (Arc::<Watch>::default(), TopicConfig { segment_bytes: 50_000, ..compacted() });
            let slow = Allowance { bytes_per_second: Some(10_000.0), ..ROOMY };
            let interrupt = async {
                while bench.machine.staged_files() == 0 {
                    bench.sleep_ms(10).await;
                }
                if truncate { bench.log.truncate(50).await.unwrap() } else { watch.cancel() }
            };
            let (outcome, ()) = futures::join!(bench.perform(bench.task(&config), slow, watch.clone()), interrupt);
            assert_eq!(outcome, Err(StorageError::Closed));
            assert_eq!((bench.machine.staged_files(), bench.offsets().await[0]), (0, 0));
        });
    }
}
