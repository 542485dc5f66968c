//! Damage, failed syncs and full disks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Machine, append, batch, log_id, read_all, read_once};
use crate::runtime::{BLOCK, Disk, align_down};
use crate::storage::simulation::{Crash, SimDisk};
use crate::storage::{ReadError, RollPolicy, StorageError, Urgency};

pub(super) fn files_named(machine: &Machine, ending: &str) -> Vec<PathBuf> {
    machine
        .disk
        .files()
        .into_iter()
        .map(|(path, _)| path)
        .filter(|path| path.to_str().unwrap().ends_with(ending))
        .collect()
}

/// The journal file that holds `bytes`, and where.
fn find_in_journal(machine: &Machine, bytes: &[u8]) -> (PathBuf, u64) {
    let place = |path: PathBuf| {
        let position = machine.disk.contents(&path).windows(bytes.len()).position(|window| window == bytes)?;
        Some((path, position as u64))
    };
    files_named(machine, ".journal").into_iter().find_map(place).unwrap()
}

/// Appends three batches in three rounds, waits, and returns them.
fn three_rounds(machine: &Machine, then_idle_ms: u64) -> Vec<Vec<u8>> {
    machine.live(Crash::Kill, async move |machine, store| {
        let (log, mut batches) = (store.create(log_id(0), "t".into()).unwrap(), vec![Vec::new(); 3]);
        for batch in &mut batches {
            store.synced(append(&log, 200, Urgency::Now, batch).unwrap()).await.unwrap();
        }
        machine.sleep_ms(then_idle_ms).await;
        batches
    })
}

#[test]
fn damage_below_a_mark_is_named_and_kept() {
    for (damaged_round, idle_ms) in [(0, 0), (1, 0), (2, 590)] {
        let machine = Machine::new(1);
        let batches = three_rounds(&machine, idle_ms);
        let (path, position) = find_in_journal(&machine, &batches[damaged_round]);
        machine.disk.flip_bit(&path, position + 70);
        let before = machine.disk.contents(&path);
        let Ok(Err(StorageError::Damaged { file, position: named, .. })) = machine.try_to_open() else { panic!() };
        assert_eq!((&file, named), (&path, position - position % BLOCK as u64));
        assert!(machine.disk.contents(&path) == before);
    }
}

#[test]
fn damage_after_the_last_mark_is_a_torn_end() {
    let machine = Machine::new(1);
    let batches = three_rounds(&machine, 0);
    let (path, position) = find_in_journal(&machine, &batches[2]);
    machine.disk.flip_bit(&path, position + 70);
    assert!(machine.live(Crash::Kill, async |_, store| read_all(&store.logs()[0]).await) == batches[..2].concat());
}

#[test]
fn a_damaged_or_missing_bookkeeping_file_stops_the_start() {
    for (ending, remove) in [
        ("checkpoint", false),
        ("checkpoint", true),
        ("layout", false),
        ("layout", true),
        (".journal", false),
        (".journal", true),
    ] {
        let machine = Machine::new(2);
        three_rounds(&machine, 3000);
        let path = files_named(&machine, ending).remove(0);
        if remove {
            let (disk, path) = (machine.disk.clone(), path.clone());
            machine.simulation.run(async move { disk.remove(&path).await.unwrap() }).unwrap();
        } else {
            machine.disk.flip_bit(&path, 22);
        }
        // Only as damage does it let the broker copy its partitions anew.
        let error = machine.try_to_open().unwrap().unwrap_err();
        assert!(matches!(&error, StorageError::Damaged { file, .. } if *file == path), "{error}");
    }
}

#[test]
fn a_missing_folder_of_a_shard_is_damage_too() {
    let machine = Machine::new(2);
    three_rounds(&machine, 0);
    let (disk, path) = (machine.disk.clone(), Path::new("/__journal/1/0"));
    machine.simulation.run(async move { disk.remove(path).await.unwrap() }).unwrap();
    assert!(matches!(machine.try_to_open(), Ok(Err(StorageError::Damaged { file, .. })) if file == path));
}

#[test]
fn a_shortened_journal_does_not_pass_for_a_torn_one() {
    let machine = Machine::new(9);
    let last = machine.live(Crash::Kill, async |machine, store| {
        machine.sleep_ms(300).await;
        let (log, mut batch) = (store.create(log_id(0), "t".into()).unwrap(), Vec::new());
        store.synced(append(&log, 200, Urgency::Now, &mut batch).unwrap()).await.unwrap();
        batch
    });
    let (path, position) = find_in_journal(&machine, &last);
    let end = align_down(position);
    machine.disk.put(&path, machine.disk.contents(&path)[..end as usize].to_vec());
    let Ok(Err(StorageError::Damaged { file, position, .. })) = machine.try_to_open() else { panic!() };
    assert_eq!((file, position), (path, end));
}

#[test]
fn a_journal_is_not_thrown_away_for_want_of_its_layout() {
    let machine = Machine::new(10);
    let batches = three_rounds(&machine, 0);
    assert!(files_named(&machine, ".log").is_empty());
    let (disk, path) = (machine.disk.clone(), files_named(&machine, "layout").remove(0));
    machine.simulation.run(async move { disk.remove(&path).await.unwrap() }).unwrap();
    assert!(matches!(machine.try_to_open(), Ok(Err(StorageError::Damaged { .. }))));
    find_in_journal(&machine, &batches[2]);
}

pub(super) fn fill_and_close(machine: &Machine) -> Vec<u8> {
    machine.live(Crash::PowerCut, async |_, store| {
        let (log, mut expected) = (store.create(log_id(0), "t".into()).unwrap(), Vec::new());
        for _ in 0..200 {
            store.room().await;
            store.written(append(&log, 700, Urgency::Now, &mut expected).unwrap()).await.unwrap();
        }
        store.close().await.unwrap();
        expected
    })
}

#[test]
fn a_damaged_segment_is_served_up_to_the_damage_and_then_named() {
    let machine = Machine::new(3);
    let expected = fill_and_close(&machine);
    let path = Path::new("/t-0/00000000000000000000.log");
    machine.disk.flip_bit(path, 10_000);
    machine.live(Crash::Kill, async move |_, store| {
        let log = &store.logs()[0];
        let good = read_once(log, 0, 50_000).await.unwrap();
        assert!((9000..=10_000).contains(&good.len()) && expected.starts_with(&good));
        let next = crate::record::batches(&good).last().unwrap().unwrap().header().next_offset();
        let Err(ReadError::Storage(StorageError::Damaged { file, position, .. })) = read_once(log, next, 50_000).await
        else {
            panic!()
        };
        assert_eq!((&*file, position), (path, good.len() as u64));
    });
}

#[test]
fn a_raised_epoch_is_damage_though_no_checksum_covers_it() {
    let machine = Machine::new(3);
    fill_and_close(&machine);
    machine.disk.flip_bit(Path::new("/t-0/00000000000000000000.log"), 13);
    machine.live(Crash::Kill, async |_, store| {
        let error = read_once(&store.logs()[0], 0, 50_000).await.unwrap_err().to_string();
        assert!(error.ends_with("0.log is damaged at byte 0: a batch of epoch 0 claims epoch 262144"), "{error}");
    });
}

#[test]
fn a_damaged_index_is_rebuilt() {
    let machine = Machine::new(4);
    let expected = fill_and_close(&machine);
    let indexes = files_named(&machine, ".index");
    assert!(!indexes.is_empty());
    indexes
        .iter()
        .filter(|path| machine.disk.contents(path).len() > 100)
        .for_each(|path| machine.disk.flip_bit(path, 45));
    assert!(machine.live(Crash::Kill, async |_, store| read_all(&store.logs()[0]).await) == expected);
}

#[test]
fn a_failed_write_is_named_and_never_tried_again() {
    fail_once(SimDisk::fail_writes);
}

#[test]
fn a_failed_sync_is_named_and_never_tried_again() {
    fail_once(SimDisk::fail_syncs);
}

fn fail_once(fail: fn(&SimDisk, bool)) {
    let machine = Machine::new(5);
    let acknowledged = machine.live(Crash::PowerCut, async move |machine, store| {
        machine.sleep_ms(300).await;
        let (log, mut expected) = (store.create(log_id(0), "t".into()).unwrap(), Vec::new());
        store.synced(append(&log, 10, Urgency::Now, &mut expected).unwrap()).await.unwrap();
        // The next spare file is made meanwhile, and so is not the first to fail.
        machine.sleep_ms(300).await;
        let (safe, acknowledged) = (log.end(), expected.clone());
        fail(&machine.disk, true);
        let ticket = append(&log, 10, Urgency::Now, &mut expected).unwrap();
        let error = store.synced(ticket).await.unwrap_err().to_string();
        assert_eq!(error, format!("{}: other error", find_in_journal(&machine, &acknowledged).0.display()));
        fail(&machine.disk, false);
        machine.sleep_ms(5000).await;
        assert!(store.synced(ticket).await.is_err() && append(&log, 10, Urgency::Now, &mut Vec::new()).is_err());
        assert_eq!(log.synced().offset, safe);
        assert!(read_all(&log).await == expected);
        acknowledged
    });
    assert!(machine.live(Crash::Kill, async |_, store| read_all(&store.logs()[0]).await).starts_with(&acknowledged));
}

#[test]
fn a_failure_of_any_one_write_or_sync_loses_nothing_and_is_named_if_it_stops_the_store() {
    const APPENDS: usize = 24;
    let mut seen = BTreeSet::new();
    for nth in 0.. {
        let machine = Machine::new(nth);
        let (acknowledged, failure) = machine.live(Crash::PowerCut, async move |machine, store| {
            machine.disk.fail_after(nth);
            let (log, mut appended, mut ends) = (store.create(log_id(0), "t".into()).unwrap(), Vec::new(), vec![0]);
            for n in 0..APPENDS {
                store.room().await;
                match append(&log, if n % 3 == 0 { 12_000 } else { 2000 }, Urgency::Now, &mut appended) {
                    Ok(ticket) if store.synced(ticket).await.is_ok() => ends.push(appended.len()),
                    _ => break,
                }
                machine.sleep_ms(if n % 10 == 9 { 1000 } else { 0 }).await;
            }
            assert!(store.failure().is_some() || ends.len() > APPENDS, "failure {nth}");
            appended.truncate(ends[ends.len() - 1]);
            (appended, store.failure())
        });
        let found = machine.live(Crash::Kill, async |_, store| match store.logs().first() {
            Some(log) => read_all(log).await,
            None => Vec::new(),
        });
        assert!(found.starts_with(&acknowledged), "failure {nth}");
        let Some(path) = machine.disk.failed() else { break };
        assert!(failure.iter().all(|it| it.to_string() == format!("{}: other error", path.display())), "{failure:?}");
        let kind = path.extension().map_or("other", |it| it.to_str().unwrap());
        seen.insert(format!("{kind} {}", if failure.is_some() { "stops" } else { "passes" }));
    }
    // A checkpoint is written anew from memory, under the name `.new`.
    for outcome in ["journal stops", "log stops", "other stops", "index passes", "new passes"] {
        assert!(seen.contains(outcome), "{seen:?}");
    }
}

#[test]
fn a_full_disk_refuses_writes_until_a_deletion_frees_space() {
    for seed in 0..20 {
        let mut machine = Machine::new(seed);
        // As in production, far less than the journal holds.
        machine.limits.reserve_bytes = 48 << 10;
        machine.disk.set_capacity(Some(1_500_000 + seed * 7000));
        let expected = machine.live(Crash::PowerCut, async move |machine, store| {
            let [hog, kept] = [0, 1].map(|n| store.create(log_id(n), format!("t{n}").into()).unwrap());
            let mut expected = Vec::new();
            let error = loop {
                store.room().await;
                let size = if seed % 2 == 0 { 15_000 } else { 1500 };
                match append(&hog, size, Urgency::Now, &mut Vec::new())
                    .and_then(|_| append(&kept, 50, Urgency::Now, &mut expected))
                {
                    Ok(ticket) => store.synced(ticket).await.unwrap(),
                    Err(error) => break error,
                }
            };
            assert!(matches!(error, StorageError::Full(_)), "seed {seed}: {error}");
            assert!(read_all(&kept).await == expected, "seed {seed}");
            if seed % 4 < 2 {
                store.synced(hog.delete()).await.unwrap();
                while store.check_writable().is_err() {
                    machine.sleep_ms(100).await;
                }
                store.synced(append(&kept, 50, Urgency::Now, &mut expected).unwrap()).await.unwrap();
            }
            expected
        });
        for _ in 0..2 {
            let found = machine.live(Crash::PowerCut, async |_, store| read_all(store.logs().last().unwrap()).await);
            assert!(found == expected, "seed {seed}");
        }
    }
}

#[test]
fn a_flush_that_was_due_when_the_disk_filled_leaves_the_reserve_to_the_journal() {
    Machine::new(7).live(Crash::Kill, async |machine, store| {
        let (log, _files) = (store.create(log_id(0), "t".into()).unwrap(), store.file_work.reserve(1).await);
        append(&log, store.limits.reserve_bytes as usize / 2, Urgency::Now, &mut Vec::new()).unwrap();
        let (full, segment) = (store.note_full(StorageError::Full("t".into())), log.state.borrow().segments[0].clone());
        assert_eq!(store.flush(&log, &segment).await, Err(full.clone()));
        assert_eq!(store.settle(&log, &segment).await, Err(full));
        assert_eq!(files_named(&machine, ".log").len(), 0);
    });
}

#[test]
fn a_bulk_write_that_was_due_when_the_disk_filled_goes_into_the_journal() {
    let mut machine = Machine::new(7);
    machine.limits.reserve_bytes = 16 << 10;
    let expected = machine.live(Crash::PowerCut, async |_, store| {
        let (log, _files) = (store.create(log_id(0), "t".into()).unwrap(), store.file_work.reserve(1).await);
        let mut expected = Vec::new();
        store.synced(append(&log, 100, Urgency::Now, &mut expected).unwrap()).await.unwrap();
        let segment = log.state.borrow().segments[0].clone();
        store.flush(&log, &segment).await.unwrap();
        let ticket = append(&log, 12_000, Urgency::Now, &mut expected).unwrap();
        store.note_full(StorageError::Full("t".into()));
        store.synced(ticket).await.unwrap();
        assert_eq!(segment.written.get(), 0);
        expected
    });
    assert!(machine.live(Crash::Kill, async |_, store| read_all(&store.logs()[0]).await) == expected);
}

#[test]
fn what_an_offline_log_wrote_is_synced_before_a_checkpoint_relies_on_it() {
    for seed in 0..10 {
        let machine = Machine::new(seed);
        let expected = machine.live(Crash::PowerCut, async |_, store| {
            let (log, _files) = (store.create(log_id(0), "t".into()).unwrap(), store.file_work.reserve(1).await);
            let mut expected = Vec::new();
            for _ in 0..10 {
                store.synced(append(&log, 4000, Urgency::Now, &mut expected).unwrap()).await.unwrap();
            }
            let segment = log.state.borrow().segments[0].clone();
            store.flush(&log, &segment).await.unwrap();
            store.trim_caches();
            assert!(segment.tail().start() > segment.durable.get());
            log.take_offline(&StorageError::Io("another file is bad".into()));
            store.checkpoint().await.unwrap();
            expected
        });
        let found = machine.live(Crash::Kill, async |_, store| read_all(&store.logs()[0]).await);
        assert!(found == expected, "seed {seed}");
    }
}

#[test]
fn a_partition_whose_file_is_gone_stops_alone() {
    let machine = Machine::new(6);
    fill_and_close(&machine);
    let expected = machine.live(Crash::PowerCut, async |machine, store| {
        machine.disk.remove(&files_named(&machine, ".log").pop().unwrap()).await.unwrap();
        let (broken, healthy) = (store.logs().remove(0), store.create(log_id(1), "healthy".into()).unwrap());
        let (from, mut kept) = (broken.end(), Vec::new());
        store.synced(append(&broken, 9000, Urgency::Now, &mut kept).unwrap()).await.unwrap();
        for _ in 0..300 {
            store.room().await;
            store.synced(append(&healthy, 2000, Urgency::Now, &mut Vec::new()).unwrap()).await.unwrap();
        }
        let refusal = append(&broken, 10, Urgency::Now, &mut Vec::new()).unwrap_err().to_string();
        assert!(refusal.contains("t-0/0000") && refusal.contains("takes no more writes"), "{refusal}");
        assert!(read_once(&broken, from, 50_000).await.unwrap() == kept);
        kept
    });
    let checkpoint = machine.disk.contents(&files_named(&machine, "checkpoint")[0]);
    assert!(checkpoint.windows(expected.len()).any(|window| window == expected));
}

#[test]
fn the_tails_of_offline_logs_hold_up_no_other_log() {
    let machine = Machine::new(6);
    fill_and_close(&machine);
    machine.live(Crash::Kill, async |machine, store| {
        machine.disk.remove(&files_named(&machine, ".log").pop().unwrap()).await.unwrap();
        let broken = store.logs().remove(0);
        store.create(log_id(1), "healthy".into()).unwrap();
        let large = batch(broken.end(), machine.limits.tail_bytes as usize + 1000, 0);
        let roll = RollPolicy { bytes: u64::MAX, age_ms: i64::MAX };
        store.synced(broken.append(&large.header, &large.body, roll, Urgency::Now, 0).unwrap()).await.unwrap();
    });
    for _ in 0..2 {
        machine.live(Crash::Kill, async |machine, store| {
            let (broken, healthy) = (store.logs().remove(0), store.logs().remove(1));
            for _ in 0..20 {
                machine.sleep_ms(1000).await;
                assert!(store.has_room());
                store.synced(append(&healthy, 20_000, Urgency::Now, &mut Vec::new()).unwrap()).await.unwrap();
            }
            assert!(broken.is_offline());
            assert!(store.tail_bytes() > machine.limits.tail_bytes);
        });
    }
}

#[test]
fn damage_that_is_taken_back_into_the_tail_is_still_found() {
    let machine = Machine::new(7);
    machine.live(Crash::Kill, async |machine, store| {
        let log = store.create(log_id(0), "t".into()).unwrap();
        append(&log, 100, Urgency::Now, &mut Vec::new()).unwrap();
        machine.sleep_ms(5000).await;
        machine.disk.flip_bit(Path::new("/t-0/00000000000000000000.log"), 16);
        append(&log, 9000, Urgency::Now, &mut Vec::new()).unwrap();
        machine.sleep_ms(300).await;
        assert!(matches!(read_once(&log, 0, 50_000).await, Err(ReadError::Storage(StorageError::Damaged { .. }))));
    });
}

#[test]
fn a_closed_store_takes_no_change() {
    Machine::new(8).live(Crash::Kill, async |_, store| {
        let log = store.create(log_id(0), "t".into()).unwrap();
        append(&log, 100, Urgency::Now, &mut Vec::new()).unwrap();
        store.close().await.unwrap();
        assert_eq!(log.advance_start(1), Err(StorageError::Closed));
        assert_eq!(append(&log, 100, Urgency::Now, &mut Vec::new()), Err(StorageError::Closed));
    });
}
