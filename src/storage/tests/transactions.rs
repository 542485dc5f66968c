//! Transactions across cuts, a moving log start, and restarts.

use std::rc::Rc;

use super::model::check_transactions;
use super::{Machine, ROLL, log_id};
use crate::record::{BatchBuilder, Codec, Marker, ValidBatch};
use crate::storage::simulation::Crash;
use crate::storage::{Log, SequenceError, Store, Urgency};

fn data(producer_id: i64, epoch: i16, sequence: i32) -> ValidBatch {
    let mut builder = BatchBuilder::new(Codec::None).producer(producer_id, epoch, sequence).transactional();
    builder.push(0, None, Some(b"value"), &[]);
    ValidBatch::trusted(builder.finish())
}

fn marker(producer_id: i64, producer_epoch: i16, commit: bool) -> ValidBatch {
    Marker { producer_id, producer_epoch, coordinator_epoch: 0, commit }.to_batch(0)
}

fn put(log: &Rc<Log>, mut batch: ValidBatch) -> ValidBatch {
    batch.header.base_offset = log.end();
    log.append(&batch.header, &batch.body, ROLL, Urgency::Now, 0).unwrap();
    batch
}

fn log_of(store: &Rc<Store>, batches: impl IntoIterator<Item = ValidBatch>) -> Rc<Log> {
    let log = store.create(log_id(1), "topic".into()).unwrap();
    batches.into_iter().for_each(|batch| drop(put(&log, batch)));
    log
}

fn first_offset(log: &Log, producer_id: i64) -> Option<i64> {
    log.open_transaction(producer_id).map(|open| open.first_offset)
}

#[test]
fn a_transaction_is_unstable_until_its_marker_is_below_the_high_watermark() {
    Machine::new(1).live(Crash::Kill, async |_, store| {
        let log = log_of(&store, [data(1, 0, 0), data(2, 0, 0), marker(1, 0, true), marker(2, 0, false)]);
        let unstable = [0, 1, 2, 3, 4].map(|high_watermark| log.first_unstable(high_watermark));
        assert_eq!(unstable, [Some(0), Some(0), Some(0), Some(1), None]);
        log.advance_start(2).unwrap();
        assert_eq!(log.first_unstable(3), Some(2));
    });
}

#[test]
fn a_cut_reopens_what_loses_its_marker_and_forgets_what_loses_its_first_batch() {
    let machine = Machine::new(1);
    let check = |log: &Log| {
        assert_eq!([1, 2, 3].map(|producer| first_offset(log, producer)), [Some(0), Some(1), None]);
        assert_eq!(log.aborted_in(0..9).overlapping(0..9).count(), 0);
        assert_eq!((log.first_unstable(2), log.reversals()), (Some(0), 1));
        // The epoch that the marker brought has gone with it.
        assert_eq!(log.check_sequence(&data(1, 0, 1).header), Ok(None));
    };
    machine.live(Crash::PowerCut, async move |_, store| {
        let log = log_of(&store, [data(1, 0, 0), data(2, 0, 0)]);
        log.seal();
        for batch in [marker(1, 1, true), marker(2, 0, false), data(3, 0, 0), data(1, 1, 0)] {
            put(&log, batch);
        }
        log.truncate(2).await.unwrap();
        check(&log);
    });
    machine.live(Crash::PowerCut, async move |_, store| check(&store.logs()[0]));
}

#[test]
fn cuts_far_below_the_high_watermark_find_the_open_transactions() {
    for seed in 0..5 {
        Machine::new(seed).live(Crash::Kill, async move |_, store| {
            let (log, mut model, mut rng) = (log_of(&store, []), Vec::new(), fastrand::Rng::with_seed(seed));
            for _ in 0..4 {
                for _ in 0..400 {
                    store.room().await;
                    let producer = rng.i64(0..6);
                    let ends = rng.i64(0..2 + producer * producer) == 0;
                    model.push(put(&log, if ends { marker(producer, 0, rng.bool()) } else { data(producer, 0, 0) }));
                    log.settle_transactions(log.end());
                }
                for _ in 0..2 {
                    log.advance_start(log.start() + rng.i64(0..10)).unwrap();
                    log.truncate(rng.i64(log.start() + 20..log.end().max(log.start() + 21))).await.unwrap();
                    model.truncate(log.end() as usize);
                    check_transactions(&model, &log);
                }
            }
        });
    }
}

#[test]
fn a_marker_keeps_the_sequence_unless_it_brings_a_new_epoch() {
    Machine::new(1).live(Crash::Kill, async |_, store| {
        let log = log_of(&store, [data(1, 0, 0), marker(1, 0, true), data(2, 0, 0), marker(2, 1, true)]);
        put(&log, marker(3, 5, false));
        let check = |producer, epoch, sequence| log.check_sequence(&data(producer, epoch, sequence).header);
        assert_eq!([check(1, 0, 1), check(2, 1, 0), check(3, 5, 0)], [Ok(None); 3]);
        assert_eq!(check(2, 1, 1), Err(SequenceError::OutOfOrder { sent: 1, expected: 0 }));
        assert_eq!(check(3, 4, 0), Err(SequenceError::OldEpoch { sent: 4, current: 5 }));

        // More batches are cut than were remembered.
        (1..20).for_each(|sequence| drop(put(&log, data(1, 0, sequence))));
        log.truncate(8).await.unwrap();
        assert_eq!(check(1, 0, 4), Ok(None));
    });
}
