//! What a coordinator stores, and in which partition.

use crate::cluster::Image;
use crate::record::{BatchBuilder, Codec, HEADER_LEN};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Vec<u8>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
}

impl Record {
    /// An upper bound on the bytes that this takes in a batch.
    pub fn size(&self) -> usize {
        const FRAMING_BYTES: usize = 20;
        FRAMING_BYTES + self.key.len() + self.value.as_ref().map_or(0, Vec::len)
    }
}

pub fn batch_of(records: &[Record], unix_ms: i64) -> BatchBuilder {
    let size = HEADER_LEN + records.iter().map(Record::size).sum::<usize>();
    let mut batch = BatchBuilder::with_capacity(Codec::None, size);
    for record in records {
        batch.push(unix_ms, Some(&record.key), record.value.as_deref(), &[]);
    }
    batch
}

/// The partition of `topic` that holds `id`. Until that topic exists, no shard has this partition.
pub fn home(image: &Image, topic: &str, id: &str) -> i32 {
    partition_for(id, image.topic(topic).map_or(0, |topic| topic.partitions.len() as i32))
}

/// The partition that holds a group or a transactional id: by Java's hash of the id, as in Kafka.
pub fn partition_for(id: &str, partitions: i32) -> i32 {
    let hash = id.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions.max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_placed_by_javas_string_hash() {
        assert_eq!(partition_for("hello", i32::MAX), 99_162_322);
        assert_eq!(partition_for("\u{1f600}", i32::MAX), 1_772_899, "a surrogate pair is two units");
        assert_eq!(partition_for("hello world!", i32::MAX), 217_287_203, "the hash is negative");
        assert_eq!(partition_for("polygenelubricants", 50), 0, "the hash is the lowest integer");
    }
}
