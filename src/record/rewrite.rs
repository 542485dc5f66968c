//! Taking records out of a batch, and leaving the others as they were.

use super::header::{CODEC_MASK, DELETE_HORIZON, TRANSACTIONAL};
use super::inflate::decompress;
use super::{Batch, BatchError, BatchHeader, Codec, NO_TIMESTAMP, Record, Records};

/// What is left of a batch.
#[derive(Debug)]
pub enum Remainder<'a> {
    All,
    Nothing,
    Part { header: BatchHeader, body: &'a [u8] },
}

/// Holds buffers from one batch to the next.
#[derive(Default)]
pub struct Rewriter {
    plain: Vec<u8>,
    kept: Vec<u8>,
    compressed: Vec<u8>,
}

impl Rewriter {
    /// The batch keeps its codec, producer, sequence numbers and range of offsets. What is left gets a new checksum,
    /// so the caller must have verified the old one. It is no longer transactional, and so counts as committed.
    pub fn retain<'a>(
        &'a mut self,
        batch: &Batch<'a>,
        foresee: impl Fn(&Record),
        mut keep: impl FnMut(&Record) -> bool,
    ) -> Result<Remainder<'a>, BatchError> {
        let (mut header, codec) = (*batch.header(), batch.header().codec()?);
        if header.record_count == 0 {
            return Ok(Remainder::Nothing);
        }
        let plain = if codec == Codec::None {
            batch.body()
        } else {
            decompress(codec, batch.body(), &mut self.plain)?;
            &self.plain
        };
        self.kept.clear();
        // Records are copied a run at a time, so a batch that loses none is never copied.
        let (mut run, mut count, mut max_timestamp) = (0..0, 0, NO_TIMESTAMP);
        for record in Records::new(header, plain).foreseen(foresee) {
            let record = record?;
            let end = run.end + record.raw().len();
            if keep(&record) {
                (run.end, count, max_timestamp) = (end, count + 1, max_timestamp.max(record.timestamp));
            } else {
                self.kept.extend_from_slice(&plain[std::mem::replace(&mut run, end..end)]);
            }
        }
        header.attributes &= !TRANSACTIONAL;
        if count == header.record_count && header == *batch.header() {
            return Ok(Remainder::All);
        }
        if count == header.record_count {
            header.seal(batch.body());
            return Ok(Remainder::Part { header, body: batch.body() });
        }
        if count == 0 {
            return Ok(Remainder::Nothing);
        }
        self.kept.extend_from_slice(&plain[run]);
        let body = if codec == Codec::None {
            &self.kept
        } else {
            self.compressed.clear();
            let outcome = codec.compress(None, &self.kept, &mut self.compressed);
            outcome.map_err(|error| BatchError::Compression { codec, cause: error.to_string() })?;
            &self.compressed
        };
        (header.record_count, header.max_timestamp) = (count, max_timestamp);
        header.seal(body);
        Ok(Remainder::Part { header, body })
    }
}

impl BatchHeader {
    /// A whole batch without records, which still tells a reader of this one's offsets and producer.
    pub fn emptied(&self) -> Self {
        let attributes = self.attributes & !(CODEC_MASK | DELETE_HORIZON | TRANSACTIONAL);
        let mut header = Self { attributes, base_timestamp: NO_TIMESTAMP, record_count: 0, ..*self };
        header.seal(&[]);
        header
    }
}
