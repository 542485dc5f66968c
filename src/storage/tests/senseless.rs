//! Files whose checksums are right, and whose contents no store would write.

use std::path::Path;

use super::{Machine, ROLL, append, batch, log_id, read_all};
use crate::storage::index::{Coverage, Index, Point};
use crate::storage::segment::SegmentInfo;
use crate::storage::simulation::Crash;
use crate::storage::state::{Change, KeptPart, LogState};
use crate::storage::{StorageError, Urgency};

fn is_refused(machine: &Machine) -> bool {
    matches!(machine.try_to_open(), Ok(Err(StorageError::Damaged { .. })))
}

#[test]
fn a_change_that_cannot_follow_stops_the_start() {
    fn cut(end: i64, info: SegmentInfo, last_block: usize) -> Change {
        let kept = Some(KeptPart { info, last_block: vec![0; last_block] });
        Change::Truncate { end, kept, reopened: Default::default() }
    }
    let changes: [fn(SegmentInfo) -> Change; 7] = [
        |_| Change::Create { topic: "../t".into() },
        |info| Change::Begin { base: info.end - 1, created_ms: 0 },
        |_| Change::Start { offset: i64::MAX },
        |info| Change::Prefix { base: info.base, position: u64::MAX, bytes: vec![0] },
        |info| Change::Replace { count: usize::MAX, info, token: 0 },
        |info| cut(info.end - 1, SegmentInfo { end: info.end - 1, ..info }, 4000),
        |info| cut(info.end - 1, info, info.size as usize),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let machine = Machine::new(1);
        machine.live(Crash::Kill, async move |_, store| {
            let log = store.create(log_id(0), "t".into()).unwrap();
            append(&log, 100, Urgency::Now, &mut Vec::new()).unwrap();
            store.synced(append(&log, 100, Urgency::Now, &mut Vec::new()).unwrap()).await.unwrap();
            store.journal.add_change(log.id, &change(log.segments()[0].info));
            store.barrier().await.unwrap();
        });
        assert!(is_refused(&machine), "change {number}");
    }
}

#[test]
fn journaled_batches_out_of_order_stop_the_start() {
    let machine = Machine::new(1);
    machine.live(Crash::Kill, async |machine, store| {
        let (log, batch) = (store.create(log_id(0), "t".into()).unwrap(), batch(5, 100, 0));
        // Past the checkpoint that follows a start.
        machine.sleep_ms(100).await;
        for _ in 0..2 {
            log.state.borrow_mut().facts.end = 0;
            log.append(&batch.header, &batch.body, ROLL, Urgency::Now, 0).unwrap();
        }
        store.barrier().await.unwrap();
    });
    assert!(is_refused(&machine));
}

#[test]
fn a_checkpoint_that_contradicts_itself_stops_the_start() {
    let faults: [fn(&mut LogState); 4] = [
        |state| state.facts.end = 0,
        |state| state.facts.end = i64::MAX,
        |state| state.facts.start = state.facts.end + 1,
        |state| state.segments.push_back(state.segments[0].clone()),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let machine = Machine::new(1);
        machine.live(Crash::Kill, async move |_, store| {
            let log = store.create(log_id(0), "t".into()).unwrap();
            store.synced(append(&log, 100, Urgency::Now, &mut Vec::new()).unwrap()).await.unwrap();
            fault(&mut log.state.borrow_mut());
            store.close().await.unwrap();
        });
        assert!(is_refused(&machine), "fault {number}");
    }
}

#[test]
fn an_index_that_points_outside_its_segment_is_rebuilt() {
    let machine = Machine::new(1);
    let (expected, info) = machine.live(Crash::Kill, async |_, store| {
        let (log, mut expected) = (store.create(log_id(0), "t".into()).unwrap(), Vec::new());
        for _ in 0..3 {
            append(&log, 15_000, Urgency::Now, &mut expected).unwrap();
        }
        store.close().await.unwrap();
        (expected, log.segments()[0].info)
    });
    let mut index = Index::default();
    for (offset, position) in [(-1, 0), (0, info.size - 1), (0, info.size + 1)] {
        index.observe(Point { offset, position, timestamp_before: -1 }, 1);
    }
    let file = index.encode(Coverage { generation: info.generation, size: info.size, max_timestamp: -1 });
    machine.disk.put(Path::new("/t-0/00000000000000000000.index"), file.to_vec());
    assert!(machine.live(Crash::Kill, async |_, store| read_all(&store.logs()[0]).await) == expected);
}
