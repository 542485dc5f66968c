//! Writes the file that `run` describes, one group at a time.

use std::io;
use std::path::Path;
use std::rc::Rc;

use super::entry::{Entry, KeyHasher};
use super::filter;
use super::run::{
    BLOCK_ENTRIES, CRC_BYTES, Footer, GROUP_BYTES, GROUP_ENTRIES, MAGIC, Subject, TRAILER_BYTES, checksum,
};
use crate::record::crc32c;
use crate::runtime::{AlignedBuf, BLOCK, Disk, File, OpenMode};

pub struct RunWriter {
    file: Rc<dyn File>,
    written: u64,
    group: Vec<Entry>,
    footer: Footer,
}

impl RunWriter {
    pub async fn create(disk: &dyn Disk, path: &Path, hasher: KeyHasher, subject: Option<Subject>) -> io::Result<Self> {
        let footer = Footer { subject, hasher, salt: fastrand::u32(..), entries: 0, groups: Vec::new() };
        Ok(Self { file: disk.open(path, OpenMode::Create).await?, written: 0, group: Vec::new(), footer })
    }

    /// Each hash must be above the one before.
    pub async fn push(&mut self, entry: Entry) -> io::Result<()> {
        self.group.push(entry);
        if self.group.len() == GROUP_ENTRIES {
            let group = self.encode_group();
            self.write(group).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> io::Result<Footer> {
        let mut out = self.encode_group();
        let footer = postcard::to_stdvec(&self.footer).map_err(io::Error::other)?;
        out.extend_from_slice(&footer);
        pad_but_for(&mut out, TRAILER_BYTES);
        out.extend_from_slice(&(footer.len() as u32).to_le_bytes());
        out.extend_from_slice(&crc32c(&footer).to_le_bytes());
        out.extend_from_slice(MAGIC);
        self.write(out).await?;
        Ok(self.footer)
    }

    fn encode_group(&mut self) -> AlignedBuf {
        let mut out = AlignedBuf::with_capacity(GROUP_BYTES);
        let Some(first) = self.group.first() else { return out };
        self.footer.groups.push(first.hash);
        self.footer.entries += self.group.len();
        for block in self.group.chunks(BLOCK_ENTRIES) {
            self.checksummed(&mut out, |out| block.iter().for_each(|entry| out.extend_from_slice(&entry.encode())));
        }
        self.checksummed(&mut out, |out| {
            self.group.iter().step_by(BLOCK_ENTRIES).for_each(|first| out.extend_from_slice(&first.hash.to_le_bytes()));
            let start = out.len();
            out.extend_with_zeros(filter::size_for(self.group.len()));
            self.group.iter().for_each(|entry| filter::insert(&mut out[start..], entry.hash));
        });
        self.group.clear();
        out
    }

    fn checksummed(&self, out: &mut AlignedBuf, fill: impl FnOnce(&mut AlignedBuf)) {
        let start = out.len();
        fill(out);
        pad_but_for(out, CRC_BYTES);
        let crc = checksum(self.footer.salt, self.written + start as u64, &out[start..]);
        out.extend_from_slice(&crc);
    }

    async fn write(&mut self, blocks: AlignedBuf) -> io::Result<()> {
        let position = self.written;
        self.written += blocks.len() as u64;
        self.file.write_at(position, vec![blocks.freeze()]).await
    }
}

/// Pads so that `last` more bytes end a block.
fn pad_but_for(out: &mut AlignedBuf, last: usize) {
    let len = out.len() + last;
    out.extend_with_zeros(len.next_multiple_of(BLOCK) - len);
}
