//! Opening a store: its checkpoint, then the journal after it. Partitions' own files are hardly touched.
//!
//! It writes only one block, the header of a new journal file, so a store opens on a full disk too.

use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use super::checkpoint::Summary;
use super::journal::{FileHeader, Round, RoundHeader, journal_number, journal_path};
use super::state::Change;
use super::{StorageError, Store};
use crate::runtime::{BLOCK, OpenMode, read_file};

struct JournalImage {
    path: PathBuf,
    header: FileHeader,
    bytes: Bytes,
    /// Rounds from this one on were given up by an earlier recovery.
    void_from: u64,
}

impl JournalImage {
    /// Each round's position and header. It looks at every block, since damage hides where the next round begins.
    fn rounds(&self) -> impl Iterator<Item = (usize, RoundHeader)> {
        let header_at = |position| Some((position, RoundHeader::parse(&self.bytes[position..], self.header.salt)?));
        (BLOCK..self.bytes.len())
            .step_by(BLOCK)
            .filter_map(header_at)
            .filter(|(_, round)| round.number < self.void_from)
    }

    fn round(&self, position: usize, number: u64) -> Option<Round<'_>> {
        let round = Round::parse(self.bytes.get(position..)?, self.header.salt)?;
        (round.header.number == number && number < self.void_from).then_some(round)
    }
}

/// What replay found.
pub struct Replayed {
    free: Vec<u64>,
    /// Number and bytes used of each file that it needed.
    needed: Vec<(u64, u64)>,
    next_file: u64,
    pub torn_end: Option<(PathBuf, u64)>,
}

enum Attempt {
    Done(Replayed),
    /// Part of this round was applied before it proved to be torn.
    TornAt(u64),
}

impl Store {
    /// Brings every log to where it was. It leaves the journal and the checkpoint as they are.
    pub(super) async fn replay(&self) -> Result<Replayed, StorageError> {
        let mut torn_round = u64::MAX;
        loop {
            match self.replay_before(torn_round).await? {
                Attempt::Done(replayed) => return Ok(replayed),
                // A round counts whole or not at all, so that the next recovery comes to the same state.
                Attempt::TornAt(round) => torn_round = round,
            }
            self.logs.borrow_mut().clear();
            self.tail_memory.set(0);
        }
    }

    async fn replay_before(&self, torn_round: u64) -> Result<Attempt, StorageError> {
        let summary = self.load_checkpoint().await?;
        self.journal.sequence.set(summary.sequence);
        let names = self.disk.list(&self.home).await?;
        let (free, later): (Vec<u64>, Vec<u64>) =
            names.iter().filter_map(|name| journal_number(name)).partition(|&number| number < summary.start.file);
        let images = self.read_journals(later.into_iter().max(), summary).await?;
        let marks = images.iter().flat_map(|image| {
            image.rounds().map(|(_, round)| round.synced).chain(image.header.resumes_at.map(|round| round - 1))
        });
        let marked = marks.max().unwrap_or(0);
        let (mut next, mut needed) = (summary.start.round, Vec::new());
        // Where round `next` should be, and whether there is a trace of it or of a later one.
        let (mut stopped_at, mut is_cut_short) = (None, false);
        for image in images {
            let (mut position, first) = (BLOCK, next);
            while let Some(round) = image.round(position, next).filter(|_| next < torn_round) {
                if !self.replay_round(&round, next <= marked, &image.path, position).await? {
                    return Ok(Attempt::TornAt(next));
                }
                position += round.size_in_file();
                next += 1;
            }
            needed.push((image.header.number, (position - BLOCK) as u64));
            let has_more = image.rounds().any(|(_, round)| round.number >= next);
            if !is_cut_short && (has_more || next > first || stopped_at.is_none()) {
                stopped_at = Some((image.path, position));
            }
            is_cut_short |= has_more;
        }
        let torn_end = match stopped_at {
            Some((path, position)) if next <= marked => {
                let cause = format!("round {next} was synced and cannot be read; the file is left as it is");
                return Err(StorageError::damaged(&path, position as u64, cause));
            }
            Some((path, position)) if is_cut_short => {
                tracing::warn!("dropped the torn end of {} from byte {position}; it was never synced", path.display());
                Some((path, position as u64))
            }
            _ => None,
        };
        self.journal.resume_at(next);
        Ok(Attempt::Done(Replayed { free, next_file: summary.start.file + needed.len() as u64, needed, torn_end }))
    }

    async fn read_journals(&self, last: Option<u64>, summary: Summary) -> Result<Vec<JournalImage>, StorageError> {
        let first = summary.start.file;
        let end = last.map_or(first + u64::from(summary.has_journal), |last| last + 1);
        let (mut images, mut void_from) = (Vec::new(), u64::MAX);
        for number in (first..end).rev() {
            let path = journal_path(&self.home, number);
            let bytes = read_file(&*self.disk, &path).await.map_err(|error| StorageError::unreadable(&path, error))?;
            let header =
                FileHeader::parse(&bytes, number).ok_or_else(|| StorageError::damaged(&path, 0, "a bad header"))?;
            if (bytes.len() as u64) < header.filled_bytes {
                let cause = format!("the file ends here, and should have {} bytes", header.filled_bytes);
                return Err(StorageError::damaged(&path, bytes.len() as u64, cause));
            }
            images.push(JournalImage { path, header, bytes, void_from });
            void_from = void_from.min(header.resumes_at.unwrap_or(u64::MAX));
        }
        images.reverse();
        Ok(images)
    }

    /// Makes what replay found durable, and starts a new journal file.
    pub(super) async fn resume(
        self: &Rc<Self>,
        Replayed { free, needed, next_file, .. }: Replayed,
    ) -> Result<(), StorageError> {
        // Maintenance takes the reserve again. Until then it makes room for this on a full disk.
        self.release_reserve().await?;
        // After `kill -9`, the last rounds may be only in the drive's cache.
        for &(number, _) in needed.iter().filter(|&&(_, used)| used > 0) {
            self.disk.open(&journal_path(&self.home, number), OpenMode::Existing).await?.sync().await?;
        }
        self.open_journal(free, needed, next_file).await?;
        self.checkpoint_due.set(true);
        let logs: Vec<_> = self.logs.borrow().values().cloned().collect();
        for log in &logs {
            if log.state.borrow().segments.back().is_some_and(|last| last.size() == 0) {
                log.change(&Change::DropEmpty);
            }
            log.written.set(log.appended());
            log.synced.set(log.appended());
            let state = log.state.borrow();
            if state.facts.needs_sweep() {
                self.sweep_later(log);
            }
            for segment in state.segments.iter().filter(|segment| segment.durable.get() < segment.size()) {
                self.settle_later(log, segment);
            }
        }
        Ok(())
    }
}
