//! What the journal promises about cost and bounds.

use std::path::PathBuf;

use super::{Machine, append, log_id, read_all};
use crate::storage::simulation::Crash;
use crate::storage::{Limits, Urgency};

fn roomy(machine: &mut Machine) {
    machine.limits = Limits { journal_file_bytes: 1 << 20, ..Limits::new(16 << 20, 64, i64::MAX) };
}

fn journal_bytes(machine: &Machine) -> u64 {
    let is_journal = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "journal");
    machine.disk.files().iter().filter(|(path, _)| is_journal(path)).map(|(_, len)| len).sum()
}

#[test]
fn a_round_costs_one_sync_however_many_partitions_it_has() {
    let mut machine = Machine::new(1);
    roomy(&mut machine);
    machine.live(Crash::PowerCut, async |machine, store| {
        let logs: Vec<_> = (0..1000).map(|n| store.create(log_id(n), format!("t{n}").into()).unwrap()).collect();
        machine.sleep_ms(5000).await;
        // Moves on to the journal file that was prepared meanwhile.
        store.barrier().await.unwrap();
        machine.sleep_ms(5000).await;
        let before = machine.disk.syncs();
        let tickets: Vec<_> = logs.iter().map(|log| append(log, 100, Urgency::Now, &mut Vec::new()).unwrap()).collect();
        store.synced(tickets[999]).await.unwrap();
        assert_eq!(machine.disk.syncs() - before, 1);
        assert!(logs.iter().all(|log| log.synced().offset == log.end()));
    });
}

#[test]
fn slow_partitions_are_copied_forward_and_the_journal_stays_bounded() {
    let mut machine = Machine::new(2);
    roomy(&mut machine);
    let (limits, mut expected) = (machine.limits, Vec::new());
    let expected = machine.live(Crash::PowerCut, async move |machine, store| {
        let slow: Vec<_> = (1..=500).map(|n| store.create(log_id(n), format!("slow{n}").into()).unwrap()).collect();
        slow.iter().for_each(|log| drop(append(log, 100, Urgency::Now, &mut expected)));
        let busy = store.create(log_id(0), "busy".into()).unwrap();
        let mut journaled = 0;
        while journaled < 3 * limits.journal_bytes {
            store.room().await;
            store.written(append(&busy, 50_000, Urgency::Now, &mut Vec::new()).unwrap()).await.unwrap();
            journaled += 50_000;
            assert!(store.tail_memory.get() <= limits.tail_bytes + 100_000);
        }
        assert!(journal_bytes(&machine) <= limits.journal_bytes * 3 / 2);
        assert!(!machine.disk.files().iter().any(|(path, _)| path.to_str().unwrap().contains("slow")));
        expected
    });
    machine.live(Crash::PowerCut, async move |_, store| {
        let mut found = Vec::new();
        for log in &store.logs()[1..] {
            found.extend(read_all(log).await);
        }
        assert!(found == expected);
    });
}

#[test]
fn bulk_traffic_is_written_once_and_recovery_does_not_read_it() {
    let mut machine = Machine::new(3);
    roomy(&mut machine);
    let total = 30 << 20;
    machine.live(Crash::PowerCut, async move |machine, store| {
        let log = store.create(log_id(0), "bulk".into()).unwrap();
        machine.sleep_ms(5000).await;
        let (before, roll) = (machine.disk.bytes_written(), super::RollPolicy { bytes: 1 << 30, age_ms: i64::MAX });
        while log.size() < total {
            let batch = super::batch(log.end(), 300_000, 1);
            store
                .synced(log.append(&batch.header, &batch.body, roll, Urgency::Now, i64::MAX / 2).unwrap())
                .await
                .unwrap();
        }
        assert!(machine.disk.bytes_written() - before < total * 12 / 10);
    });
    let before = machine.disk.bytes_read();
    machine.live(Crash::PowerCut, async move |_, store| assert!(store.logs()[0].size() >= total));
    assert!(machine.disk.bytes_read() - before < total / 4);
}

#[test]
fn a_lazy_round_is_written_at_once_and_synced_within_a_second() {
    let machine = Machine::new(4);
    machine.live(Crash::PowerCut, async |machine, store| {
        // The checkpoint that follows a start would hurry the round.
        machine.sleep_ms(300).await;
        let log = store.create(log_id(0), "t".into()).unwrap();
        store.synced(append(&log, 10, Urgency::Now, &mut Vec::new()).unwrap()).await.unwrap();
        store.written(append(&log, 10, Urgency::Lazy, &mut Vec::new()).unwrap()).await.unwrap();
        machine.sleep_ms(100).await;
        assert!(log.written().offset == log.end() && log.synced().offset < log.end());
        machine.sleep_ms(900).await;
        assert_eq!(log.synced().offset, log.end());
    });
}

#[test]
fn an_idle_store_holds_no_buffer_file_or_timer() {
    let machine = Machine::new(5);
    machine.live(Crash::PowerCut, async |machine, store| {
        let (log, mut expected) = (store.create(log_id(0), "t".into()).unwrap(), Vec::new());
        for _ in 0..30 {
            store.written(append(&log, 5000, Urgency::Now, &mut expected).unwrap()).await.unwrap();
        }
        assert!(read_all(&log).await == expected);
        machine.sleep_ms(10_000).await;
        assert_eq!(store.tail_memory.get(), 0);
        assert!(log.state.borrow().segments.iter().all(|segment| segment.file.borrow().is_none()));
        assert!(!machine.simulation.has_timers());
        let files =
            log.segments().into_iter().flat_map(|view| machine.disk.contents(&log.file_path(view.info.base, "log")));
        assert!(files.eq(expected));
    });
}

#[test]
fn producers_wait_while_the_journal_cannot_be_freed() {
    let machine = Machine::new(6);
    machine.live(Crash::PowerCut, async |machine, store| {
        let log = store.create(log_id(0), "t".into()).unwrap();
        let no_checkpoints = store.file_work.reserve(1).await;
        while store.has_room() {
            store.synced(append(&log, 100, Urgency::Now, &mut Vec::new()).unwrap()).await.unwrap();
        }
        assert!(journal_bytes(&machine) <= machine.limits.journal_bytes + 3 * machine.limits.journal_file_bytes);
        // A deletion does not wait for room.
        store.synced(log.advance_start(5).unwrap()).await.unwrap();
        drop(no_checkpoints);
        store.room().await;
    });
}

#[test]
fn an_index_that_is_saved_and_evicted_again_and_again_still_finds_every_batch() {
    Machine::new(7).live(Crash::PowerCut, async |machine, store| {
        let log = store.create(log_id(0), "t".into()).unwrap();
        let roll = super::RollPolicy { bytes: 1 << 30, age_ms: i64::MAX };
        for _ in 0..400 {
            store.room().await;
            let batch = super::batch(log.end(), 1500, log.end() as u64);
            store
                .synced(log.append(&batch.header, &batch.body, roll, Urgency::Now, i64::MAX / 2).unwrap())
                .await
                .unwrap();
            machine.sleep_ms(20).await;
            let offset = machine.simulation.below(log.end() as usize) as i64;
            let found = crate::record::BatchHeader::parse(&super::read_once(&log, offset, 0).await.unwrap()).unwrap();
            assert!((found.base_offset..found.next_offset()).contains(&offset));
        }
    });
}
