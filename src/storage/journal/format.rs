//! The framing of a journal file: a header block, then rounds, each padded to whole blocks.

use bytes::{Buf, BufMut, Bytes};

use crate::record::{crc32c, crc32c_append};
use crate::runtime::{AlignedBuf, BLOCK};

const MAGIC: &[u8; 8] = b"CLJOURN1";

#[derive(Clone, Copy, Debug)]
pub struct FileHeader {
    pub number: u64,
    pub salt: u64,
    /// In the first file after a recovery, its first round. In earlier files, the rounds before that one are synced
    /// and the others are void.
    pub resumes_at: Option<u64>,
    /// The file is at least this long. A shortened one would otherwise lose its last rounds along with their marks.
    pub filled_bytes: u64,
}

impl FileHeader {
    pub fn encode(&self) -> Bytes {
        let mut header = MAGIC.to_vec();
        header.put_u64_le(self.number);
        header.put_u64_le(self.salt);
        header.put_u64_le(self.resumes_at.unwrap_or(0));
        header.put_u32_le(crc32c(&header));
        if self.filled_bytes > 0 {
            header.put_u64_le(self.filled_bytes);
            header.put_u32_le(crc32c(&self.filled_bytes.to_le_bytes()));
        }
        AlignedBuf::padded(&header)
    }

    /// `None` unless `file` begins with the header of file `number`.
    pub fn parse(file: &[u8], number: u64) -> Option<Self> {
        let block = file.get(..BLOCK)?;
        let mut fields = &block[16..];
        let (salt, resumes_at) = (fields.get_u64_le(), Some(fields.get_u64_le()).filter(|&round| round > 0));
        fields.advance(4);
        let header = Self { number, salt, resumes_at, filled_bytes: fields.get_u64_le() };
        (header.encode() == block).then_some(header)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoundHeader {
    pub number: u64,
    /// The last round that was known to be synced when this one was made.
    pub synced: u64,
    len: u64,
    entries_crc: u32,
}

impl RoundHeader {
    pub const LEN: usize = 40;

    /// Fills in the header at the start of `round`, and pads it.
    pub fn seal(mut round: AlignedBuf, number: u64, synced: u64, salt: u64) -> Bytes {
        if round.is_empty() {
            round.extend_with_zeros(Self::LEN);
        }
        let (head, entries) = round.split_at_mut(Self::LEN);
        let header = Self { number, synced, len: entries.len() as u64, entries_crc: salted_crc(salt, entries) };
        head.copy_from_slice(&header.encode(salt));
        round.pad_to_block();
        round.freeze()
    }

    fn encode(&self, salt: u64) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut out = &mut bytes[..];
        // All 64 bits of the salt are compared: a checksum alone would let one stale block in 2^32 pass.
        out.put_u64_le(salt);
        out.put_u64_le(self.number);
        out.put_u64_le(self.synced);
        out.put_u64_le(self.len);
        out.put_u32_le(self.entries_crc);
        let crc = crc32c(&bytes[..Self::LEN - 4]);
        bytes[Self::LEN - 4..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    pub fn parse(bytes: &[u8], salt: u64) -> Option<Self> {
        let stored = bytes.get(..Self::LEN)?;
        let mut fields = stored.strip_prefix(&salt.to_le_bytes())?;
        let header = Self {
            number: fields.get_u64_le(),
            synced: fields.get_u64_le(),
            len: fields.get_u64_le(),
            entries_crc: fields.get_u32_le(),
        };
        (header.encode(salt) == stored).then_some(header)
    }
}

fn salted_crc(salt: u64, bytes: &[u8]) -> u32 {
    crc32c_append(crc32c(&salt.to_le_bytes()), bytes)
}

pub struct Round<'a> {
    pub header: RoundHeader,
    pub entries: &'a [u8],
}

impl<'a> Round<'a> {
    /// The round at the start of `bytes`, if it is whole.
    pub fn parse(bytes: &'a [u8], salt: u64) -> Option<Self> {
        let header = RoundHeader::parse(bytes, salt)?;
        let entries = bytes[RoundHeader::LEN..].get(..header.len as usize)?;
        (salted_crc(salt, entries) == header.entries_crc).then_some(Self { header, entries })
    }

    pub fn size_in_file(&self) -> usize {
        (RoundHeader::LEN + self.entries.len()).next_multiple_of(BLOCK)
    }
}
