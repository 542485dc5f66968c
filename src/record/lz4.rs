//! The LZ4 frame around compressed blocks.
//!
//! `lz4_flex` has a frame reader, but for every frame it clears a buffer of the declared block size, which Go clients
//! set to 4 MiB. It also accepts frames that Java consumers cannot read: linked blocks, or no end mark.

use std::hash::Hasher;

use twox_hash::XxHash32;

const MAGIC: u32 = 0x184D_2204;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const STORED: u32 = 1 << 31;
/// Each further byte of a match's length adds at most this much output.
const MAX_RATIO: usize = 255;

type Fault = &'static str;

pub(super) struct Frame<'a> {
    rest: &'a [u8],
    max_block: usize,
    block_checksums: bool,
    declared_size: Option<u64>,
    size: u64,
    content_hash: Option<XxHash32>,
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], Fault> {
    let (head, tail) = rest.split_first_chunk().ok_or("the frame is cut short")?;
    *rest = tail;
    Ok(*head)
}

impl<'a> Frame<'a> {
    pub fn open(mut rest: &'a [u8]) -> Result<Self, Fault> {
        if u32::from_le_bytes(take(&mut rest)?) != MAGIC {
            return Err("the magic number is wrong");
        }
        let descriptor = rest;
        let [flags, block_size] = take(&mut rest)?;
        if flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) != VERSION_1 | INDEPENDENT_BLOCKS {
            return Err("Kafka allows only version 1 frames, with independent blocks and no dictionary");
        }
        if !matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70) {
            return Err("the block size is unknown");
        }
        let declared_size = if flags & CONTENT_SIZE != 0 { Some(u64::from_le_bytes(take(&mut rest)?)) } else { None };
        let checksum = XxHash32::oneshot(0, &descriptor[..descriptor.len() - rest.len()]);
        if take(&mut rest)? != [(checksum >> 8) as u8] {
            return Err("the frame header's checksum is wrong");
        }
        Ok(Self {
            rest,
            max_block: 1 << (8 + 2 * (block_size >> 4)),
            block_checksums: flags & BLOCK_CHECKSUMS != 0,
            // librdkafka's and the reference library's way to say "unknown".
            declared_size: declared_size.filter(|&size| size != 0),
            size: 0,
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
        })
    }

    /// Decompresses the next block to the start of `window`, and returns its length; `None` ends the frame.
    pub fn next_block(&mut self, window: &mut Vec<u8>) -> Result<Option<usize>, Fault> {
        let word = u32::from_le_bytes(take(&mut self.rest)?);
        if word == 0 {
            return self.finish().map(|()| None);
        }
        let block = self.rest.split_off(..(word & !STORED) as usize).ok_or("a block is cut short")?;
        if block.len() > self.max_block {
            return Err("a block is larger than its frame allows");
        }
        if self.block_checksums && u32::from_le_bytes(take(&mut self.rest)?) != XxHash32::oneshot(0, block) {
            return Err("a block's checksum is wrong");
        }
        let room = self.max_block.min(block.len() * MAX_RATIO);
        window.resize(window.len().max(room), 0);
        let len = if word & STORED != 0 {
            window[..block.len()].copy_from_slice(block);
            block.len()
        } else {
            lz4_flex::block::decompress_into(block, &mut window[..room]).map_err(|_| "a block is damaged")?
        };
        self.size += len as u64;
        if let Some(hash) = &mut self.content_hash {
            hash.write(&window[..len]);
        }
        Ok(Some(len))
    }

    fn finish(&mut self) -> Result<(), Fault> {
        if let Some(hash) = &self.content_hash
            && u32::from_le_bytes(take(&mut self.rest)?) != hash.finish_32()
        {
            return Err("the content's checksum is wrong");
        }
        if self.declared_size.is_some_and(|declared| declared != self.size) {
            return Err("the content's size is not the declared one");
        }
        if self.rest.is_empty() { Ok(()) } else { Err("bytes follow the frame") }
    }
}
