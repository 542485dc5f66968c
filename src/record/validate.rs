//! The checks on what a client produced to one partition, in Kafka's order and with its error codes.

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;

use super::header::{CODEC_MASK, DELETE_HORIZON, LOG_APPEND_TIME, MAGIC_AT};
use super::inflate::{Inflater, decompress};
use super::records::{Records, skim};
use super::{Batch, BatchError, BatchHeader, Codec, HEADER_LEN, MAX_DECOMPRESSED, NO_TIMESTAMP};

/// Java producers fail the records that a refusal lists with their own message, and the rest with a general one.
const MAX_LISTED_RECORDS: usize = 100;

/// What the topic's settings and the request's version ask of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub now_ms: i64,
    pub max_message_bytes: usize,
    pub require_keys: bool,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `None` keeps the producer's codec.
    pub target_codec: Option<Codec>,
    pub compression_level: Option<i32>,
    pub allow_zstd: bool,
}

/// A batch that is ready for the log, but for its base offset and leader epoch, which the CRC does not cover.
#[derive(Clone, Debug)]
pub struct ValidBatch {
    pub header: BatchHeader,
    /// The bytes after the header.
    pub body: Bytes,
}

impl ValidBatch {
    /// Takes a batch from [`BatchBuilder`](super::BatchBuilder) as it is. Panics unless it is exactly one batch.
    pub fn trusted(mut batch: Bytes) -> Self {
        let header = BatchHeader::parse(&batch).expect("a batch that we built has a header");
        assert_eq!(header.size(), batch.len(), "a batch that we built is whole and alone");
        batch.advance(HEADER_LEN);
        Self { header, body: batch }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// No verdict: the batch needs more work than the budget allows.
    OverBudget,
    /// `records` holds the index and fault of the first few records to blame, if particular ones are.
    Refused { code: ResponseError, message: String, records: Vec<(i32, String)> },
}

#[cold]
fn refused(code: ResponseError, message: impl ToString) -> Rejection {
    Rejection::Refused { code, message: message.to_string(), records: Vec::new() }
}

#[cold]
fn invalid(message: impl ToString) -> Rejection {
    refused(ResponseError::InvalidRecord, message)
}

impl From<BatchError> for Rejection {
    #[cold]
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::TooLarge { limit } if limit < MAX_DECOMPRESSED => return Self::OverBudget,
            BatchError::TooLarge { .. } => ResponseError::MessageTooLarge,
            BatchError::Magic(0 | 1) => ResponseError::InvalidRecord,
            BatchError::Magic(_) | BatchError::Length(_) | BatchError::Crc { .. } => ResponseError::CorruptMessage,
            BatchError::Truncated { .. }
            | BatchError::UnknownCodec(_)
            | BatchError::Compression { .. }
            | BatchError::Malformed(_) => ResponseError::InvalidRecord,
        };
        refused(code, error)
    }
}

/// Checks `records` and corrects its header. An uncompressed batch that stays so costs no allocation and no budget.
///
/// `budget` is the (de)compression work allowed, in bytes, and is decreased by the work done. Compressing a byte
/// counts as several, by codec and level, so only `usize::MAX` is sure to end in a verdict.
pub fn validate(mut records: Bytes, rules: &Rules, budget: &mut usize) -> Result<ValidBatch, Rejection> {
    let batch = only_batch(&records)?;
    let sent = *batch.header();
    let codec = sent.codec()?;
    if codec == Codec::Zstd && !rules.allow_zstd {
        return Err(refused(ResponseError::UnsupportedCompressionType, "zstd needs Produce version 7 or later"));
    }
    if sent.base_offset != 0 {
        return Err(invalid(format_args!("a produced batch's base offset must be 0, not {}", sent.base_offset)));
    }
    check_size(sent.size(), rules)?;
    batch.verify_crc()?;
    check_header(&sent, rules)?;

    // The flags that only a broker may set are dropped, and the timestamps are taken from the records.
    let mut header = BatchHeader { attributes: sent.attributes & !(LOG_APPEND_TIME | DELETE_HORIZON), ..sent };
    let mut audit = Audit::new(rules);
    let plain_len = match codec {
        Codec::None => audit.plain(header, batch.body())?,
        _ => audit.compressed(header, codec, batch.body(), budget)?,
    };
    header.max_timestamp = audit.verdict()?;
    if rules.log_append_time {
        header.attributes |= LOG_APPEND_TIME;
        header.max_timestamp = rules.now_ms;
    }

    records.advance(HEADER_LEN);
    let mut body = records;
    if let Some(target) = rules.target_codec.filter(|&target| target != codec) {
        body = recompress(&body, plain_len, codec, target, rules, budget)?;
        header.attributes = header.attributes & !CODEC_MASK | target as i16;
    }
    if header != sent {
        header.seal(&body);
    }
    Ok(ValidBatch { header, body })
}

#[inline]
fn only_batch(records: &[u8]) -> Result<Batch<'_>, Rejection> {
    match Batch::parse(records) {
        Ok(batch) if batch.bytes().len() == records.len() => Ok(batch),
        Ok(_) => Err(invalid("a produce request must hold exactly one batch per partition, and nothing after it")),
        // A message in an old format can be whole, and still shorter than our header.
        Err(error) => Err(match records.get(MAGIC_AT) {
            Some(&magic @ (0 | 1)) => BatchError::Magic(magic as i8).into(),
            _ => error.into(),
        }),
    }
}

#[inline]
fn check_size(size: usize, rules: &Rules) -> Result<(), Rejection> {
    let max = rules.max_message_bytes;
    if size > max {
        let message = format_args!("the batch has {size} bytes, and the topic's max.message.bytes is {max}");
        return Err(refused(ResponseError::MessageTooLarge, message));
    }
    Ok(())
}

#[inline]
fn check_header(header: &BatchHeader, rules: &Rules) -> Result<(), Rejection> {
    let BatchHeader { record_count, last_offset_delta, producer_id, base_sequence, .. } = *header;
    if record_count <= 0 || last_offset_delta != record_count - 1 {
        Err(invalid(format_args!("the batch counts {record_count} records, in offsets 0 to {last_offset_delta}")))
    } else if header.is_control() {
        Err(invalid("clients may not write control batches"))
    } else if producer_id >= 0 && base_sequence < 0 {
        Err(invalid(format_args!("producer {producer_id} sent the negative sequence number {base_sequence}")))
    } else if header.is_transactional() && producer_id < 0 {
        Err(invalid("a transactional batch needs a producer id"))
    } else if header.is_log_append_time() && rules.log_append_time {
        Err(refused(ResponseError::InvalidTimestamp, "producers may not set the timestamp type to LogAppendTime"))
    } else {
        Ok(())
    }
}

fn spend(budget: &mut usize, work: usize) -> Result<(), Rejection> {
    *budget = budget.checked_sub(work).ok_or(Rejection::OverBudget)?;
    Ok(())
}

fn recompress(
    body: &[u8],
    plain_len: usize,
    from: Codec,
    to: Codec,
    rules: &Rules,
    budget: &mut usize,
) -> Result<Bytes, Rejection> {
    if to == Codec::None {
        check_size(HEADER_LEN + plain_len, rules)?;
    }
    let cost_per_byte = usize::from(from != Codec::None) + to.compression_cost(rules.compression_level);
    spend(budget, plain_len.saturating_mul(cost_per_byte))?;
    let mut decompressed = Vec::new();
    let mut plain = body;
    if from != Codec::None {
        decompressed.reserve_exact(plain_len);
        decompress(from, body, &mut decompressed)?;
        if to == Codec::None {
            return Ok(decompressed.into());
        }
        plain = &decompressed;
    }
    let mut out = Vec::new();
    let outcome = to.compress(rules.compression_level, plain, &mut out);
    outcome.map_err(|error| refused(ResponseError::UnknownServerError, format_args!("{to} failed: {error}")))?;
    check_size(HEADER_LEN + out.len(), rules)?;
    // The log counts a batch by its length, so it must not pin the compressor's worst case.
    out.shrink_to_fit();
    Ok(out.into())
}

/// Looks at each record in turn, and remembers what is wrong with them.
struct Audit<'r> {
    rules: &'r Rules,
    index: i32,
    max_timestamp: i64,
    fault_count: usize,
    bad_timestamp: bool,
    faults: Vec<(i32, String)>,
}

impl<'r> Audit<'r> {
    fn new(rules: &'r Rules) -> Self {
        Self { rules, index: 0, max_timestamp: NO_TIMESTAMP, fault_count: 0, bad_timestamp: false, faults: Vec::new() }
    }

    /// Returns the length of the records.
    #[inline]
    fn plain(&mut self, header: BatchHeader, body: &[u8]) -> Result<usize, BatchError> {
        for record in Records::new(header, body) {
            let record = record?;
            self.record(record.offset, record.timestamp, record.key.is_some());
        }
        Ok(body.len())
    }

    /// Returns the length of the records, once decompressed.
    fn compressed(
        &mut self,
        header: BatchHeader,
        codec: Codec,
        body: &[u8],
        budget: &mut usize,
    ) -> Result<usize, Rejection> {
        // Input counts too: a stream of empty blocks takes time and yields nothing.
        spend(budget, body.len())?;
        let mut inflater = Inflater::new(codec, body, MAX_DECOMPRESSED.min(*budget))?;
        let outcome = skim(header, &mut inflater, |delta, timestamp, has_key| self.record(delta, timestamp, has_key));
        *budget = budget.saturating_sub(inflater.produced());
        outcome?;
        Ok(inflater.produced())
    }

    #[inline]
    fn record(&mut self, offset_delta: i64, timestamp: i64, has_key: bool) {
        let rules = self.rules;
        let earliest = rules.now_ms.saturating_sub(rules.timestamp_before_max_ms);
        let latest = rules.now_ms.saturating_add(rules.timestamp_after_max_ms);
        if offset_delta != i64::from(self.index) {
            self.fault(format_args!("its offset delta is {offset_delta}, which is not its place in the batch"));
        } else if rules.require_keys && !has_key {
            self.fault(format_args!("it has no key, which a compacted topic requires"));
        } else if !rules.log_append_time && timestamp != NO_TIMESTAMP && !(earliest..=latest).contains(&timestamp) {
            self.bad_timestamp = true;
            let (side, bound) = if timestamp < earliest { ("before", earliest) } else { ("after", latest) };
            self.fault(format_args!(
                "its timestamp {timestamp} is {side} {bound}, which message.timestamp.{side}.max.ms sets as the limit"
            ));
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.index += 1;
    }

    #[cold]
    fn fault(&mut self, fault: std::fmt::Arguments<'_>) {
        self.fault_count += 1;
        if self.faults.len() < MAX_LISTED_RECORDS {
            self.faults.push((self.index, format!("record {} is refused: {fault}", self.index)));
        }
    }

    /// The largest timestamp, if every record passed.
    #[inline]
    fn verdict(self) -> Result<i64, Rejection> {
        let Some((_, first)) = self.faults.first() else { return Ok(self.max_timestamp) };
        Err(Rejection::Refused {
            code: if self.bad_timestamp { ResponseError::InvalidTimestamp } else { ResponseError::InvalidRecord },
            message: format!("{first} ({} of the batch's {} records are at fault)", self.fault_count, self.index),
            records: self.faults,
        })
    }
}
