//! Checkpoints: every log's state in one file, which frees the journal before it.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Buf;
use serde::{Deserialize, Serialize};

use super::journal::JournalStart;
use super::segment::{Segment, SegmentInfo};
use super::state::{Facts, LogId, LogState};
use super::store::LogSegment;
use super::{Log, StorageError, Store, sense};
use crate::record::crc32c;
use crate::runtime::{AlignedBuf, align_down, read_file, replace_file};

const MAGIC: &[u8; 8] = b"CLCHECK1";
/// The shard serves its sockets each time it has encoded this much.
const YIELD_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub start: JournalStart,
    /// Whether the file that `start` names exists. After a clean stop it does not.
    pub has_journal: bool,
    pub sequence: u64,
}

#[derive(Serialize, Deserialize)]
struct SegmentImage {
    info: SegmentInfo,
    /// The bytes from here on follow the log's image.
    durable: u64,
    on_disk: bool,
}

pub fn checkpoint_path(home: &Path) -> PathBuf {
    home.join("checkpoint")
}

/// A checkpoint being put together: one checksummed frame per log, then one with the summary.
pub struct CheckpointWriter {
    bytes: AlignedBuf,
    /// How long a tail may be to be copied, and how much may still be copied in all.
    copy_tail_bytes: u64,
    copy_budget: u64,
    /// Segments whose whole blocks must be durable before this checkpoint is.
    relied_on: Vec<LogSegment>,
    /// Segments of offline logs, with bytes that have left memory and are not yet durable.
    evicted: Vec<LogSegment>,
}

impl CheckpointWriter {
    fn new(copy_tail_bytes: u64, copy_budget: u64) -> Self {
        let mut bytes = AlignedBuf::new();
        bytes.extend_from_slice(MAGIC);
        Self { bytes, copy_tail_bytes, copy_budget, relied_on: Vec::new(), evicted: Vec::new() }
    }

    /// For logs just recovered, whose bytes are all either durable or in memory.
    pub fn copying_everything() -> Self {
        Self::new(u64::MAX, u64::MAX)
    }

    fn frame(&mut self, fill: impl FnOnce(&mut AlignedBuf)) {
        self.bytes.extend_with_zeros(12);
        let at = self.bytes.len();
        fill(&mut self.bytes);
        let (len, crc) = ((self.bytes.len() - at) as u64, crc32c(&self.bytes[at..]));
        self.bytes[at - 12..at - 4].copy_from_slice(&len.to_le_bytes());
        self.bytes[at - 4..at].copy_from_slice(&crc.to_le_bytes());
    }

    fn image_of(&mut self, log: &Rc<Log>, segment: &Rc<Segment>) -> SegmentImage {
        let (info, durable) = (segment.info.get(), segment.durable.get());
        if log.is_offline() {
            if segment.tail().start() > durable {
                self.evicted.push((log.clone(), segment.clone()));
            }
            return SegmentImage { info, durable: durable.max(segment.tail().start()), on_disk: segment.on_disk.get() };
        }
        let len = info.size - durable;
        let affordable = len <= self.copy_tail_bytes.min(self.copy_budget) && segment.tail().start() <= durable;
        if affordable || align_down(info.size) <= durable {
            self.copy_budget = self.copy_budget.saturating_sub(len);
            return SegmentImage { info, durable, on_disk: segment.on_disk.get() };
        }
        self.relied_on.push((log.clone(), segment.clone()));
        SegmentImage { info, durable: align_down(info.size), on_disk: true }
    }

    pub fn add(&mut self, log: &Rc<Log>) {
        let state = log.state.borrow();
        let images: Vec<_> = state.segments.iter().map(|segment| self.image_of(log, segment)).collect();
        let encoded = postcard::to_stdvec(&(log.id, &*log.topic, &state.facts, &images)).expect("it can be encoded");
        self.frame(|out| {
            out.extend_from_slice(&[LOG]);
            out.extend_from_slice(&encoded);
            for (segment, image) in state.segments.iter().zip(&images) {
                segment.tail().visit(image.durable..image.info.size, |bytes| out.extend_from_slice(bytes));
            }
        });
    }

    pub fn finish(mut self, summary: Summary) -> AlignedBuf {
        self.frame(|out| {
            out.extend_from_slice(&[SUMMARY]);
            out.extend_from_slice(&postcard::to_stdvec(&summary).expect("it can be encoded"));
        });
        self.bytes
    }
}

const LOG: u8 = 0;
const SUMMARY: u8 = 1;

impl Store {
    /// Frees every journal file before the current one. The caller holds `file_work`.
    pub(super) async fn checkpoint(&self) -> Result<(), StorageError> {
        self.take_checkpoint(self.journal.files.current_start(), true).await
    }

    /// Frees the whole journal, once nothing more will be written to it.
    pub(super) async fn final_checkpoint(&self) -> Result<(), StorageError> {
        let start = JournalStart { file: self.journal.files.next_number(), round: self.journal.next_round() };
        self.take_checkpoint(start, false).await
    }

    async fn take_checkpoint(&self, start: JournalStart, has_journal: bool) -> Result<(), StorageError> {
        let mut writer = CheckpointWriter::new(self.limits.copy_tail_bytes, self.limits.copy_total_bytes);
        let logs: Vec<_> = self.logs.borrow().values().cloned().collect();
        let mut yielded_at = 0;
        // Each log is taken at a moment of its own; its sequence number tells replay which.
        for log in &logs {
            self.journal_appends(log, None);
            writer.add(log);
            if writer.bytes.len() - yielded_at >= YIELD_BYTES {
                yielded_at = writer.bytes.len();
                self.clock.yield_now().await;
            }
        }
        let relied_on = std::mem::take(&mut writer.relied_on);
        self.concurrently(relied_on.iter().map(|(log, segment)| self.flush_and_sync(log, segment))).await?;
        let evicted = std::mem::take(&mut writer.evicted);
        self.concurrently(evicted.iter().map(|(log, segment)| self.sync_unless_lost(log, segment))).await?;
        // A segment that was dropped meanwhile was not flushed, so the entry that drops it must be durable.
        self.barrier().await?;
        let contents = writer.finish(Summary { start, has_journal, sequence: self.journal.sequence.get() });
        // Trying again is sound even after a failed sync, because it writes a new file from memory.
        replace_file(&*self.disk, &checkpoint_path(&self.home), contents).await?;
        self.journal.files.free_before(start.file);
        self.room_made.notify();
        Ok(())
    }

    /// A file that has gone must not keep the journal from being freed.
    async fn sync_unless_lost(&self, log: &Log, segment: &Rc<Segment>) -> Result<(), StorageError> {
        if segment.retired.get() {
            return Ok(());
        }
        match self.sync_segment(log, segment).await {
            Err(StorageError::Damaged { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// Puts the checkpoint's logs into this empty store.
    pub(super) async fn load_checkpoint(&self) -> Result<Summary, StorageError> {
        let path = checkpoint_path(&self.home);
        let file = read_file(&*self.disk, &path).await.map_err(|error| StorageError::unreadable(&path, error))?;
        let mut rest =
            file.strip_prefix(MAGIC).ok_or_else(|| StorageError::damaged(&path, 0, "it is no checkpoint"))?;
        loop {
            let position = (file.len() - rest.len()) as u64;
            let damaged = |cause| StorageError::damaged(&path, position, cause);
            match take_frame(&mut rest).ok_or_else(|| damaged("a frame is cut short or has a wrong checksum"))? {
                [LOG, image @ ..] => {
                    self.load_log(image).ok_or_else(|| damaged("a partition's state makes no sense"))?
                }
                [SUMMARY, summary @ ..] => {
                    let summary = postcard::from_bytes(summary).ok().filter(Summary::makes_sense);
                    return summary.ok_or_else(|| damaged("a bad summary"));
                }
                _ => return Err(damaged("a frame of an unknown kind")),
            }
        }
    }

    fn load_log(&self, frame: &[u8]) -> Option<()> {
        type Image<'a> = (LogId, &'a str, Facts, Vec<SegmentImage>);
        let ((id, topic, facts, images), mut tails) = postcard::take_from_bytes::<Image>(frame).ok()?;
        let segment = |image: SegmentImage| {
            let rest = tails.split_off(..image.info.size.checked_sub(image.durable)? as usize)?;
            let memory = self.tail_memory.clone();
            image.info.makes_sense().then(|| Segment::new(image.info, image.durable, rest, image.on_disk, memory))
        };
        let state = LogState { facts, segments: images.into_iter().map(segment).collect::<Option<_>>()? };
        (state.makes_sense() && sense::is_topic(topic)).then(|| drop(self.insert(id, topic.into(), state)))
    }
}

fn take_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, crc) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u32_le().ok()?);
    bytes.split_off(..len as usize).filter(|frame| crc32c(frame) == crc)
}
