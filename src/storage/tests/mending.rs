//! Mending segments from other replicas.

use std::cell::Cell;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use super::faults::{files_named, fill_and_close};
use super::{Machine, append, read_all, read_once};
use crate::record::{Batch, BatchHeader, batches};
use crate::runtime::Disk;
use crate::storage::simulation::Crash;
use crate::storage::{Lender, Log, MendError, OfflineSegment, StorageError, Urgency};

/// Lends a few batches at a time.
struct Replica {
    log: Vec<u8>,
    lent: Cell<usize>,
}

impl Replica {
    fn new(log: &[u8]) -> Self {
        Self { log: log.to_vec(), lent: Cell::new(0) }
    }

    fn changed(log: &[u8], change: impl Fn(Batch<'_>) -> Vec<u8>) -> Self {
        Self::new(&batches(log).flatten().flat_map(change).collect::<Vec<_>>())
    }
}

impl Lender for Replica {
    async fn lend(&self, offsets: Range<i64>) -> Option<(Bytes, i64)> {
        let wanted = batches(&self.log).flatten().filter(|batch| offsets.contains(&batch.header().base_offset));
        let loan: Vec<_> = wanted.take(5).collect();
        let bytes: Bytes = loan.iter().flat_map(|batch| batch.bytes().iter().copied()).collect();
        self.lent.update(|lent| lent + bytes.len());
        Some((bytes, loan.last().map_or(offsets.end, |last| last.header().next_offset())))
    }
}

/// A closed log of three segments, its bytes, and its files.
fn filled(seed: u64) -> (Machine, Vec<u8>, Vec<PathBuf>) {
    let machine = Machine::new(seed);
    let (expected, files) = (fill_and_close(&machine), files_named(&machine, ".log"));
    (machine, expected, files)
}

/// Also tells the log, as a reader would.
async fn faults(log: &Rc<Log>) -> Vec<StorageError> {
    let mut faults = Vec::new();
    for segment in OfflineSegment::all_of(log) {
        let mut scrub = segment.scrub();
        while let Some(found) = scrub.next().await {
            faults.extend(found.err());
        }
    }
    faults.iter().for_each(|fault| log.note_damage(fault));
    faults
}

#[test]
fn a_flipped_bit_anywhere_in_a_batch_is_located_and_only_that_batch_is_borrowed() {
    let (machine, expected, files) = filled(1);
    let sizes: Vec<_> = batches(&expected).flatten().map(|batch| batch.bytes().len()).collect();
    let (start, size) = (sizes[..3].iter().sum::<usize>() as u64, sizes[3]);
    machine.live(Crash::Kill, async move |machine, store| {
        let log = &store.logs()[0];
        for byte in (0..62).chain([size as u64 - 1]) {
            machine.disk.flip_bit(&files[0], start + byte);
            let found = faults(log).await;
            let is_named = matches!(&found[..], [StorageError::Damaged { position, .. }] if *position == start);
            assert!(is_named, "byte {byte}: {found:?}");
            let lenders = [Replica::new(&expected)];
            log.mend(&lenders).await.unwrap();
            assert_eq!((lenders[0].lent.get(), log.damaged_from()), (size, None));
            assert!(expected.starts_with(&machine.disk.contents(&files[0])), "byte {byte}");
        }
    });
}

#[test]
fn a_bad_sector_is_named_and_mended() {
    let (machine, expected, files) = filled(2);
    machine.disk.spoil_sector(&files[0], 20_000);
    machine.live(Crash::Kill, async move |_, store| {
        let (log, lenders) = (&store.logs()[0], [Replica::new(&expected)]);
        assert!(read_once(log, 0, 50_000).await.unwrap_err().to_string().contains(files[0].to_str().unwrap()));
        log.mend(&lenders).await.unwrap();
        assert!(read_all(log).await == expected && (4096..8192).contains(&lenders[0].lent.get()));
    });
}

#[test]
fn a_copy_that_differs_is_not_taken_and_nothing_is_given_up() {
    let (machine, expected, files) = filled(3);
    machine.disk.put(&files[0], machine.disk.contents(&files[0])[..30_000].to_vec());
    let before: Vec<_> = files.iter().map(|file| machine.disk.contents(file)).collect();
    machine.live(Crash::Kill, async move |machine, store| {
        let log = &store.logs()[0];
        faults(log).await;
        let is_kept = |batch: &Batch<'_>| batch.header().base_offset % 3 > 0;
        let compacted = Replica::changed(&expected, |it| if is_kept(&it) { it.bytes().to_vec() } else { Vec::new() });
        let diverged = Replica::changed(&expected, |it| {
            [&BatchHeader { leader_epoch: 999, ..*it.header() }.encode(), it.body()].concat()
        });
        let damaged = Replica::changed(&expected, |it| [&it.header().encode()[..], &vec![0; it.body().len()]].concat());
        for lender in [compacted, diverged, damaged, Replica::new(&[])] {
            assert!(matches!(log.mend(&[lender]).await, Err(MendError::Lacking(_))));
            assert!(files.iter().map(|file| machine.disk.contents(file)).eq(before.iter().cloned()));
            assert_eq!((log.damaged_from(), files_named(&machine, "mending")), (Some(0), Vec::new()));
        }
    });
}

#[test]
fn a_log_that_lost_its_folder_under_writes_keeps_its_tail_and_takes_writes_again() {
    let (machine, mut expected, _) = filled(4);
    let expected = machine.live(Crash::PowerCut, async move |machine, store| {
        let (log, lenders) = (&store.logs()[0], [Replica::new(&expected)]);
        machine.disk.remove(&log.directory()).await.unwrap();
        store.synced(append(log, 9000, Urgency::Now, &mut expected).unwrap()).await.unwrap();
        machine.sleep_ms(1000).await;
        assert!(log.check_writable().is_err());
        log.check_files().await;
        log.mend(&lenders).await.unwrap();
        store.synced(append(log, 9000, Urgency::Now, &mut expected).unwrap()).await.unwrap();
        expected
    });
    assert!(machine.live(Crash::Kill, async |_, store| read_all(&store.logs()[0]).await) == expected);
}

#[test]
fn a_power_cut_at_any_write_of_a_mending_loses_nothing() {
    for cut in 0.. {
        let (machine, mut expected, files) = filled(cut);
        let lent = expected.clone();
        let expected = machine.live(Crash::Kill, async move |_, store| {
            store.synced(append(&store.logs()[0], 300, Urgency::Now, &mut expected).unwrap()).await.unwrap();
            expected
        });
        machine.disk.flip_bit(files.last().unwrap(), 1000);
        let (alive, first_loan) = (machine.clone(), lent.clone());
        let outcome = machine.simulation.run(async move {
            let log = alive.open(1).await.unwrap().0[0].logs().remove(0);
            faults(&log).await;
            alive.disk.halt_after(Some(cut));
            log.mend(&[Replica::new(&first_loan)]).await.unwrap();
        });
        let was_cut = outcome.is_err();
        machine.disk.crash(Crash::PowerCut);
        let found = machine.live(Crash::Kill, async move |_, store| {
            let log = &store.logs()[0];
            assert!(faults(log).await.len() <= usize::from(was_cut), "cut {cut}");
            log.mend(&[Replica::new(&lent)]).await.unwrap();
            read_all(log).await
        });
        assert!(found == expected, "cut {cut}");
        if !was_cut {
            return assert!(cut > 10);
        }
    }
}
