//! Kafka record batches (magic 2) as borrowed views: parsing, building, codecs and the checks on produced data.

#[cfg(any(test, fuzzing))]
pub(crate) mod allocations;
mod batch;
mod builder;
mod checksum;
mod codec;
mod header;
mod imported;
mod inflate;
mod lz4;
mod marker;
mod partitioner;
mod records;
mod rewrite;
#[cfg(test)]
mod tests;
mod validate;
mod varint;

pub use batch::{Batch, batches};
pub use builder::BatchBuilder;
pub(crate) use checksum::{crc32c, crc32c_append};
pub use codec::Codec;
pub use header::{BatchHeader, HEADER_LEN};
pub(crate) use imported::{MAX_IMPORTED_OFFSET, Origin, Trace};
pub use marker::Marker;
pub use partitioner::partition_for_key;
pub use records::{Header, Headers, Record, Records};
pub(crate) use rewrite::{Remainder, Rewriter};
pub use validate::{Rejection, Rules, ValidBatch, validate};

/// The most that one batch may decompress to.
pub const MAX_DECOMPRESSED: usize = 128 << 20;

/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch needs {needed} bytes, but only {available} are there")]
    Truncated { needed: usize, available: usize },
    #[error("the batch has magic {0}, and only magic 2 is supported")]
    Magic(i8),
    #[error("the batch gives its length as {0}, which no batch can have")]
    Length(i32),
    #[error("the batch's CRC is {stored:#010x}, but its bytes give {computed:#010x}")]
    Crc { stored: u32, computed: u32 },
    #[error("the batch names compression codec {0}, which does not exist")]
    UnknownCodec(u8),
    #[error("the batch is not valid {codec}: {cause}")]
    Compression { codec: Codec, cause: String },
    #[error("the batch decompresses to more than {limit} bytes")]
    TooLarge { limit: usize },
    #[error("malformed records: {0}")]
    Malformed(&'static str),
}
