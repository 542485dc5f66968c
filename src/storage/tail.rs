//! The end of a segment, in memory, laid out so that it can be written with `O_DIRECT` as it is.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::runtime::{AlignedBuf, BLOCK, align_down, prefetch};

/// Appends gather until there is this much, and then become a chunk.
const CHUNK_BYTES: usize = 4 * BLOCK;

#[derive(Default)]
pub struct Tail {
    /// If this is inside a block, the bytes before it in that block are a *hole*: zeros here, real in the file.
    start: u64,
    end: u64,
    /// Whole blocks, each with its position in the segment.
    chunks: VecDeque<(u64, Bytes)>,
    /// The bytes after the chunks, which begin on the block boundary `open_at`.
    open: Vec<u8>,
    open_at: u64,
}

impl Tail {
    pub fn starting_at(position: u64) -> Self {
        Self { start: position, end: position, open_at: align_down(position), ..Self::default() }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn has_hole(&self) -> bool {
        self.start != align_down(self.start)
    }

    pub fn memory(&self) -> u64 {
        self.open_at - align_down(self.start) + self.open.capacity() as u64
    }

    pub fn append(&mut self, parts: &[&[u8]]) {
        self.open.resize((self.end - self.open_at) as usize, 0);
        let added: usize = parts.iter().map(|part| part.len()).sum();
        self.end += added as u64;
        if self.open.len() + added < CHUNK_BYTES {
            self.reserve_open(added);
            parts.iter().for_each(|part| self.open.extend_from_slice(part));
        } else {
            self.cut_chunk(parts);
        }
    }

    pub fn prefetch_room(&mut self, bytes: usize) {
        let room = self.open.spare_capacity_mut();
        prefetch(&room[..room.len().min(bytes)]);
    }

    /// Grows by powers of two, so that a busy partition settles on one buffer of a chunk's size.
    fn reserve_open(&mut self, more: usize) {
        let needed = self.open.len() + more;
        if needed > self.open.capacity() {
            self.open.reserve_exact(needed.next_power_of_two() - self.open.len());
        }
    }

    /// Makes a chunk of all whole blocks in the open buffer and `parts`, which `end` already counts.
    fn cut_chunk(&mut self, parts: &[&[u8]]) {
        let whole = (align_down(self.end) - self.open_at) as usize;
        if whole == 0 {
            return;
        }
        let mut chunk = AlignedBuf::with_capacity(whole);
        let taken = whole.min(self.open.len());
        chunk.extend_from_slice(&self.open[..taken]);
        self.open.drain(..taken);
        for part in parts {
            let (head, rest) = part.split_at(part.len().min(whole - chunk.len()));
            chunk.extend_from_slice(head);
            self.reserve_open(rest.len());
            self.open.extend_from_slice(rest);
        }
        self.chunks.push_back((self.open_at, chunk.freeze()));
        self.open_at += whole as u64;
    }

    pub fn fill_hole(&mut self, prefix: &[u8]) {
        self.start = align_down(self.start);
        match self.chunks.pop_front() {
            Some((position, chunk)) => {
                if chunk.len() > BLOCK {
                    self.chunks.push_front((position + BLOCK as u64, chunk.slice(BLOCK..)));
                }
                self.chunks.push_front((position, AlignedBuf::padded(&[prefix, &chunk[prefix.len()..BLOCK]].concat())));
            }
            None => {
                self.open.resize((self.end - self.open_at) as usize, 0);
                self.open[..prefix.len()].copy_from_slice(prefix);
            }
        }
    }

    /// The whole blocks in `range`, ready to be written.
    pub fn whole_blocks(&mut self, range: Range<u64>) -> Vec<Bytes> {
        if range.end > self.open_at {
            self.cut_chunk(&[]);
        }
        self.chunks_in(range.start..align_down(range.end)).map(|(chunk, part)| chunk.slice(part)).collect()
    }

    /// What follows `whole_blocks`, padded with zeros.
    pub fn last_block(&self) -> Bytes {
        AlignedBuf::padded(&self.open)
    }

    /// Forgets the chunks that end at or before `position`.
    pub fn evict(&mut self, position: u64) {
        while let Some((at, chunk)) = self.chunks.front()
            && at + chunk.len() as u64 <= position
        {
            self.start = at + chunk.len() as u64;
            self.chunks.pop_front();
        }
    }

    fn chunks_in(&self, range: Range<u64>) -> impl Iterator<Item = (&Bytes, Range<usize>)> {
        let first = if range.start >= self.open_at {
            self.chunks.len()
        } else {
            self.chunks.partition_point(|&(at, _)| at <= range.start).saturating_sub(1)
        };
        self.chunks.range(first..).take_while(move |&&(at, _)| at < range.end).map(move |(at, chunk)| {
            (chunk, range.start.saturating_sub(*at) as usize..chunk.len().min((range.end - at) as usize))
        })
    }

    fn open_part(&self, range: &Range<u64>) -> &[u8] {
        if range.end <= self.open_at || range.is_empty() {
            return &[];
        }
        &self.open[range.start.saturating_sub(self.open_at) as usize..(range.end - self.open_at) as usize]
    }

    /// Shows `visit` the bytes of `range`, in order.
    pub fn visit(&self, range: Range<u64>, mut visit: impl FnMut(&[u8])) {
        assert!(range.is_empty() || (self.start <= range.start && range.end <= self.end), "not in memory");
        self.chunks_in(range.clone()).for_each(|(chunk, part)| visit(&chunk[part]));
        visit(self.open_part(&range));
    }

    pub fn copy<const N: usize>(&self, position: u64) -> [u8; N] {
        let (mut bytes, mut filled) = ([0; N], 0);
        self.visit(position..position + N as u64, |part| {
            bytes[filled..filled + part.len()].copy_from_slice(part);
            filled += part.len();
        });
        bytes
    }

    /// The bytes of `range`, copied only where they are still in the open buffer.
    pub fn share(&self, range: Range<u64>) -> Vec<Bytes> {
        let mut pieces: Vec<_> = self.chunks_in(range.clone()).map(|(chunk, part)| chunk.slice(part)).collect();
        let open = self.open_part(&range);
        pieces.extend((!open.is_empty()).then(|| Bytes::copy_from_slice(open)));
        pieces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_what_a_plain_vector_holds() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut model: Vec<u8> = (0..rng.usize(..10_000)).map(|_| rng.u8(..)).collect();
            let mut tail = Tail::starting_at(model.len() as u64);
            for _ in 0..30 {
                let longest = [50, 5000, 40_000][rng.usize(..3)];
                let mut part = vec![0; rng.usize(1..longest)];
                rng.fill(&mut part);
                let (head, rest) = part.split_at(rng.usize(..part.len()));
                tail.append(&[head, rest]);
                model.extend(&part);
                let (start, end) = (tail.start() as usize, model.len());
                if tail.has_hole() && rng.bool() {
                    tail.fill_hole(&model[start / BLOCK * BLOCK..start]);
                } else if !tail.has_hole() && rng.u8(..4) == 0 {
                    let blocks = tail.whole_blocks(start as u64..end as u64);
                    assert!(blocks.iter().all(|block| (block.as_ptr() as usize).is_multiple_of(BLOCK)), "seed {seed}");
                    assert_eq!(blocks.concat(), model[start..end / BLOCK * BLOCK], "seed {seed}");
                    tail.evict(rng.u64(..=end as u64));
                }
                let from = rng.usize(tail.start() as usize..=end);
                let to = rng.usize(from..=end);
                assert_eq!(tail.share(from as u64..to as u64).concat(), model[from..to], "seed {seed}");
            }
        }
    }
}
