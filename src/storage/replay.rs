//! Applying the journal's entries to the logs.

use std::io::ErrorKind;
use std::path::Path;

use super::journal::{Body, Entry, InSegment, Round};
use super::segment::Segment;
use super::state::{Change, LogState};
use super::{Log, StorageError, Store, sense};
use crate::record::{BatchHeader, Marker, batches};
use crate::runtime::{OpenMode, align_down};

enum Applied {
    Yes,
    /// The entry's bytes never reached its segment.
    Torn,
    Senseless,
}

impl Store {
    /// Returns false if the round turns out to be torn.
    pub(super) async fn replay_round(
        &self,
        round: &Round<'_>,
        marked: bool,
        file: &Path,
        position: usize,
    ) -> Result<bool, StorageError> {
        let mut entries = round.entries;
        while !entries.is_empty() {
            let applied = match Entry::take(&mut entries).filter(|entry| sense::is_count(entry.sequence)) {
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
            (Body::Change(change), _) if !log.state.borrow().may_apply(&change) => return Ok(Applied::Senseless),
            (Body::Change(change), _) => log.state.borrow_mut().apply(sequence, &change, &self.tail_memory),
            (Body::Batches(bytes), Some(segment)) => {
                let before = segment.size();
                let whole = batches(bytes).map_while(Result::ok);
                let headers = whole.map(|batch| (*batch.header(), Marker::parse(batch.header(), batch.body())));
                if !self.replay_headers(&log, &segment, headers) || segment.size() - before != bytes.len() as u64 {
                    return Ok(Applied::Senseless);
                }
                segment.change_tail(|tail| tail.append(&[bytes]));
            }
            (Body::InSegment(entry), Some(segment)) => {
                if !sense::is_block_start(entry.position) || entry.position < segment.size() {
                    return Ok(Applied::Senseless);
                }
                if !marked && !self.reached_segment(&log, &segment, &entry).await? {
                    return Ok(Applied::Torn);
                }
                if !self.replay_headers(&log, &segment, entry.headers.iter().copied())
                    || segment.size() != entry.position + entry.remainder.len() as u64
                {
                    return Ok(Applied::Senseless);
                }
                segment.restart_tail(entry.position, entry.remainder);
                // Nothing has compared the remainder with the headers.
                segment.trusted_from.set(segment.size());
                segment.on_disk.set(true);
                segment.written.set(entry.position);
                segment.durable.set(entry.position);
            }
            (_, None) => return Ok(Applied::Senseless),
        }
        log.state.borrow_mut().facts.sequence = sequence;
        Ok(Applied::Yes)
    }

    /// Returns false at the first that cannot follow the log's end.
    fn replay_headers(
        &self,
        log: &Log,
        segment: &Segment,
        headers: impl Iterator<Item = (BatchHeader, Option<Marker>)>,
    ) -> bool {
        let mut state = log.state.borrow_mut();
        for (header, marker) in headers {
            if !state.may_append(&header) {
                return false;
            }
            segment.observe(&header, self.limits.index_interval);
            state.observe(&header, marker, log.appended_ms.get());
        }
        true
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
        if file.size().await? < entry.position {
            return Ok(false);
        }
        let (tail_start, size) = (segment.tail().start(), segment.size());
        let from = align_down(tail_start);
        let len = entry.position.saturating_sub(from) as usize;
        let stored = file.read_at(from, len).await?;
        if stored.len() < len {
            return Ok(false);
        }
        let (earlier, new) = stored[(tail_start - from) as usize..].split_at((size - tail_start) as usize);
        let new = [new, entry.remainder].concat();
        let whole = batches(&new).map_while(Result::ok).take_while(|batch| batch.verify_crc().is_ok());
        let intact = whole.map(|batch| *batch.header()).eq(entry.headers.iter().map(|(header, _)| *header))
            && segment.tail().share(tail_start..size).concat() == earlier;
        if intact {
            // After `kill -9` the bytes may be only in the drive's cache.
            file.sync().await?;
        }
        Ok(intact)
    }
}
