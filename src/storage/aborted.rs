//! A log's aborted transactions, packed so that a checkpoint only copies them and a fetch unpacks only a few.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::record::BatchHeader;

const PER_CHUNK: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: i64,
    pub marker_offset: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Chunk {
    last_marker: i64,
    lowest_first: i64,
    /// The lowest first offset in this chunk and all later ones, or less.
    reach: i64,
    /// Each transaction as differences from the one before it.
    #[serde(serialize_with = "put_bytes", deserialize_with = "take_bytes")]
    packed: Arc<[u8]>,
}

/// In the order of their markers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Aborted {
    chunks: VecDeque<Chunk>,
    recent: Vec<AbortedTransaction>,
}

impl Aborted {
    pub(super) fn len(&self) -> usize {
        self.chunks.len() * PER_CHUNK + self.recent.len()
    }

    pub(super) fn push(&mut self, transaction: AbortedTransaction) {
        self.recent.push(transaction);
        if self.recent.len() == PER_CHUNK {
            let chunk = Chunk::pack(&std::mem::take(&mut self.recent));
            let earlier = self.chunks.iter_mut().rev().take_while(|earlier| earlier.reach > chunk.reach);
            earlier.for_each(|earlier| earlier.reach = chunk.reach);
            self.chunks.push_back(chunk);
        }
    }

    /// Those that may have a batch or their marker among `offsets`.
    pub fn overlapping(&self, offsets: Range<i64>) -> impl Iterator<Item = AbortedTransaction> {
        let near = self.chunks_near(offsets.clone()).flat_map(Chunk::unpack).chain(self.recent.iter().copied());
        near.filter(move |it| it.marker_offset >= offsets.start && it.first_offset < offsets.end)
    }

    pub fn includes(&self, header: &BatchHeader) -> bool {
        header.is_transactional()
            && !header.is_control()
            && self.overlapping(header.base_offset..header.next_offset()).any(|it| it.producer_id == header.producer_id)
    }

    /// A cheap copy, which answers only for `offsets`.
    pub(super) fn excerpt(&self, offsets: Range<i64>) -> Self {
        Self { chunks: self.chunks_near(offsets).cloned().collect(), recent: self.recent.clone() }
    }

    fn chunks_near(&self, offsets: Range<i64>) -> impl Iterator<Item = &Chunk> {
        let first = self.chunks.partition_point(|chunk| chunk.last_marker < offsets.start);
        let reaching = self.chunks.range(first..).take_while(move |chunk| chunk.reach < offsets.end);
        reaching.filter(move |chunk| chunk.lowest_first < offsets.end)
    }

    /// Forgets exactly those whose marker is below `offset`.
    pub(super) fn forget_before(&mut self, offset: i64) {
        while self.chunks.pop_front_if(|chunk| chunk.last_marker < offset).is_some() {}
        self.recent.retain(|it| it.marker_offset >= offset);
        if let Some(first) = self.chunks.front_mut() {
            let kept: Vec<_> = first.unpack().filter(|it| it.marker_offset >= offset).collect();
            *first = Chunk { reach: first.reach, ..Chunk::pack(&kept) };
        }
    }

    pub(super) fn truncate(&mut self, end: i64) {
        while let Some(chunk) = self.chunks.pop_back_if(|chunk| chunk.last_marker >= end) {
            self.recent = chunk.unpack().collect();
        }
        self.recent.retain(|it| it.marker_offset < end);
    }
}

impl Chunk {
    fn pack(transactions: &[AbortedTransaction]) -> Self {
        let (mut packed, mut producer, mut marker, mut lowest_first) = (Vec::new(), 0, 0, i64::MAX);
        for it in transactions {
            let steps = (
                it.producer_id.wrapping_sub(producer),
                it.marker_offset.wrapping_sub(marker),
                it.marker_offset.wrapping_sub(it.first_offset),
            );
            packed = postcard::to_extend(&steps, packed).expect("numbers can be encoded");
            (producer, marker, lowest_first) = (it.producer_id, it.marker_offset, lowest_first.min(it.first_offset));
        }
        Self { last_marker: marker, lowest_first, reach: lowest_first, packed: packed.into() }
    }

    fn unpack(&self) -> impl Iterator<Item = AbortedTransaction> {
        let (mut rest, mut producer_id, mut marker_offset) = (&self.packed[..], 0i64, 0i64);
        std::iter::from_fn(move || {
            let ((producer_step, marker_step, length), after) =
                postcard::take_from_bytes::<(_, i64, i64)>(rest).ok()?;
            (rest, producer_id) = (after, producer_id.wrapping_add(producer_step));
            marker_offset = marker_offset.wrapping_add(marker_step);
            Some(AbortedTransaction { producer_id, first_offset: marker_offset.wrapping_sub(length), marker_offset })
        })
    }
}

fn put_bytes<S: Serializer>(bytes: &Arc<[u8]>, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(bytes)
}

fn take_bytes<'a, D: Deserializer<'a>>(input: D) -> Result<Arc<[u8]>, D::Error> {
    <&[u8]>::deserialize(input).map(Arc::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_as_a_plain_list_does() {
        for seed in 0..10 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut aborted, mut model, mut end) = (Aborted::default(), Vec::new(), 0);
            for _ in 0..40 {
                for _ in 0..rng.usize(..200) {
                    end += rng.i64(1..5);
                    let longest = if rng.u8(..100) == 0 { 3000 } else { 10 };
                    let (producer_id, first_offset) = (rng.i64(0..), end - rng.i64(1..longest));
                    model.push(AbortedTransaction { producer_id, first_offset, marker_offset: end });
                    aborted.push(model[model.len() - 1]);
                }
                let at = rng.i64(0..=end);
                match rng.u8(..8) {
                    0 => (aborted.truncate(at), model.retain(|it| it.marker_offset < at), end = at).0,
                    1 => (aborted.forget_before(at), model.retain(|it| it.marker_offset >= at)).0,
                    _ => aborted = postcard::from_bytes(&postcard::to_stdvec(&aborted).unwrap()).unwrap(),
                }
                let from = rng.i64(0..=end);
                let to = from + rng.i64(1..500);
                let expected = model.iter().copied().filter(|it| it.marker_offset >= from && it.first_offset < to);
                assert!(aborted.excerpt(from..to).overlapping(from..to).eq(expected), "seed {seed}");
            }
        }
    }

    #[test]
    fn many_take_few_bytes_each_and_a_read_unpacks_only_its_own() {
        let mut aborted = Aborted::default();
        for nth in 0..100_000 {
            let first_offset = (1 << 40) + 10 * nth;
            aborted.push(AbortedTransaction {
                producer_id: 5000 + nth % 50,
                first_offset,
                marker_offset: first_offset + 9,
            });
        }
        assert!(postcard::to_stdvec(&aborted).unwrap().len() < 4 * 100_000);
        assert!(aborted.chunks_near((1 << 40) + 500_000..(1 << 40) + 501_000).count() <= 2);
    }
}
