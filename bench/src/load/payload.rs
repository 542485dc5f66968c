//! What the records hold. Every byte follows from a record's stamp, so a consumer can check it without a copy.

use crate::engine::Nanos;

/// Producer (4 bytes), sequence (4), due time (8) and a checksum of them (4).
pub const STAMP_BYTES: usize = 20;
pub const KEY_BYTES: usize = 12;
/// How many different fillers there are. They overlap in one buffer, which stays in the CPU's cache.
const FILLERS: usize = 32 << 10;

/// Who wrote a record, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub producer: u32,
    /// Counts one producer's records in one partition, and wraps.
    pub sequence: u32,
    pub due: Nanos,
}

pub struct Payload {
    /// Differs from run to run, so that an old record cannot pass for a new one.
    salt: u64,
    noise: Vec<u8>,
    filler_bytes: usize,
    partitions: u32,
    keys: u32,
}

/// The key and the two halves of the value of one record.
pub struct Contents<'a> {
    pub key: Option<[u8; KEY_BYTES]>,
    pub stamp: [u8; STAMP_BYTES],
    pub filler: &'a [u8],
}

impl Payload {
    /// `keys` is 0 for records without keys, and otherwise at least `partitions`.
    pub fn new(salt: u64, value_bytes: usize, partitions: u32, keys: u32) -> Self {
        let filler_bytes = value_bytes - STAMP_BYTES;
        let mut noise = vec![0; FILLERS + filler_bytes];
        fastrand::Rng::with_seed(salt).fill(&mut noise);
        Self { salt, noise, filler_bytes, partitions, keys }
    }

    pub fn contents(&self, partition: u32, stamp: Stamp) -> Contents<'_> {
        let identity = (u64::from(stamp.producer) << 32) | u64::from(stamp.sequence);
        let hash = mix(mix(self.salt ^ identity) ^ stamp.due).wrapping_add(mix(partition.into()));
        let mut bytes = [0; STAMP_BYTES];
        bytes[..8].copy_from_slice(&identity.to_be_bytes());
        bytes[8..16].copy_from_slice(&stamp.due.to_be_bytes());
        bytes[16..].copy_from_slice(&((hash >> 32) as u32).to_be_bytes());
        Contents {
            key: (self.keys > 0).then(|| self.key(partition, mix(hash) as u32)),
            stamp: bytes,
            filler: &self.noise[hash as usize % FILLERS..][..self.filler_bytes],
        }
    }

    /// The record's stamp, if the record is in every byte one that this run wrote to this partition.
    pub fn read(&self, partition: u32, key: Option<&[u8]>, value: Option<&[u8]>) -> Option<Stamp> {
        let (bytes, filler) = value?.split_first_chunk::<STAMP_BYTES>()?;
        let identity = u64::from_be_bytes(*bytes.first_chunk()?);
        let due = u64::from_be_bytes(*bytes[8..].first_chunk()?);
        let stamp = Stamp { producer: (identity >> 32) as u32, sequence: identity as u32, due };
        let expected = self.contents(partition, stamp);
        let key_matches = key == expected.key.as_ref().map(|key| &key[..]);
        (*bytes == expected.stamp && filler == expected.filler && key_matches).then_some(stamp)
    }

    /// Key number N always goes to partition N modulo the partition count, as compaction needs.
    fn key(&self, partition: u32, choice: u32) -> [u8; KEY_BYTES] {
        let keys_here = (self.keys - partition).div_ceil(self.partitions);
        let number = partition + choice % keys_here * self.partitions;
        let mut key = *b"key-00000000";
        for (place, digit) in key.iter_mut().rev().take(8).enumerate() {
            *digit = b"0123456789abcdef"[(number >> (4 * place)) as usize % 16];
        }
        key
    }
}

/// Spreads every bit of the input over the output.
fn mix(value: u64) -> u64 {
    let product = u128::from(value ^ 0x5851_f42d_4c95_7f2d) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_key_is_used_and_stays_in_one_partition() {
        let payload = Payload::new(1, 32, 3, 20);
        let mut seen = BTreeSet::new();
        for (partition, sequence) in (0..3).flat_map(|partition| (0..500).map(move |sequence| (partition, sequence))) {
            let key = payload.contents(partition, Stamp { producer: 0, sequence, due: 0 }).key.unwrap();
            seen.insert((String::from_utf8(key.to_vec()).unwrap(), partition));
        }
        assert_eq!(seen, (0..20).map(|number| (format!("key-{number:08x}"), number % 3)).collect());
    }
}
