//! The latest offset of each key, in a fixed amount of memory.

use std::io;

use memmap2::{Advice, MmapMut};
use siphasher::sip128::SipHasher13;

use crate::runtime::prefetch;

/// A key's hash, then how far its offset is beyond `origin`. A distance of zero marks a free slot.
type Slot = [u8; HASH_BYTES + size_of::<u32>()];
const HASH_BYTES: usize = 16;
/// However small the buffer is set, a pass must get somewhere.
const LEAST_SLOTS: u64 = 8;
/// The slots of this many stay in a core's own cache.
const CACHED_KEYS: u64 = 4096;

#[derive(Debug, PartialEq, Eq)]
pub struct Full;

/// Keys are known only by a 128-bit hash. Its secret is new for each map, so no producer can aim for a collision.
pub struct KeyMap {
    hasher: SipHasher13,
    /// Mapped for this table alone: pages cost nothing until they are used, and all go back to the system with it.
    memory: MmapMut,
    /// Just below the first offset inserted.
    origin: Option<i64>,
    keys: u64,
    max_keys: u64,
}

impl KeyMap {
    /// With room for `records` different keys, or as many as `max_bytes` holds.
    pub fn new(records: u64, max_bytes: u64, secret: &[u8; 16]) -> io::Result<Self> {
        let slot_bytes = size_of::<Slot>() as u64;
        let slots = records.saturating_mul(3).div_ceil(2).min(max_bytes / slot_bytes).max(LEAST_SLOTS);
        let memory = MmapMut::map_anon((slots * slot_bytes) as usize).map_err(|error| {
            io::Error::other(format!("no memory for {slots} keys; lower log.cleaner.dedupe.buffer.size: {error}"))
        })?;
        // Only a hint, which spares most lookups a TLB miss.
        let _ = memory.advise(Advice::HugePage);
        // Linear probing slows sharply beyond four fifths.
        Ok(Self { hasher: SipHasher13::new_with_key(secret), memory, origin: None, keys: 0, max_keys: slots * 4 / 5 })
    }

    pub fn is_empty(&self) -> bool {
        self.origin.is_none()
    }

    /// Returns the offset that the key had before. Offsets must come in ascending order.
    pub fn insert(&mut self, key: &[u8], offset: i64) -> Result<Option<i64>, Full> {
        let origin = *self.origin.get_or_insert(offset - 1);
        let distance = u32::try_from(offset - origin).map_err(|_| Full)?;
        let hash = self.hasher.hash(key).as_bytes();
        let (index, before) = self.find(&hash);
        if before.is_none() {
            if self.keys == self.max_keys {
                return Err(Full);
            }
            self.keys += 1;
        }
        let slot: &mut Slot = &mut self.memory.as_chunks_mut().0[index];
        slot[..HASH_BYTES].copy_from_slice(&hash);
        slot[HASH_BYTES..].copy_from_slice(&distance.to_ne_bytes());
        Ok(before)
    }

    pub fn latest(&self, key: &[u8]) -> Option<i64> {
        self.origin.and_then(|_| self.find(&self.hasher.hash(key).as_bytes()).1)
    }

    /// For a key that is about to be looked up. A large table misses the cache each time, which costs more than a hash.
    pub fn prefetch(&self, key: Option<&[u8]>) {
        if let Some(key) = key.filter(|_| self.keys > CACHED_KEYS) {
            let slots: &[Slot] = self.memory.as_chunks().0;
            prefetch(&slots[home(&self.hasher.hash(key).as_bytes(), slots)]);
        }
    }

    /// The slot that has the hash, with its offset, or else the free one where it belongs.
    fn find(&self, hash: &[u8; HASH_BYTES]) -> (usize, Option<i64>) {
        let slots: &[Slot] = self.memory.as_chunks().0;
        let mut index = home(hash, slots);
        loop {
            let [stored @ .., a, b, c, d] = &slots[index];
            match u32::from_ne_bytes([*a, *b, *c, *d]) {
                0 => return (index, None),
                distance if stored == hash => return (index, self.origin.map(|origin| origin + i64::from(distance))),
                _ => index = if index + 1 == slots.len() { 0 } else { index + 1 },
            }
        }
    }
}

/// Where the search for a hash begins.
fn home(hash: &[u8; HASH_BYTES], slots: &[Slot]) -> usize {
    (((u128::from_ne_bytes(*hash) >> 64) * slots.len() as u128) >> 64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_still_follows_the_keys_that_it_has() {
        let mut map = KeyMap::new(u64::MAX, 2000, &[7; 16]).unwrap();
        assert_eq!(map.memory.len(), 2000);
        for n in 0..80i64 {
            assert_eq!(map.insert(&n.to_be_bytes(), n), Ok(None));
        }
        assert_eq!(map.insert(b"one more", 80), Err(Full));
        assert_eq!(map.insert(&0i64.to_be_bytes(), 81), Ok(Some(0)));
        assert_eq!((map.latest(&0i64.to_be_bytes()), map.latest(b"one more")), (Some(81), None));
    }

    #[test]
    fn an_offset_too_far_from_the_first_is_left_for_another_pass() {
        let mut map = KeyMap::new(2, 1 << 30, &[7; 16]).unwrap();
        assert!(map.memory.len() < 1000);
        assert_eq!(map.insert(b"", 1 << 40), Ok(None));
        assert_eq!(map.insert(b"", (1 << 40) + (1 << 32)), Err(Full));
        assert_eq!(map.latest(b""), Some(1 << 40));
    }
}
