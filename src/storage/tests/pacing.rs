//! How tails get to their segments, and backlogs are read, without holding up rounds or hoarding memory.

use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;

use super::{Machine, RollPolicy, batch, log_id, read_once};
use crate::storage::simulation::Crash;
use crate::storage::{Limits, Log, Store, Urgency};

fn machine(seed: u64) -> Machine {
    let mut machine = Machine::new(seed);
    let sizes = Limits { flush_bytes: 128 << 10, cache_bytes: 1 << 20, ..Limits::new(256 << 20, 1024, i64::MAX) };
    machine.limits = Limits { journal_file_bytes: 1 << 20, ..sizes };
    machine
}

fn create(store: &Store, count: u128) -> Vec<Rc<Log>> {
    (0..count).map(|n| store.create(log_id(n), format!("t{n}").into()).unwrap()).collect()
}

/// One round, with a batch for each log.
async fn append_to_each(store: &Store, logs: &[Rc<Log>], bytes: usize) {
    let roll = RollPolicy { bytes: 1 << 30, age_ms: i64::MAX };
    store.room().await;
    for log in logs {
        let batch = batch(log.end(), bytes, 1);
        log.append(&batch.header, &batch.body, roll, Urgency::Now, i64::MAX / 2).unwrap();
    }
    store.barrier().await.unwrap();
}

fn flushed(logs: &[Rc<Log>]) -> u64 {
    logs.iter().map(|log| log.state.borrow().active().unwrap().written.get()).sum()
}

fn being_flushed(logs: &[Rc<Log>]) -> usize {
    let is_writing =
        |log: &&Rc<Log>| log.state.borrow().active().is_some_and(|segment| segment.busy.get() && segment.on_disk.get());
    logs.iter().filter(is_writing).count()
}

/// Their files are made, and no flush begins before this returns.
async fn filled_together(store: &Store) -> Vec<Rc<Log>> {
    let (logs, _files) = (create(store, 16), store.file_work.reserve(1).await);
    append_to_each(store, &logs, 100).await;
    for log in &logs {
        let segment = log.state.borrow().segments[0].clone();
        store.flush(log, &segment).await.unwrap();
    }
    while logs[0].size() < store.limits.flush_bytes {
        append_to_each(store, &logs, 30_000).await;
    }
    logs
}

/// Until `total` bytes of the logs are in their files.
async fn most_flushed_at_once(store: &Store, logs: &[Rc<Log>], total: u64) -> usize {
    let mut most = 0;
    while flushed(logs) < total {
        most = most.max(being_flushed(logs));
        store.clock.sleep(Duration::from_micros(20)).await;
    }
    most
}

#[test]
fn partitions_that_fill_up_together_are_flushed_a_piece_at_a_time() {
    machine(1).live(Crash::PowerCut, async |machine, store| {
        let logs = filled_together(&store).await;
        assert_eq!(most_flushed_at_once(&store, &logs, 16 * machine.limits.flush_bytes).await, 1);
    });
}

#[test]
fn flushes_that_already_wait_hurry_when_the_store_closes() {
    machine(4).live(Crash::PowerCut, async |machine, store| {
        let logs = filled_together(&store).await;
        assert_eq!(most_flushed_at_once(&store, &logs, machine.limits.flush_bytes).await, 1);
        let (closed, most) =
            futures::join!(store.close(), most_flushed_at_once(&store, &logs, 8 * machine.limits.flush_bytes));
        closed.unwrap();
        assert!(most >= 12, "{most}");
    });
}

#[test]
fn many_busy_partitions_hold_what_makes_useful_writes_and_not_what_the_budget_allows() {
    machine(2).live(Crash::PowerCut, async |machine, store| {
        let (logs, allowed) = (create(&store, 64), machine.limits.unflushed_bytes(64));
        for _ in 0..40 {
            append_to_each(&store, &logs, 3000).await;
            machine.sleep_ms(300).await;
            assert!(store.unflushed_bytes() < allowed * 5 / 4);
        }
        assert!(logs.iter().all(|log| log.size() < machine.limits.flush_bytes) && flushed(&logs) > allowed / 2);
    });
}

#[test]
fn flushed_tails_are_kept_only_once_a_reader_has_missed_them() {
    machine(3).live(Crash::PowerCut, async |machine, store| {
        let logs = create(&store, 1);
        let cached_after_writing = async || {
            for _ in 0..40 {
                append_to_each(&store, &logs, 50_000).await;
                machine.sleep_ms(50).await;
            }
            machine.sleep_ms(500).await;
            store.caches.tail_bytes()
        };
        assert!(cached_after_writing().await <= machine.limits.cache_bytes / 8);
        read_once(&logs[0], 0, 0).await.unwrap();
        assert!(cached_after_writing().await > machine.limits.cache_bytes / 2);
    });
}

#[test]
fn large_reads_take_turns_only_while_producers_write() {
    machine(5).live(Crash::PowerCut, async |machine, store| {
        let logs = create(&store, 4);
        for _ in 0..40 {
            append_to_each(&store, &logs, 30_000).await;
            machine.sleep_ms(50).await;
        }
        let most_at_once = async |bytes| {
            let read = async |log: &Rc<Log>| {
                let segment = log.state.borrow().active().unwrap().clone();
                log.read_range(&segment, 0..bytes).await
            };
            machine.disk.most_reads_at_once();
            try_join_all(logs.iter().map(read)).await.unwrap();
            machine.disk.most_reads_at_once()
        };
        assert_eq!((most_at_once(100_000).await, most_at_once(4000).await), (1, 4));
        machine.sleep_ms(1500).await;
        assert_eq!(most_at_once(100_000).await, 4);
    });
}

#[test]
fn a_scan_does_not_keep_the_turn_to_read() {
    machine(5).live(Crash::PowerCut, async |machine, store| {
        let logs = create(&store, 1);
        for _ in 0..40 {
            append_to_each(&store, &logs, 30_000).await;
            machine.sleep_ms(50).await;
        }
        let (segment, order) = (logs[0].state.borrow().active().unwrap().clone(), std::cell::RefCell::new(Vec::new()));
        let read = async |reader, times| {
            for _ in 0..times {
                logs[0].read_range(&segment, 0..100_000).await.unwrap();
                order.borrow_mut().push(reader);
            }
        };
        futures::join!(read("scan", 3), read("fetch", 1));
        assert_eq!(order.take(), ["scan", "fetch", "scan", "scan"]);
    });
}
