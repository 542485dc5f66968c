//! A reader of a backlog finds its next bytes waiting, and they are those that the disk would give.

use std::rc::Rc;

use futures::FutureExt;

use super::{Machine, RollPolicy, batch, log_id, read_all, stored};
use crate::record::batches;
use crate::storage::simulation::Crash;
use crate::storage::{Limits, Log, ReadError, ReadLimits, Records, Store, Urgency};

const BATCH_BYTES: usize = 100_000;
/// Room for two batches and most of a third.
const FETCH_BYTES: usize = 290_000;
const POOL_BYTES: u64 = 1 << 20;

async fn append(log: &Rc<Log>, count: u64, unique: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    for nth in 0..count {
        let (batch, roll) =
            (batch(log.end(), BATCH_BYTES, unique + nth), RollPolicy { bytes: 1 << 30, age_ms: i64::MAX });
        let ticket = log.append(&batch.header, &batch.body, roll, Urgency::Now, i64::MAX / 2).unwrap();
        log.store().synced(ticket).await.unwrap();
        bytes.extend(stored(&batch));
    }
    bytes
}

/// Runs `test` after a restart, so that its logs are on the disk alone. Each holds the bytes that it is given.
fn with_backlogs(count: u128, test: impl AsyncFnOnce(Machine, Vec<Rc<Log>>, Vec<u8>) + 'static) {
    let mut machine = Machine::new(1);
    let limits = Limits::new(256 << 20, 1024, i64::MAX);
    machine.limits = Limits { journal_file_bytes: 1 << 20, cache_bytes: POOL_BYTES, ..limits };
    let held = machine.live(Crash::PowerCut, async move |_, store: Rc<Store>| {
        let mut held = Vec::new();
        for number in 0..count {
            held = append(&store.create(log_id(number), format!("t{number}").into()).unwrap(), 12, 0).await;
        }
        store.close().await.unwrap();
        held
    });
    machine.live(Crash::PowerCut, async move |machine, store| test(machine, store.logs(), held).await);
}

async fn fetch(log: &Rc<Log>, offset: i64, max_bytes: usize) -> Result<Records, ReadError> {
    log.read(offset, ReadLimits { below: log.end(), max_bytes, at_least_one: max_bytes > 1000, splice: false }).await
}

/// All that two reads from the start give. The second has the store read ahead.
async fn get_going(log: &Rc<Log>) -> Records {
    let first = fetch(log, 0, FETCH_BYTES).await.unwrap();
    let mut both = fetch(log, first.next, FETCH_BYTES).await.unwrap();
    both.pieces.splice(..0, first.pieces);
    both
}

#[test]
fn nothing_is_read_ahead_of_a_reader_that_jumps_or_is_slow() {
    with_backlogs(1, async |machine, logs, _| {
        let mut next = 0;
        for offset in [0, 10, 3] {
            next = fetch(&logs[0], offset, FETCH_BYTES).await.unwrap().next;
            assert!(logs[0].store().read_ahead.is_empty());
        }
        machine.sleep_ms(3500).await;
        fetch(&logs[0], next, FETCH_BYTES).await.unwrap();
        assert!(logs[0].store().read_ahead.is_empty());
    });
}

#[test]
fn a_short_answer_does_not_hold_on_to_a_long_stretch() {
    with_backlogs(1, async |_, logs, _| {
        let next = get_going(&logs[0]).await.next;
        let segment = logs[0].state.borrow().segments[0].clone();
        let (_, stretch) = logs[0].store().read_ahead.bytes_for(&segment, next).await.unwrap();
        let answer = fetch(&logs[0], next, 2000).await.unwrap().into_bytes();
        assert!(stretch.starts_with(&answer) && stretch.as_ptr() != answer.as_ptr());
    });
}

#[test]
fn a_reader_that_takes_its_time_never_waits_and_little_is_read_twice() {
    with_backlogs(1, async |machine, logs, held| {
        // This loads the index, whose reads are not the reader's.
        fetch(&logs[0], 0, 1000).await.unwrap();
        let before = machine.disk.bytes_read();
        let mut records = get_going(&logs[0]).await;
        let mut read = records.clone().into_bytes().to_vec();
        while records.more {
            machine.sleep_ms(100).await;
            // The end of a response, where no batch fits any more.
            assert!(fetch(&logs[0], records.next, 1000).now_or_never().unwrap().unwrap().is_empty());
            records = fetch(&logs[0], records.next, FETCH_BYTES).now_or_never().unwrap().unwrap();
            assert_eq!(batches(&records.pieces[0]).count(), 2);
            read.extend(records.clone().into_bytes());
        }
        assert!(read == held);
        assert!(machine.disk.bytes_read() - before < held.len() as u64 * 115 / 100);
        assert!(logs[0].store().read_ahead.is_empty());
    });
}

#[test]
fn a_reader_may_ask_for_more_or_less_than_before() {
    with_backlogs(1, async |_, logs, held| {
        for seed in 0..20 {
            let (mut rng, mut offset, mut read) = (fastrand::Rng::with_seed(seed), 0, Vec::new());
            while offset < logs[0].end() {
                let max_bytes = rng.usize(2000..600_000);
                let records = fetch(&logs[0], offset, max_bytes).await.unwrap();
                assert!((1..=max_bytes.max(BATCH_BYTES + 200)).contains(&records.len()), "seed {seed}");
                offset = records.next;
                read.extend(records.into_bytes());
            }
            assert!(read == held, "seed {seed}");
        }
    });
}

#[test]
fn readers_that_never_come_back_hold_bounded_memory_for_a_while() {
    with_backlogs(12, async |machine, logs, _| {
        let mut next = 0;
        for log in &logs {
            next = get_going(log).await.next;
        }
        machine.sleep_ms(100).await;
        let (store, mut waiting) = (logs[0].store(), Vec::new());
        for log in &logs {
            let segment = log.state.borrow().segments[0].clone();
            waiting.push(store.read_ahead.bytes_for(&segment, next).await.map_or(0, |(_, bytes)| bytes.len() as u64));
        }
        assert!(waiting[..4].iter().all(|&len| len > 0), "the first keep theirs: {waiting:?}");
        assert!(waiting.iter().sum::<u64>() <= POOL_BYTES);
        machine.sleep_ms(4000).await;
        assert!(store.read_ahead.is_empty());
    });
}

#[test]
fn what_was_read_ahead_of_a_cut_is_not_served() {
    with_backlogs(1, async |machine, logs, _| {
        let first = get_going(&logs[0]).await;
        machine.sleep_ms(100).await;
        logs[0].truncate(first.next).await.unwrap();
        let new = append(&logs[0], 40, 1000).await;
        machine.sleep_ms(500).await;
        assert!(
            logs[0]
                .read_from_memory(
                    first.next,
                    ReadLimits { below: i64::MAX, max_bytes: 1, at_least_one: true, splice: false }
                )
                .is_none()
        );
        assert!(!logs[0].store().read_ahead.is_empty());
        assert!(new.starts_with(&fetch(&logs[0], first.next, FETCH_BYTES).await.unwrap().into_bytes()));
        assert!(read_all(&logs[0]).await == [&first.into_bytes()[..], &new].concat());
    });
}

#[test]
fn what_was_read_ahead_is_checked_and_a_bad_copy_is_not_kept() {
    // In the next batch's magic, and in its records.
    for within in [16, 5000] {
        with_backlogs(1, async move |machine, logs, held| {
            let path = logs[0].segment_path(&logs[0].state.borrow().segments[0]);
            let first = get_going(&logs[0]).await;
            let position = (first.len() + within) as u64;
            machine.disk.flip_bit(&path, position);
            machine.sleep_ms(100).await;
            machine.disk.flip_bit(&path, position);
            assert!(fetch(&logs[0], first.next, FETCH_BYTES).await.is_err());
            let again = fetch(&logs[0], first.next, FETCH_BYTES).await.unwrap().into_bytes();
            assert!(!again.is_empty() && held[first.len()..].starts_with(&again));
        });
    }
}

#[test]
fn a_failure_to_read_ahead_does_not_reach_the_reader() {
    with_backlogs(1, async |machine, logs, held| {
        let first = get_going(&logs[0]).await;
        machine.disk.fail_reads(1);
        machine.sleep_ms(100).await;
        let second = fetch(&logs[0], first.next, FETCH_BYTES).await.unwrap().into_bytes();
        assert!(!second.is_empty() && held[first.len()..].starts_with(&second));
        assert_eq!(logs[0].damaged_from(), Some(0), "a bad sector is mended like any damage");
    });
}
