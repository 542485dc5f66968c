//! The checks on batches that come from another cluster's log, and the mark that they get here.
//!
//! Unlike produced ones they have offsets, may be markers, and may have lost records to compaction. A topic's limits on
//! size, timestamps and keys do not apply: they may have changed since the source took the batch.

use bytes::Bytes;

use super::checksum::{crc32c, crc32c_append};
use super::header::CONTROL;
use super::inflate::Inflater;
use super::records::{Records, skim};
use super::{Batch, BatchError, BatchHeader, Codec, MAX_DECOMPRESSED, Marker, NO_TIMESTAMP, ValidBatch};

/// Lags are summed over up to 200,000 partitions, which must not overflow.
pub const MAX_IMPORTED_OFFSET: i64 = 1 << 45;

/// The controller counts producer ids up from 0, and never gets here.
const IMPORTED: i64 = 1 << 62;
const PRODUCER_BITS: u32 = 40;
const PRODUCER_MASK: i64 = (1 << PRODUCER_BITS) - 1;

/// Stands for a topic of another cluster, and owns a range of producer ids.
///
/// Each imported batch gets an id from that range. So it collides with no producer of this cluster, and a log's last
/// batch, which compaction keeps, tells whether anything else has been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    first_id: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the batch at or after offset {offset} is refused: {cause}")]
pub struct BadImport {
    offset: i64,
    cause: BatchError,
}

/// What tells a batch from another at its offsets, however either cluster has compacted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trace {
    pub base_offset: i64,
    pub next_offset: i64,
    pub max_timestamp: i64,
    /// A checksum of its records, unless compaction has rewritten them.
    pub content: Option<u32>,
}

impl Trace {
    pub fn of(batch: &Batch) -> Self {
        let header = batch.header();
        let is_untouched = header.is_whole() && header.delete_horizon().is_none();
        let checksum = || crc32c_append(crc32c(&header.base_timestamp.to_be_bytes()), batch.body());
        Self {
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            max_timestamp: header.max_timestamp,
            content: is_untouched.then(checksum),
        }
    }

    pub fn may_be(&self, other: &Self) -> bool {
        (self.base_offset, self.next_offset) == (other.base_offset, other.next_offset)
            && self.content.zip(other.content).is_none_or(|(one, other)| one == other)
    }
}

impl Origin {
    pub fn new(hash: u32) -> Self {
        Self { first_id: IMPORTED | ((i64::from(hash) << PRODUCER_BITS) & (IMPORTED - 1)) }
    }

    pub fn has_written(self, header: &BatchHeader) -> bool {
        // A marker without a sequence was written here, to end an imported transaction by force.
        header.producer_id & !PRODUCER_MASK == self.first_id && !(header.is_control() && header.base_sequence < 0)
    }

    /// Checks and marks up to `most` batches that lie back to back, none below offset `from`.
    pub fn adopt(self, bytes: &Bytes, mut from: i64, most: usize) -> Result<Vec<ValidBatch>, BadImport> {
        let (mut rest, mut adopted) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let refused = move |cause| BadImport { offset: from, cause };
            if adopted.len() == most {
                return Err(refused(BatchError::Malformed("too many batches come before it in the request")));
            }
            let batch = Batch::parse(rest).map_err(refused)?;
            let mut header = check(&batch, from).map_err(refused)?;
            let body = if header.record_count == 0 { Bytes::new() } else { bytes.slice_ref(batch.body()) };
            self.mark(&mut header);
            header.seal(&body);
            (rest, from) = (&rest[batch.bytes().len()..], header.next_offset());
            adopted.push(ValidBatch { header, body });
        }
        Ok(adopted)
    }

    fn mark(self, header: &mut BatchHeader) {
        if header.producer_id < 0 {
            (header.producer_id, header.producer_epoch, header.base_sequence) = (self.first_id, 0, -1);
        } else {
            header.producer_id = self.first_id | (header.producer_id.wrapping_add(1) & PRODUCER_MASK);
        }
        if header.is_control() {
            header.base_sequence = 0;
        }
    }
}

/// Returns the header to store.
fn check(batch: &Batch, from: i64) -> Result<BatchHeader, BatchError> {
    let require = |holds: bool, fault| if holds { Ok(()) } else { Err(BatchError::Malformed(fault)) };
    let header = *batch.header();
    batch.verify_crc()?;
    require((from..MAX_IMPORTED_OFFSET).contains(&header.base_offset), "its offset is taken, or above 2^45")?;
    require(header.last_offset_delta >= 0 && header.record_count >= 0, "it has a negative count")?;
    if header.record_count == 0 {
        // Kafka's cleaner leaves these, of markers too. Ours must not take one for the start of a transaction.
        return Ok(BatchHeader { attributes: header.attributes & !CONTROL, ..header }.emptied());
    }
    require(!header.is_transactional() || header.producer_id >= 0, "it is transactional, and has no producer id")?;
    if header.is_control() {
        let is_plain = header.is_transactional() && header.codec()? == Codec::None && header.last_offset_delta == 0;
        require(is_plain && Marker::parse(&header, batch.body()).is_some(), "it is a control batch, and no marker")?;
    }
    let (mut next, mut in_order, mut max_timestamp) = (header.base_offset, true, NO_TIMESTAMP);
    let mut visit = |offset: i64, timestamp: i64| {
        in_order &= (next..header.next_offset()).contains(&offset);
        let timestamp = if header.is_log_append_time() { header.max_timestamp } else { timestamp };
        (next, max_timestamp) = (offset + 1, max_timestamp.max(timestamp));
    };
    match header.codec()? {
        Codec::None => Records::new(header, batch.body())
            .try_for_each(|record| record.map(|record| visit(record.offset, record.timestamp)))?,
        codec => {
            let mut source = Inflater::new(codec, batch.body(), MAX_DECOMPRESSED)?;
            skim(header, &mut source, |delta, timestamp, _| visit(header.base_offset + delta, timestamp))?;
        }
    }
    require(in_order, "a record's offset is out of order")?;
    Ok(BatchHeader { max_timestamp, ..header })
}

impl BatchHeader {
    /// Whether it has a record for each of its offsets.
    pub fn is_whole(&self) -> bool {
        self.record_count > self.last_offset_delta
    }

    /// A whole batch that only takes a log's end past `offset`.
    pub fn placeholder(offset: i64) -> Self {
        let header = Self {
            base_offset: offset,
            length: 0,
            leader_epoch: -1,
            crc: 0,
            attributes: 0,
            last_offset_delta: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
        };
        header.emptied()
    }
}
