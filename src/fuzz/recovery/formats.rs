//! Where each kind of file has its lengths and checksums, as `docs/storage.md` gives them.

use std::ops::Range;
use std::path::Path;

use bytes::Buf;

use crate::record::{BatchHeader, HEADER_LEN, batches, crc32c, crc32c_append};
use crate::runtime::BLOCK;

const MAGIC: usize = 8;
const JOURNAL_HEADER: usize = 36;
const ROUND_HEADER: usize = 40;
const FRAME_HEADER: usize = 12;
const INDEX_HEADER: usize = 36;
const INDEX_POINT: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Segment,
    Index,
    Journal,
    Checkpoint,
    Layout,
    Other,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path.extension().or(path.file_name()).and_then(|name| name.to_str()) {
            Some("log") => Self::Segment,
            Some("index") => Self::Index,
            Some("journal") => Self::Journal,
            Some("checkpoint") => Self::Checkpoint,
            Some("layout") => Self::Layout,
            _ => Self::Other,
        }
    }

    /// The parts of a sound file that each have one checksum.
    pub fn parts(self, file: &[u8]) -> Vec<Range<usize>> {
        let number = |at: usize| (&file[at..]).get_u64_le() as usize;
        let one = |len| std::iter::once(0..len);
        match self {
            Self::Segment => {
                let sizes = batches(file).map_while(Result::ok).map(|batch| batch.header().size());
                sizes.scan(0, |at, size| Some(std::mem::replace(at, *at + size)..*at)).collect()
            }
            Self::Journal if file.len() >= BLOCK => {
                let rounds = (BLOCK..file.len()).step_by(BLOCK).filter(|&at| number(at) == number(16));
                one(JOURNAL_HEADER).chain(rounds.map(|at| at..at + ROUND_HEADER + number(at + 24))).collect()
            }
            Self::Checkpoint => {
                let frame =
                    |at| (at + FRAME_HEADER < file.len() && number(at) > 0).then(|| at..at + FRAME_HEADER + number(at));
                std::iter::successors(frame(MAGIC), |last| frame(last.end)).collect()
            }
            Self::Index if file.len() >= BLOCK => {
                one(INDEX_HEADER + INDEX_POINT * (&file[INDEX_HEADER - 4..]).get_u32_le() as usize + 4).collect()
            }
            Self::Layout => one(file.iter().take_while(|&&byte| byte != 0).count()).collect(),
            _ => one(file.len()).collect(),
        }
    }

    /// Makes a part's length and checksum agree with its contents.
    pub fn repair(self, part: &mut Vec<u8>) {
        let len = part.len();
        match self {
            Self::Segment => {
                if let Ok(mut header) = BatchHeader::parse(part) {
                    header.seal(&part[HEADER_LEN..]);
                    part[..HEADER_LEN].copy_from_slice(&header.encode());
                }
            }
            Self::Journal if len >= ROUND_HEADER => {
                let crc = crc32c_append(crc32c(&part[..8]), &part[ROUND_HEADER..]);
                part[24..32].copy_from_slice(&((len - ROUND_HEADER) as u64).to_le_bytes());
                part[32..36].copy_from_slice(&crc.to_le_bytes());
                end_with_checksum(&mut part[..ROUND_HEADER]);
            }
            Self::Journal | Self::Index => end_with_checksum(part),
            Self::Checkpoint if len >= FRAME_HEADER => {
                let crc = crc32c(&part[FRAME_HEADER..]);
                part[..8].copy_from_slice(&((len - FRAME_HEADER) as u64).to_le_bytes());
                part[8..FRAME_HEADER].copy_from_slice(&crc.to_le_bytes());
            }
            Self::Layout => {
                part.truncate(part.windows(4).position(|word| word == b"crc=").unwrap_or(len));
                part.extend(format!("crc={}\n", crc32c(part)).bytes());
            }
            Self::Checkpoint | Self::Other => {}
        }
    }
}

fn end_with_checksum(bytes: &mut [u8]) {
    if let Some((checked, checksum)) = bytes.split_last_chunk_mut() {
        *checksum = crc32c(checked).to_le_bytes();
    }
}
