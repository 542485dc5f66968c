//! A Bloom filter in which each hash touches one cache line.

/// About one absent key in a thousand gets through, so a lookup can pass hundreds of segments without reading one.
const BITS_PER_KEY: usize = 16;
const LINE_BYTES: usize = 64;

pub const fn size_for(keys: usize) -> usize {
    (keys * BITS_PER_KEY / 8).next_multiple_of(LINE_BYTES)
}

pub fn insert(filter: &mut [u8], hash: u64) {
    bits(filter.len(), hash).for_each(|(byte, bit)| filter[byte] |= bit);
}

pub fn may_contain(filter: &[u8], hash: u64) -> bool {
    bits(filter.len(), hash).all(|(byte, bit)| filter[byte] & bit != 0)
}

/// One bit in each word of a line. A filter's hashes are neighbours, so their high bits say nothing.
fn bits(filter_bytes: usize, hash: u64) -> impl Iterator<Item = (usize, u8)> {
    let line = ((u64::from(hash as u32) * (filter_bytes / LINE_BYTES) as u64) >> 32) as usize;
    let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16;
    (0..8).map(move |word| {
        let bit = (mixed >> (6 * word)) as usize % 64;
        (line * LINE_BYTES + word * 8 + bit / 8, 1 << (bit % 8))
    })
}
