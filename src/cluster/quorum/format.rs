//! The bytes of the metadata log: a header block, then frames, then zeros.
//!
//! A frame starts on a block boundary, so no write touches a block that holds something needed. It is written only
//! once the frame before it is synced, and after its own sync an empty frame, the *mark*, is put where the next will
//! go. So whatever lies before a valid frame or mark was once on disk whole, and a fault in it is damage; a fault
//! with nothing valid after it is a write that a crash cut short. Space is allocated and synced before it is written,
//! so no crash makes the file end early: that is damage too.

use std::ops::Range;

use crate::record::{crc32c, crc32c_append};

pub const BLOCK: usize = 4096;
const MAGIC: &[u8; 8] = b"CLANEMET";
const VERSION: u32 = 1;
/// Magic, version and salt; a checksum follows.
const HEADER_FIELDS: usize = 20;
/// Salt, checksum and length.
const FRAME_HEADER: usize = 16;

/// Random for each file, so that neither a former file's blocks nor a user's text can pass for a frame.
#[derive(Clone, Copy, Debug)]
pub struct Salt([u8; 8]);

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    Damaged { offset: usize },
    Version(u32),
}

pub struct Contents {
    pub salt: Salt,
    /// Where each frame's payload lies. There is always a first.
    pub frames: Vec<Range<usize>>,
    /// Where the next frame goes.
    pub end: usize,
    /// Whether an unfinished write lies at `end`.
    pub torn: bool,
}

/// The room that a frame takes in the file.
pub fn frame_size(payload_len: usize) -> usize {
    (FRAME_HEADER + payload_len).next_multiple_of(BLOCK)
}

impl Salt {
    pub fn random() -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self(((high ^ low) | 1).to_le_bytes())
    }

    pub fn header(self) -> Vec<u8> {
        let mut block = [&MAGIC[..], &VERSION.to_le_bytes(), &self.0].concat();
        block.extend(crc32c(&block).to_le_bytes());
        block.resize(BLOCK, 0);
        block
    }

    pub fn frame(self, offset: usize, payload: &[u8]) -> Vec<u8> {
        let length = u32::try_from(payload.len()).expect("the bounds on metadata keep a frame below 4 GiB");
        let mut frame =
            [&self.0[..], &checksum(offset, payload).to_le_bytes(), &length.to_le_bytes(), payload].concat();
        frame.resize(frame_size(payload.len()), 0);
        frame
    }

    pub fn mark(self, offset: usize) -> Vec<u8> {
        self.frame(offset, &[])
    }

    fn claimed_payload(self, file: &[u8], offset: usize) -> Option<Range<usize>> {
        let start = offset + FRAME_HEADER;
        let length = u32_at(file, offset + 12)? as usize;
        file[offset..].starts_with(&self.0).then_some(start..start + length)
    }

    fn payload_at(self, file: &[u8], offset: usize) -> Option<Range<usize>> {
        let payload = self.claimed_payload(file, offset)?;
        (checksum(offset, file.get(payload.clone())?) == u32_at(file, offset + 8)?).then_some(payload)
    }
}

fn checksum(offset: usize, payload: &[u8]) -> u32 {
    let place = [(offset as u64).to_le_bytes(), (payload.len() as u64).to_le_bytes()];
    crc32c_append(crc32c(place.as_flattened()), payload)
}

fn u32_at(file: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*file.get(offset..)?.first_chunk()?))
}

fn read_header(file: &[u8]) -> Option<(u32, Salt)> {
    let fields = file.get(..HEADER_FIELDS)?;
    if !fields.starts_with(MAGIC) || crc32c(fields) != u32_at(file, HEADER_FIELDS)? {
        return None;
    }
    Some((u32_at(fields, MAGIC.len())?, Salt(*fields.last_chunk()?)))
}

pub fn parse(file: &[u8]) -> Result<Contents, Fault> {
    let (version, salt) = read_header(file).ok_or(Fault::Damaged { offset: 0 })?;
    if version != VERSION {
        return Err(Fault::Version(version));
    }
    let mut frames = Vec::new();
    let mut end = BLOCK;
    while let Some(payload) = salt.payload_at(file, end).filter(|payload| !payload.is_empty()) {
        end += frame_size(payload.len());
        frames.push(payload);
    }
    // The first frame is synced before the file gets its name, so it cannot be torn.
    let mut later_blocks = (end + BLOCK..file.len()).step_by(BLOCK);
    let cut_short =
        file.len() < end + BLOCK || salt.claimed_payload(file, end).is_some_and(|claim| claim.end > file.len());
    if frames.is_empty() || cut_short || later_blocks.any(|offset| salt.payload_at(file, offset).is_some()) {
        return Err(Fault::Damaged { offset: end });
    }
    let mut last_block = file.iter().skip(end).take(BLOCK);
    let torn = salt.payload_at(file, end).is_none() && last_block.any(|&byte| byte != 0);
    Ok(Contents { salt, frames, end, torn })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTHS: [usize; 4] = [40, 1, BLOCK + 9, 70];

    /// A file that ends with a mark, and where its payloads lie.
    fn sample() -> (Vec<u8>, Vec<Range<usize>>) {
        let salt = Salt(*b"saltsalt");
        let mut file = salt.header();
        let mut payloads = Vec::new();
        for length in LENGTHS {
            payloads.push(file.len() + FRAME_HEADER..file.len() + FRAME_HEADER + length);
            file.extend(salt.frame(file.len(), &vec![0xA5; length]));
        }
        file.extend(salt.mark(file.len()));
        (file, payloads)
    }

    #[test]
    fn writes_that_stop_at_any_byte_leave_the_frames_before_it() {
        let (mut file, payloads) = sample();
        for stop in (0..file.len()).rev() {
            file[stop] = 0;
            let whole: Vec<_> = payloads.iter().filter(|payload| payload.end <= stop).cloned().collect();
            match parse(&file) {
                Ok(contents) => assert!(!whole.is_empty() && contents.frames == whole, "stop at {stop}"),
                Err(fault) => assert!(whole.is_empty(), "stop at {stop}: {fault:?}"),
            }
        }
    }

    #[test]
    fn a_file_truncated_at_any_byte_is_damaged() {
        let (file, _) = sample();
        for cut in 0..file.len() {
            assert!(matches!(parse(&file[..cut]), Err(Fault::Damaged { .. })), "cut at {cut}");
        }
    }

    #[test]
    fn a_flipped_bit_is_located_or_harmless() {
        let (mut file, payloads) = sample();
        let frames = payloads.iter().map(|payload| payload.start - FRAME_HEADER..payload.end);
        let needed: Vec<_> = frames.chain(std::iter::once(0..HEADER_FIELDS + 4)).collect();
        let mark = file.len() - BLOCK;
        for byte in 0..file.len() {
            let bits = if byte % BLOCK < 100 { 0..8 } else { byte % 8..byte % 8 + 1 };
            for bit in bits {
                file[byte] ^= 1 << bit;
                let expected = match needed.iter().find(|range| range.contains(&byte)) {
                    Some(range) => Err(Fault::Damaged { offset: range.start }),
                    // A mark that claims more than the file has looks like a frame that was cut off.
                    None if mark + u32_at(&file, mark + 12).unwrap() as usize >= file.len() => {
                        Err(Fault::Damaged { offset: mark })
                    }
                    None => Ok(payloads.clone()),
                };
                assert_eq!(parse(&file).map(|contents| contents.frames), expected, "bit {bit} of byte {byte}");
                file[byte] ^= 1 << bit;
            }
        }
    }

    #[test]
    fn a_frame_whose_second_block_alone_was_written_is_dropped() {
        let (mut file, payloads) = sample();
        let (salt, start) = (parse(&file).unwrap().salt, payloads[2].start - FRAME_HEADER);
        file.truncate(start + 2 * BLOCK);
        file[start..start + BLOCK].copy_from_slice(&salt.mark(start));
        let contents = parse(&file).unwrap();
        assert_eq!((&contents.frames[..], contents.end), (&payloads[..2], start));
    }

    #[test]
    fn another_version_is_told_from_damage() {
        let (mut file, _) = sample();
        file[MAGIC.len()] = 2;
        let checksum = crc32c(&file[..HEADER_FIELDS]);
        file[HEADER_FIELDS..HEADER_FIELDS + 4].copy_from_slice(&checksum.to_le_bytes());
        assert_eq!(parse(&file).err(), Some(Fault::Version(2)));
    }
}
