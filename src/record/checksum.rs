//! CRC-32C, which guards Kafka's batches and all of our files.

use crc_fast::{CrcAlgorithm, Digest};

pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The checksum of the bytes that gave `crc`, followed by `bytes`.
pub(crate) fn crc32c_append(crc: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, u64::from(!crc));
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bit_by_bit(crc: u32, bytes: &[u8]) -> u32 {
        let shift = |state: u32, _| (state >> 1) ^ ((state & 1) * 0x82f6_3b78);
        !bytes.iter().fold(!crc, |state, &byte| (0..8).fold(state ^ u32::from(byte), shift))
    }

    /// The library picks its code by length and alignment.
    #[test]
    fn every_length_and_alignment_agrees_with_the_definition() {
        assert_eq!(bit_by_bit(0, b"123456789"), 0xe306_9283);
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bytes = vec![0; 70_064];
        rng.fill(&mut bytes);
        for len in (0..1100).chain([4096, 16_385, 70_000]) {
            let (part, before) = (&bytes[rng.usize(..64)..][..len], rng.u32(..));
            assert_eq!(crc32c(part), bit_by_bit(0, part), "{len} bytes");
            assert_eq!(crc32c_append(before, part), bit_by_bit(before, part), "{len} bytes after {before}");
        }
    }
}
