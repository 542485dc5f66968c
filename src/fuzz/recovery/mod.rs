//! A data directory that is damaged, recovered, read, written and recovered again.
//!
//! The input is how the broker stopped, whether checksums are repaired, an offset to look at, and edits.

mod damage;
mod fixture;
mod formats;

use std::rc::Rc;

use self::fixture::{FIXTURES, Fixture, History, Machine, ROLL, batch};
use crate::record::{Batch, batches};
use crate::storage::{Log, ReadError, ReadLimits, StorageError, Store, Urgency};

/// What must hold, by what was damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Promise {
    /// Wrong contents under a right checksum can be any log at all, but may cause no panic and no hang.
    Survival,
    /// Only its neighbours vouch for a batch's offset, so several that are damaged may agree on wrong ones.
    SomeOffsets,
    /// A journal that has lost its end looks like one that was never longer.
    SomePast,
    /// What was written is served, or an error is.
    AllOrAnError,
    /// Only derived files were damaged.
    All,
}

pub fn run(input: &[u8]) {
    let _ = recover(input);
}

fn recover(input: &[u8]) -> Result<(), StorageError> {
    let &[stop, repair, place, ref edits @ ..] = input else { return Ok(()) };
    let fixture = &FIXTURES[usize::from(stop) % FIXTURES.len()];
    let (files, promise) = damage::apply(&fixture.files, edits, repair % 2 == 1);
    let machine = Machine::new();
    files.into_iter().for_each(|(path, bytes)| machine.disk.put(&path, bytes));
    let outcome = machine.live(async move |store| first_life(store, fixture, promise, place).await);
    assert!(promise < Promise::All || outcome.is_ok(), "{:?}", outcome.err());
    let appended = outcome?;
    let outcome = machine.live(async move |store| second_life(store, appended, promise).await);
    assert!(promise == Promise::Survival || outcome.is_ok(), "it started once, and not again: {outcome:?}");
    outcome
}

/// Returns each log's history, if an append to it was acknowledged.
async fn first_life(store: Rc<Store>, fixture: &Fixture, promise: Promise, place: u8) -> Vec<History> {
    let ids = fixture.logs.iter().map(|history| history.id);
    assert!(promise <= Promise::SomePast || store.logs().iter().map(|log| log.id).eq(ids), "the logs are others");
    let mut appended = Vec::new();
    for log in store.logs() {
        let mut history = fixture.logs.iter().find(|history| history.id == log.id).unwrap_or(&fixture.logs[0]).clone();
        let is_whole = log.start() == history.start && (history.marked_end..=history.end).contains(&log.end());
        assert!(promise <= Promise::SomePast || is_whole, "{log} is {}..{}", log.start(), log.end());
        let offset = (history.start + i64::from(place / 2)).min(log.end()).max(log.start());
        log.check_files().await;
        read(&log, offset, &history, promise).await;
        read_all(&log, &history, promise).await;
        let _ = log.first_batch_since(i64::from(place) * 4, log.start()).await;
        log.aborted_in(log.start()..log.end()).overlapping(log.start()..log.end()).for_each(drop);
        let _ = (log.producers(), log.producer_ends(), log.first_unstable(offset), log.segments(), log.size());
        log.settle_transactions(log.end());
        if place % 2 == 1 && log.truncate(offset).await.is_err() {
            continue;
        }
        let next = batch(log.end(), 300, 0);
        if let Ok(ticket) = log.append(&next.header, &next.body, ROLL, Urgency::Now, 0)
            && store.synced(ticket).await.is_ok()
        {
            history.note(&next);
            appended.push(history);
        }
    }
    if place & 2 != 0 {
        let _ = store.close().await;
    }
    appended
}

async fn second_life(store: Rc<Store>, appended: Vec<History>, promise: Promise) {
    for history in appended {
        let log = store.logs().into_iter().find(|log| log.id == history.id);
        let end = log.as_ref().map(|log| log.end());
        assert!(promise == Promise::Survival || end == Some(history.end), "an acknowledged batch is lost");
        if let Some(log) = log {
            read_all(&log, &history, promise).await;
        }
    }
}

async fn read_all(log: &Rc<Log>, history: &History, promise: Promise) {
    let mut offset = log.start();
    // A forged log may be as long as it likes.
    for _ in 0..300 {
        if offset >= log.end() {
            return;
        }
        offset = read(log, offset, history, promise).await;
    }
    assert_eq!(promise, Promise::Survival, "reading {log} never ends");
}

/// Returns where to go on.
async fn read(log: &Rc<Log>, mut offset: i64, history: &History, promise: Promise) -> i64 {
    let limits = ReadLimits { below: log.end(), max_bytes: 6000, at_least_one: true, splice: false };
    let bytes = match log.read(offset, limits).await {
        Ok(records) => records.into_bytes(),
        Err(_) if promise == Promise::Survival => return offset.saturating_add(8),
        Err(ReadError::Storage(StorageError::Damaged { .. })) if promise < Promise::All => return offset + 8,
        Err(error) => panic!("{log} cannot be read at {offset}: {error}"),
    };
    if promise == Promise::Survival {
        return batches(&bytes).flatten().last().map_or(log.end(), |batch| batch.header().next_offset());
    }
    assert!(!bytes.is_empty() || offset == log.end() || history.has_gaps, "{log} serves nothing at {offset}");
    for batch in batches(&bytes).map(Result::unwrap) {
        assert!(was_written(&batch, offset, history, promise), "{log} serves {:?} for {offset}", batch.header());
        offset = batch.header().next_offset();
    }
    if bytes.is_empty() { log.end() } else { offset }
}

/// No checksum covers a batch's leader epoch, nor its offset, which can therefore move unnoticed within a gap.
fn was_written(batch: &Batch, offset: i64, history: &History, promise: Promise) -> bool {
    let (header, same) = (batch.header(), |written: &Vec<u8>| written[16..] == batch.bytes()[16..]);
    if history.has_gaps || promise == Promise::SomeOffsets {
        return history.batches.values().flatten().any(same);
    }
    let versions = history.batches.get(&header.base_offset).map_or(&[][..], Vec::as_slice);
    (header.base_offset..header.next_offset()).contains(&offset)
        && if promise == Promise::SomePast { versions.iter().any(same) } else { versions.last().is_some_and(same) }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (stop, fixture) in (0..).zip(&*FIXTURES) {
        seeds.push(vec![stop, 0, 41]);
        for (file, repair) in (0..fixture.files.len() as u8).flat_map(|file| [(file, 0), (file, 1)]) {
            seeds.push([&[stop, repair, file * 3][..], &damage::flip(file, 1, 70, 1)].concat());
        }
    }
    seeds
}

#[cfg(test)]
mod tests;
