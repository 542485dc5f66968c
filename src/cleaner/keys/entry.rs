//! What the index holds for one key.

use std::cmp::Reverse;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

pub const ENTRY_BYTES: usize = 32;
/// The position of a record that can only be reached through its batch, as when that is compressed.
pub const NO_POSITION: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub hash: u64,
    pub offset: i64,
    pub timestamp: i64,
    /// Where the record's own bytes lie in its segment, and their checksum, so that it is read without its batch.
    pub position: u32,
    pub crc: u32,
}

impl Entry {
    pub fn encode(&self) -> [u8; ENTRY_BYTES] {
        let mut bytes = [0; ENTRY_BYTES];
        let mut out = &mut bytes[..];
        out.put_u64_le(self.hash);
        out.put_i64_le(self.offset);
        out.put_i64_le(self.timestamp);
        out.put_u32_le(self.position);
        out.put_u32_le(self.crc);
        bytes
    }

    pub fn decode(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let mut rest = &bytes[..];
        Self {
            hash: rest.get_u64_le(),
            offset: rest.get_i64_le(),
            timestamp: rest.get_i64_le(),
            position: rest.get_u32_le(),
            crc: rest.get_u32_le(),
        }
    }

    /// By hash, and the newest first.
    pub fn rank(&self) -> (u64, Reverse<i64>) {
        (self.hash, Reverse(self.offset))
    }
}

/// No producer knows the secret, so none can make keys collide.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeyHasher {
    secret: [u8; 16],
    /// Tests clear bits to meet collisions.
    #[cfg(test)]
    mask: u64,
}

impl KeyHasher {
    pub fn random() -> Self {
        Self {
            secret: uuid::Uuid::new_v4().into_bytes(),
            #[cfg(test)]
            mask: u64::MAX,
        }
    }

    #[cfg(test)]
    pub fn seeded(seed: u64, mask: u64) -> Self {
        Self { secret: u128::from(seed).to_le_bytes(), mask }
    }

    pub fn hash(&self, key: &[u8]) -> u64 {
        let hash = SipHasher13::new_with_key(&self.secret).hash(key);
        #[cfg(test)]
        let hash = hash & self.mask;
        hash
    }
}
