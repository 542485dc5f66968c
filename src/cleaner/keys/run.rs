//! A file of entries in order of their hashes, in which one read finds an entry.
//!
//! It is a series of groups and then a footer. A group is up to 60 blocks of entries and then their summary: the
//! first hash of each block, and a filter. Each block and summary ends in a checksum.

use std::ops::Range;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::cache::Slot;
use super::entry::{ENTRY_BYTES, Entry, KeyHasher};
use super::workspace::LazyFile;
use super::{KeyError, Workspace, filter};
use crate::record::{crc32c, crc32c_append};
use crate::runtime::{BLOCK, align_down};
use crate::storage::{LogId, SegmentInfo};

pub const MAGIC: &[u8; 8] = b"CLKEYS01";
pub const CRC_BYTES: usize = 4;
/// The footer's length and checksum, and the magic.
pub const TRAILER_BYTES: usize = 16;
pub const BLOCK_ENTRIES: usize = (BLOCK - CRC_BYTES) / ENTRY_BYTES;
const GROUP_BLOCKS: usize = 60;
pub const GROUP_ENTRIES: usize = GROUP_BLOCKS * BLOCK_ENTRIES;
pub const GROUP_BYTES: usize = GROUP_BLOCKS * BLOCK + (summary_len(GROUP_ENTRIES) + CRC_BYTES).next_multiple_of(BLOCK);
/// What a merge reads of each input at a time.
const STRETCH_BLOCKS: usize = 20;
const _: () = assert!(GROUP_BLOCKS.is_multiple_of(STRETCH_BLOCKS));
/// Enough for the most keys that a segment can hold.
const MAX_FOOTER_BYTES: u64 = 64 << 20;

/// The segment that a file indexes.
/// The last is the log's count of reversals.
pub type Subject = (LogId, SegmentInfo, u32);

#[derive(Serialize, Deserialize)]
pub struct Footer {
    /// `None` in a scratch file.
    pub subject: Option<Subject>,
    pub hasher: KeyHasher,
    /// In every checksum. The file is never synced, so after a power cut it may hold blocks of another.
    pub salt: u32,
    pub entries: usize,
    /// The first hash of each group.
    pub groups: Vec<u64>,
}

pub struct Run {
    pub file: LazyFile,
    pub footer: Footer,
    summaries: Vec<Rc<Slot<[u8]>>>,
}

const fn summary_len(entries: usize) -> usize {
    entries.div_ceil(BLOCK_ENTRIES) * 8 + filter::size_for(entries)
}

pub fn checksum(salt: u32, position: u64, bytes: &[u8]) -> [u8; CRC_BYTES] {
    crc32c_append(salt.wrapping_add((position / BLOCK as u64) as u32), bytes).to_le_bytes()
}

/// The footer's length and checksum, and the length of the blocks that it takes.
fn trailer(end: &[u8]) -> Option<(usize, u32, usize)> {
    let mut fields = end.last_chunk::<TRAILER_BYTES>()?.strip_suffix(MAGIC)?;
    let len = fields.get_u32_le() as usize;
    Some((len, fields.get_u32_le(), (len + TRAILER_BYTES).next_multiple_of(BLOCK)))
}

impl Footer {
    /// From the end of a file.
    fn parse(end: &[u8]) -> Option<Self> {
        let (len, crc, padded) = trailer(end)?;
        let bytes = &end[end.len().checked_sub(padded)?..][..len];
        let footer: Self = postcard::from_bytes(Some(bytes).filter(|bytes| crc32c(bytes) == crc)?).ok()?;
        (footer.groups.len() == footer.entries.div_ceil(GROUP_ENTRIES)).then_some(footer)
    }
}

/// Fails with the position of the first block that is cut short or has a wrong checksum.
pub fn check_key_file(file: &[u8]) -> Result<(), usize> {
    let footer = Footer::parse(file).ok_or(file.len().saturating_sub(1) / BLOCK * BLOCK)?;
    let mut position = 0;
    for group in 0..footer.groups.len() {
        let entries = (footer.entries - group * GROUP_ENTRIES).min(GROUP_ENTRIES);
        let summary = (summary_len(entries) + CRC_BYTES).next_multiple_of(BLOCK);
        for len in std::iter::repeat_n(BLOCK, entries.div_ceil(BLOCK_ENTRIES)).chain([summary]) {
            match file.get(position..position + len).and_then(<[u8]>::split_last_chunk) {
                Some((body, &crc)) if crc == checksum(footer.salt, position as u64, body) => position += len,
                _ => return Err(position),
            }
        }
    }
    Ok(())
}

impl Run {
    pub fn new(file: LazyFile, footer: Footer) -> Self {
        Self { file, summaries: footer.groups.iter().map(|_| Slot::empty()).collect(), footer }
    }

    /// `None` if the file is missing, damaged or another segment's.
    pub async fn load(workspace: &Workspace, file: LazyFile, subject: Subject) -> Option<Self> {
        let open = workspace.open(&file).await.ok()?;
        let size = open.size().await.ok().filter(|&size| size > 0 && size == align_down(size))?;
        let mut end = open.read_at(size - BLOCK as u64, BLOCK).await.ok()?;
        if let Some((_, _, padded)) = trailer(&end)
            && (BLOCK as u64 + 1..=size.min(MAX_FOOTER_BYTES)).contains(&(padded as u64))
        {
            end = open.read_at(size - padded as u64, padded).await.ok()?;
        }
        let Some(footer) = Footer::parse(&end) else {
            tracing::warn!("the footer of {} is damaged; this key index will be made again", file.path.display());
            return None;
        };
        (footer.subject == Some(subject)).then(|| Self::new(file, footer))
    }

    pub async fn find(&self, workspace: &Workspace, hash: u64) -> Result<Option<Entry>, KeyError> {
        let Some(group) = self.footer.groups.partition_point(|&first| first <= hash).checked_sub(1) else {
            return Ok(None);
        };
        let summary = match self.summaries[group].get() {
            Some(summary) => summary,
            None => self.load_summary(workspace, group).await?,
        };
        let (firsts, filter) = summary.split_at(self.entries_in(group).div_ceil(BLOCK_ENTRIES) * 8);
        if !filter::may_contain(filter, hash) {
            return Ok(None);
        }
        let after = firsts.as_chunks().0.partition_point(|&first| u64::from_le_bytes(first) <= hash);
        let block = group * GROUP_BLOCKS + after.saturating_sub(1);
        Ok(self.read_blocks(workspace, block..block + 1).await?.into_iter().find(|entry| entry.hash == hash))
    }

    /// The `nth` piece of all entries, which is empty after the last.
    pub async fn stretch(&self, workspace: &Workspace, nth: usize) -> Result<Vec<Entry>, KeyError> {
        let end = self.footer.entries.div_ceil(BLOCK_ENTRIES).min((nth + 1) * STRETCH_BLOCKS);
        match nth * STRETCH_BLOCKS..end {
            blocks if blocks.is_empty() => Ok(Vec::new()),
            blocks => self.read_blocks(workspace, blocks).await,
        }
    }

    fn entries_in(&self, group: usize) -> usize {
        (self.footer.entries - group * GROUP_ENTRIES).min(GROUP_ENTRIES)
    }

    async fn load_summary(&self, workspace: &Workspace, group: usize) -> Result<Rc<[u8]>, KeyError> {
        let entries = self.entries_in(group);
        let position = (group * GROUP_BYTES + entries.div_ceil(BLOCK_ENTRIES) * BLOCK) as u64;
        let len = summary_len(entries);
        let bytes = self.read(workspace, position, (len + CRC_BYTES).next_multiple_of(BLOCK)).await?;
        let summary: Rc<[u8]> = self.verified(position, &bytes)?[..len].into();
        workspace.summaries.fill(&self.summaries[group], summary.clone(), len);
        Ok(summary)
    }

    /// The blocks are of one group, and numbered without the summaries.
    async fn read_blocks(&self, workspace: &Workspace, blocks: Range<usize>) -> Result<Vec<Entry>, KeyError> {
        let start = (blocks.start / GROUP_BLOCKS * GROUP_BYTES + blocks.start % GROUP_BLOCKS * BLOCK) as u64;
        let bytes = self.read(workspace, start, blocks.len() * BLOCK).await?;
        let mut entries = Vec::with_capacity(blocks.len() * BLOCK_ENTRIES);
        for (nth, block) in bytes.chunks(BLOCK).enumerate() {
            let block = self.verified(start + (nth * BLOCK) as u64, block)?;
            entries.extend(block.as_chunks().0.iter().map(Entry::decode));
        }
        entries.truncate(self.footer.entries - blocks.start * BLOCK_ENTRIES);
        Ok(entries)
    }

    async fn read(&self, workspace: &Workspace, position: u64, len: usize) -> Result<Bytes, KeyError> {
        match workspace.read(&self.file, position, len).await {
            Ok(bytes) if bytes.len() == len => Ok(bytes),
            Ok(_) => Err(self.damaged(position)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(KeyError::BadIndex(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    fn verified<'a>(&self, position: u64, bytes: &'a [u8]) -> Result<&'a [u8], KeyError> {
        match bytes.split_last_chunk() {
            Some((body, &crc)) if crc == checksum(self.footer.salt, position, body) => Ok(body),
            _ => Err(self.damaged(position)),
        }
    }

    fn damaged(&self, position: u64) -> KeyError {
        KeyError::BadIndex(format!("{} is damaged at byte {position}", self.file.path.display()))
    }
}
