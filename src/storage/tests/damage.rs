//! What a log with a damaged segment still serves, and what it knows of the damage.

use std::path::Path;
use std::rc::Rc;

use super::faults::{files_named, fill_and_close};
use super::{Machine, append, batch, log_id, read_all, read_once};
use crate::record::batches;
use crate::runtime::Disk;
use crate::storage::simulation::{Crash, SimDisk};
use crate::storage::{Log, OfflineSegment, ReadError, RollPolicy, StorageError, Urgency};

const FIRST: &str = "/t-0/00000000000000000000.log";

pub(super) fn shorten(disk: &SimDisk, path: &Path, len: u64) {
    disk.put(path, disk.contents(path)[..len as usize].to_vec());
}

/// What a consumer gets from the start, and the error that stops it.
async fn read_until_error(log: &Rc<Log>) -> (Vec<u8>, String) {
    let (mut bytes, mut offset) = (Vec::new(), 0);
    loop {
        match read_once(log, offset, 50_000).await {
            Ok(more) => {
                offset = batches(&more).last().unwrap().unwrap().header().next_offset();
                bytes.extend_from_slice(&more);
            }
            Err(error) => return (bytes, error.to_string()),
        }
    }
}

#[test]
fn the_records_before_any_damage_are_served_with_or_without_an_index() {
    type Harm = fn(&SimDisk, &Path, u64);
    let harms: [(Harm, u64); 4] = [
        (|disk, path, at| disk.flip_bit(path, at + 16), 0),
        (|disk, path, at| disk.flip_bit(path, at + 3), 0),
        (|disk, path, at| shorten(disk, path, at + 100), 0),
        // Its whole block is lost.
        (SimDisk::spoil_sector, 5000),
    ];
    for ((harm, slack), has_index) in harms.into_iter().flat_map(|harm| [(harm, true), (harm, false)]) {
        let machine = Machine::new(1);
        let expected = fill_and_close(&machine);
        let at: usize = batches(&expected).take(30).map(|batch| batch.unwrap().bytes().len()).sum();
        harm(&machine.disk, FIRST.as_ref(), at as u64);
        machine.live(Crash::Kill, async move |machine, store| {
            let (log, index) = (&store.logs()[0], Path::new(FIRST).with_extension("index"));
            if !has_index {
                machine.disk.remove(&index).await.unwrap();
            }
            let (served, error) = read_until_error(log).await;
            assert!(expected.starts_with(&served) && (at - slack as usize..=at).contains(&served.len()), "{error}");
            assert!(error.contains(FIRST) && log.damaged_from() == Some(0), "{error}");
            machine.sleep_ms(1000).await;
            assert!(has_index || !files_named(&machine, ".index").contains(&index), "a partial index was saved");
        });
    }
}

#[test]
fn a_rebuilt_index_does_not_vouch_for_a_wrong_offset() {
    for nth in 0..6 {
        let machine = Machine::new(2);
        let expected = fill_and_close(&machine);
        let at: usize = batches(&expected).take(nth).map(|batch| batch.unwrap().bytes().len()).sum();
        let mut file = machine.disk.contents(FIRST.as_ref());
        file[at + 7] += 40;
        let wrong = file[at + 7].into();
        machine.disk.put(FIRST.as_ref(), file);
        machine.live(Crash::Kill, async move |machine, store| {
            machine.disk.remove(&Path::new(FIRST).with_extension("index")).await.unwrap();
            let read = read_once(&store.logs()[0], wrong, 0).await;
            assert!(matches!(read, Err(ReadError::Storage(StorageError::Damaged { .. }))), "batch {nth}");
        });
    }
}

#[test]
fn a_wrong_length_does_not_have_the_segment_loaded() {
    let mut machine = Machine::new(3);
    machine.limits.flush_bytes = 1 << 20;
    let expected = machine.live(Crash::Kill, async |_, store| {
        let (log, roll) =
            (store.create(log_id(0), "t".into()).unwrap(), RollPolicy { bytes: 1 << 30, age_ms: i64::MAX });
        for size in [100, 5 << 20, 100] {
            let batch = batch(log.end(), size, 1);
            log.append(&batch.header, &batch.body, roll, Urgency::Now, 0).unwrap();
        }
        store.close().await.unwrap();
        log.size()
    });
    let size = machine.live(Crash::Kill, async |_, store| read_all(&store.logs()[0]).await.len());
    assert_eq!(size as u64, expected);
    let mut file = machine.disk.contents(FIRST.as_ref());
    file[9] ^= 0x40;
    machine.disk.put(FIRST.as_ref(), file);
    machine.live(Crash::Kill, async |machine, store| {
        let (log, before) = (&store.logs()[0], machine.disk.bytes_read());
        assert!(read_until_error(log).await.1.contains("0.log is damaged at byte 0"));
        assert!(OfflineSegment::all_of(log)[0].scrub().first_fault().await.is_some());
        assert!(machine.disk.bytes_read() - before < 2 << 20);
    });
}

#[test]
fn retention_takes_away_only_the_damage_in_what_it_removes() {
    let machine = Machine::new(4);
    fill_and_close(&machine);
    machine.live(Crash::Kill, async |machine, store| {
        let log = &store.logs()[0];
        machine.disk.remove(&log.directory()).await.unwrap();
        log.check_files().await;
        let second = log.segments()[1].info.base;
        log.advance_start(second).unwrap();
        assert_eq!(log.damaged_from(), Some(second));
        log.advance_start(log.end()).unwrap();
        assert_eq!(log.damaged_from(), None);
    });
}

#[test]
fn a_flush_does_not_hide_that_a_file_was_shortened() {
    let machine = Machine::new(5);
    machine.live(Crash::Kill, async |machine, store| {
        let log = store.create(log_id(0), "t".into()).unwrap();
        for size in [20_000, 20_000, 300] {
            store.synced(append(&log, size, Urgency::Now, &mut Vec::new()).unwrap()).await.unwrap();
            machine.sleep_ms(300).await;
        }
    });
    shorten(&machine.disk, FIRST.as_ref(), 10_000);
    machine.live(Crash::Kill, async |machine, store| {
        let log = &store.logs()[0];
        machine.sleep_ms(5000).await;
        assert_eq!(machine.disk.contents(FIRST.as_ref()).len() as u64, log.size());
        assert_eq!(log.damaged_from(), Some(0));
    });
}

#[test]
fn a_passing_failure_to_read_the_last_block_leaves_a_log_writable() {
    let machine = Machine::new(6);
    let mut expected = fill_and_close(&machine);
    machine.live(Crash::Kill, async move |machine, store| {
        let (log, _files) = (store.logs().remove(0), store.file_work.reserve(1).await);
        append(&log, 9000, Urgency::Now, &mut expected).unwrap();
        let segment = log.state.borrow().active().unwrap().clone();
        assert!(segment.tail().has_hole());
        machine.disk.fail_reads(2);
        store.flush(&log, &segment).await.unwrap();
        log.check_writable().unwrap();
        assert!(super::read_all(&log).await == expected);
    });
}

#[test]
fn a_bad_sector_at_the_end_of_one_log_does_not_stall_the_others() {
    let machine = Machine::new(6);
    fill_and_close(&machine);
    let last = files_named(&machine, ".log").pop().unwrap();
    machine.disk.spoil_sector(&last, machine.disk.contents(&last).len() as u64 - 1);
    machine.live(Crash::Kill, async move |_, store| {
        let (broken, healthy) = (store.logs().remove(0), store.create(log_id(1), "healthy".into()).unwrap());
        append(&broken, 9000, Urgency::Now, &mut Vec::new()).unwrap();
        for _ in 0..100 {
            store.room().await;
            store.synced(append(&healthy, 2000, Urgency::Now, &mut Vec::new()).unwrap()).await.unwrap();
        }
        assert!(broken.check_writable().unwrap_err().to_string().contains(last.to_str().unwrap()));
    });
}
