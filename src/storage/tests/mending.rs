//! Mending segments from other replicas.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use super::damage::shorten;
use super::faults::{files_named, fill_and_close};
use super::{Machine, append, read_all, read_once};
use crate::record::{Batch, BatchHeader, batches};
use crate::runtime::Disk;
use crate::storage::simulation::{Crash, Stopped};
use crate::storage::{Lender, Log, MendError, OfflineSegment, Replacement, StorageError, Urgency};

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
fn a_bad_sector_is_mended() {
    let (machine, expected, files) = filled(2);
    machine.disk.spoil_sector(&files[0], 20_000);
    machine.live(Crash::Kill, async move |_, store| {
        let (log, lenders) = (&store.logs()[0], [Replica::new(&expected)]);
        assert!(read_once(log, 0, 50_000).await.unwrap().len() < 20_000);
        assert_eq!(log.damaged_from(), Some(0));
        log.mend(&lenders).await.unwrap();
        assert!(read_all(log).await == expected && (4096..8192).contains(&lenders[0].lent.get()));
    });
}

#[test]
fn a_copy_that_differs_is_not_taken_and_nothing_is_given_up() {
    let (machine, expected, files) = filled(3);
    shorten(&machine.disk, &files[0], 30_000);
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
fn a_lender_that_lacks_a_batch_does_not_hide_one_that_has_it() {
    let (machine, expected, files) = filled(7);
    machine.disk.flip_bit(&files[0], 10_000);
    machine.live(Crash::Kill, async move |_, store| {
        let log = &store.logs()[0];
        faults(log).await;
        log.mend(&[Replica::new(&[]), Replica::new(&expected)]).await.unwrap();
        assert!(read_all(log).await == expected);
    });
}

#[test]
fn a_live_batch_whose_offset_has_fallen_among_deleted_ones_is_not_given_up() {
    let (machine, expected, files) = filled(8);
    let headers: Vec<_> = batches(&expected).flatten().map(|batch| *batch.header()).collect();
    let (deleted, start) = (headers[..5].iter().map(BatchHeader::size).sum::<usize>(), headers[5].base_offset);
    let mut damaged = machine.disk.contents(&files[0]);
    damaged[..deleted + size_of::<i64>()].fill(0);
    machine.disk.put(&files[0], damaged.clone());
    machine.live(Crash::Kill, async move |machine, store| {
        let log = &store.logs()[0];
        log.advance_start(start).unwrap();
        faults(log).await;
        assert!(matches!(log.mend(&[Replica::new(&expected[deleted..])]).await, Err(MendError::Lacking(_))));
        assert!(log.damaged_from() == Some(0) && machine.disk.contents(&files[0]) == damaged);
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

#[test]
fn files_that_went_before_the_one_that_a_reader_missed_are_mended_too() {
    let (machine, expected, files) = filled(5);
    machine.live(Crash::Kill, async move |machine, store| {
        let log = &store.logs()[0];
        read_once(log, 0, 50_000).await.unwrap();
        machine.disk.remove(&log.directory()).await.unwrap();
        read_once(log, log.end() - 1, 0).await.unwrap_err();
        log.mend(&[Replica::new(&expected)]).await.unwrap();
        assert!(files.iter().flat_map(|file| machine.disk.contents(file)).eq(expected));
    });
}

#[test]
fn a_draft_that_a_crash_left_goes_with_its_segment() {
    let (machine, _, files) = filled(6);
    machine.disk.put(&files[0].with_extension("mending"), vec![1; 5000]);
    machine.live(Crash::Kill, async |machine, store| {
        let log = &store.logs()[0];
        log.advance_start(log.segments()[1].info.base).unwrap();
        machine.sleep_ms(1000).await;
        assert_eq!(files_named(&machine, "mending").len(), 0);
    });
}

/// What a log was given, and which offsets it need not have.
struct Account {
    given: RefCell<Vec<u8>>,
    may_lack: RefCell<Range<i64>>,
    must_lack: Cell<bool>,
}

/// Does one of the other things that can happen to a log.
async fn rival(log: &Rc<Log>, account: &Account, rng: &mut fastrand::Rng) {
    let (store, info) = (log.store(), log.segments()[rng.usize(..3)].info);
    let may_lack = |offsets| account.may_lack.replace(offsets);
    let done = match rng.u8(..4) {
        0 => {
            for _ in 0..8 {
                may_lack(log.end()..i64::MAX);
                let appended = append(log, rng.usize(..12_000), Urgency::Now, &mut account.given.borrow_mut());
                let Ok(ticket) = appended else { return };
                store.synced(ticket).await.unwrap();
            }
            may_lack(0..0);
            false
        }
        1 => {
            may_lack(0..info.end);
            store.synced(log.advance_start(info.end).unwrap()).await.is_ok()
        }
        2 => {
            let headers: Vec<_> = batches(&account.given.borrow()).map(|batch| *batch.unwrap().header()).collect();
            let offset = if rng.bool() { info.base } else { rng.choice(headers).unwrap().base_offset };
            may_lack(offset..i64::MAX);
            log.truncate(offset).await.is_ok()
        }
        _ => {
            may_lack(info.base..info.end);
            log.replace(&[info.generation], Replacement::new(&info, 1, 1 << 10)).await.unwrap()
        }
    };
    account.must_lack.set(done);
}

#[test]
fn a_mending_loses_and_revives_nothing_among_reads_appends_retention_cuts_compaction_and_power_cuts() {
    for seed in 0..if cfg!(debug_assertions) { 60 } else { 1000 } {
        let ((machine, given, files), mut rng) = (filled(seed), fastrand::Rng::with_seed(seed));
        let account = Rc::new(Account { given: given.into(), may_lack: RefCell::new(0..0), must_lack: false.into() });
        let (alive, shared, file) = (machine.clone(), account.clone(), files[rng.usize(..3)].clone());
        let outcome = machine.simulation.run(async move {
            match rng.u8(..3) {
                0 => alive.disk.flip_bit(&file, 100),
                1 => shorten(&alive.disk, &file, rng.u64(..20_000)),
                _ => alive.disk.remove(&file).await.unwrap(),
            }
            alive.disk.sync_dir(file.parent().unwrap()).await.unwrap();
            let log = alive.open(1).await.unwrap().0[0].logs().remove(0);
            faults(&log).await;
            alive.disk.halt_after(rng.bool().then(|| rng.u64(..50)));
            let mend = async {
                let lenders = || [Replica::new(&shared.given.borrow())];
                while log.mend(&lenders()).await.is_err() {
                    alive.sleep_ms(2000).await;
                }
            };
            let read = async {
                for offset in (0..20).map(|_| alive.simulation.below(400) as i64) {
                    let read = read_once(&log, offset, 3000).await.unwrap_or_default();
                    let given = shared.given.borrow();
                    assert!(
                        batches(&read)
                            .flatten()
                            .all(|one| batches(&given).flatten().any(|it| it.bytes() == one.bytes()))
                    );
                }
            };
            futures::join!(mend, read, async {
                alive.sleep_ms(rng.u64(..25)).await;
                rival(&log, &shared, &mut rng).await
            });
        });
        assert_ne!(outcome, Err(Stopped::Stuck), "seed {seed}");
        machine.disk.crash(if seed % 3 == 0 { Crash::Kill } else { Crash::PowerCut });
        let lenders = [Replica::new(&account.given.borrow())];
        let found = machine.live(Crash::Kill, async move |_, store| {
            let log = &store.logs()[0];
            assert!(faults(log).await.is_empty() || outcome.is_err(), "seed {seed}");
            log.mend(&lenders).await.unwrap();
            read_all(log).await
        });
        let certain = |bytes: &[u8]| -> Vec<u8> {
            let is_certain = |batch: &Batch<'_>| !account.may_lack.borrow().contains(&batch.header().base_offset);
            batches(bytes).flatten().filter(is_certain).flat_map(|batch| batch.bytes().to_vec()).collect()
        };
        assert!(certain(&found) == certain(&account.given.borrow()), "seed {seed}");
        assert!(!account.must_lack.get() || certain(&found) == found, "seed {seed}");
    }
}
