//! Opening a store: its checkpoint, then the journal after it. Partitions' own files are hardly touched.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;

use super::checkpoint::{CheckpointWriter, Summary};
use super::journal::{Body, Entry, InSegment, Round, RoundHeader, journal_number, journal_path, parse_file_header};
use super::segment::Segment;
use super::state::{Change, LogState};
use super::{Log, StorageError, Store};
use crate::record::{BatchHeader, batches};
use crate::runtime::{BLOCK, OpenMode, align_down, read_file};

struct JournalImage {
    path: PathBuf,
    salt: u64,
    bytes: Bytes,
}

impl JournalImage {
    /// Looks at every block, since damage hides where the next round begins.
    fn headers(&self) -> impl Iterator<Item = RoundHeader> {
        self.bytes.chunks(BLOCK).skip(1).filter_map(|block| RoundHeader::parse(block, self.salt))
    }
}

/// What replay found.
pub struct Replayed {
    files: Vec<u64>,
    first_needed: u64,
}

enum Applied {
    Yes,
    /// The entry's bytes never reached its segment.
    Torn,
    Senseless,
}

impl Store {
    /// Brings every log to where it was. It leaves the journal and the checkpoint as they are.
    pub(super) async fn replay(&self) -> Result<Replayed, StorageError> {
        let summary = self.load_checkpoint().await?;
        self.journal.sequence.set(summary.sequence);
        let mut files: Vec<_> =
            self.disk.list(&self.home).await?.iter().filter_map(|name| journal_number(name)).collect();
        files.sort_unstable();
        let images = self.read_journals(&files, summary).await?;
        let headers = || images.iter().flat_map(JournalImage::headers);
        let marked = headers().map(|header| header.synced).max().unwrap_or(0);
        let last_seen = headers().map(|header| header.number).max().unwrap_or(0);
        let mut next = summary.start.round;
        let mut stopped_at = None;
        'files: for image in &images {
            let mut position = BLOCK;
            while let Some(round) = Round::parse(&image.bytes[position.min(image.bytes.len())..], image.salt)
                && round.header.number == next
            {
                if !self.replay_round(&round, next <= marked, &image.path, position).await? {
                    stopped_at = Some((&image.path, position));
                    break 'files;
                }
                position += round.size_in_file();
                next += 1;
                stopped_at = Some((&image.path, position));
            }
            if stopped_at.is_none() || image.headers().any(|header| header.number == next) {
                stopped_at = Some((&image.path, position));
            }
        }
        if let Some((path, position)) = stopped_at.filter(|_| next <= marked.max(last_seen)) {
            if next <= marked {
                let cause = format!("round {next} was synced and cannot be read; the file is left as it is");
                return Err(StorageError::damaged(path, position as u64, cause));
            }
            tracing::warn!("dropped the torn end of {} from byte {position}; it was never synced", path.display());
        }
        self.journal.resume_at(next.max(last_seen + 1));
        self.logs.borrow().values().for_each(|log| log.state.borrow_mut().drop_empty_segment());
        Ok(Replayed { files, first_needed: summary.start.file })
    }

    async fn read_journals(&self, files: &[u64], summary: Summary) -> Result<Vec<JournalImage>, StorageError> {
        let first = summary.start.file;
        let end = files.last().map_or(0, |last| last + 1).max(first + u64::from(summary.has_journal));
        let mut images = Vec::new();
        for number in first..end {
            let path = journal_path(&self.home, number);
            let bytes = read_file(&*self.disk, &path).await?;
            let salt =
                parse_file_header(&bytes, number).ok_or_else(|| StorageError::damaged(&path, 0, "a bad header"))?;
            images.push(JournalImage { path, salt, bytes });
        }
        Ok(images)
    }

    /// Returns false if the round turns out to be torn.
    async fn replay_round(
        &self,
        round: &Round<'_>,
        marked: bool,
        file: &Path,
        position: usize,
    ) -> Result<bool, StorageError> {
        let mut entries = round.entries;
        while !entries.is_empty() {
            let applied = match Entry::take(&mut entries) {
                Some(entry) => self.replay_entry(entry, marked).await?,
                None => Applied::Senseless,
            };
            match applied {
                Applied::Yes => {}
                Applied::Torn => return Ok(false),
                Applied::Senseless => {
                    return Err(StorageError::damaged(file, position as u64, "an entry makes no sense"));
                }
            }
        }
        Ok(true)
    }

    async fn replay_entry(&self, entry: Entry<'_>, marked: bool) -> Result<Applied, StorageError> {
        let Entry { log: id, sequence, body } = entry;
        self.journal.sequence.set(self.journal.sequence.get().max(sequence));
        let known = self.logs.borrow().get(&id).cloned();
        let log = match (known, &body) {
            (Some(log), _) if sequence <= log.state.borrow().facts.sequence => return Ok(Applied::Yes),
            (Some(log), _) => log,
            (None, Body::Change(Change::Create { topic })) => {
                self.insert(id, topic.as_str().into(), LogState::default())
            }
            // The log was removed before the checkpoint.
            (None, _) => return Ok(Applied::Yes),
        };
        let active = log.state.borrow().active().cloned();
        match (body, active) {
            (Body::Change(Change::Removed), _) => drop(self.logs.borrow_mut().remove(&id)),
            (Body::Change(change), _) => log.state.borrow_mut().apply(sequence, &change, &self.tail_memory),
            (Body::Batches(bytes), Some(segment)) => {
                let before = segment.size();
                batches(bytes)
                    .map_while(Result::ok)
                    .for_each(|batch| self.replay_header(&log, &segment, &batch.header().clone()));
                if segment.size() - before != bytes.len() as u64 {
                    return Ok(Applied::Senseless);
                }
                segment.change_tail(|tail| tail.append(&[bytes]));
            }
            (Body::InSegment(entry), Some(segment)) => {
                if !marked && !self.reached_segment(&log, &segment, &entry).await? {
                    return Ok(Applied::Torn);
                }
                entry.headers.iter().for_each(|header| self.replay_header(&log, &segment, header));
                if segment.size() != entry.position + entry.remainder.len() as u64 {
                    return Ok(Applied::Senseless);
                }
                segment.restart_tail(entry.position, entry.remainder);
                segment.on_disk.set(true);
                segment.written.set(entry.position);
                segment.durable.set(entry.position);
            }
            (_, None) => return Ok(Applied::Senseless),
        }
        log.state.borrow_mut().facts.sequence = sequence;
        Ok(Applied::Yes)
    }

    fn replay_header(&self, log: &Log, segment: &Segment, header: &BatchHeader) {
        segment.observe(header, self.limits.index_interval);
        log.state.borrow_mut().observe(header, log.appended_ms.get());
    }

    /// Whether the file holds all that `entry` leaves out, and the tail before it. If so, it is now synced.
    async fn reached_segment(&self, log: &Log, segment: &Segment, entry: &InSegment<'_>) -> Result<bool, StorageError> {
        let file = match self.disk.open(&log.segment_path(segment), OpenMode::Existing).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // It was durable before the entry was made, so this is no torn end.
                return Err(StorageError::damaged(&log.segment_path(segment), 0, "the file is missing"));
            }
            opened => opened?,
        };
        let (tail_start, size) = (segment.tail().start(), segment.size());
        let from = align_down(tail_start);
        let len = entry.position.saturating_sub(from) as usize;
        let stored = file.read_at(from, len).await?;
        if stored.len() < len || entry.position < size {
            return Ok(false);
        }
        let (earlier, new) = stored[(tail_start - from) as usize..].split_at((size - tail_start) as usize);
        let new = [new, entry.remainder].concat();
        let whole = batches(&new).map_while(Result::ok).take_while(|batch| batch.verify_crc().is_ok());
        let intact = whole.map(|batch| batch.header().clone()).eq(entry.headers.iter().copied())
            && segment.tail().share(tail_start..size).concat() == earlier;
        if intact {
            // After `kill -9` the bytes may be only in the drive's cache.
            file.sync().await?;
        }
        Ok(intact)
    }

    /// Makes what replay found durable, and starts a new journal file.
    pub(super) async fn resume(self: &Rc<Self>, replayed: Replayed) -> Result<(), StorageError> {
        // Maintenance takes the reserve again. Until then it makes room for this on a full disk.
        self.release_reserve().await?;
        self.open_journal(&replayed.files, replayed.first_needed).await?;
        let mut writer = CheckpointWriter::copying_everything();
        let logs: Vec<_> = self.logs.borrow().values().cloned().collect();
        for log in &logs {
            writer.add(log);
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
        self.store_checkpoint(writer, self.journal.files.current_start(), true).await
    }
}
