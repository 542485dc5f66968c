//! Writing new batches.

use bytes::Bytes;

use super::header::{CONTROL, TRANSACTIONAL};
use super::{BatchHeader, Codec, HEADER_LEN, Header, NO_TIMESTAMP, varint};

/// Collects records into one batch with base offset 0. The caller keeps it below 2 GiB, and not empty.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    codec: Codec,
    header: BatchHeader,
    /// Room for the header, then the records, so that an uncompressed batch is finished in place.
    buffer: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        Self::with_capacity(codec, 256)
    }

    /// `capacity` is the expected size of the whole batch before compression.
    pub fn with_capacity(codec: Codec, capacity: usize) -> Self {
        let mut buffer = Vec::with_capacity(capacity.max(HEADER_LEN));
        buffer.resize(HEADER_LEN, 0);
        let header = BatchHeader {
            base_offset: 0,
            length: 0,
            leader_epoch: -1,
            crc: 0,
            attributes: codec as i16,
            last_offset_delta: -1,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
        };
        Self { codec, header, buffer }
    }

    /// Marks the batch as an idempotent producer's. It may be called at any time before finishing.
    #[must_use]
    pub fn producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> Self {
        self.header = BatchHeader { producer_id: id, producer_epoch: epoch, base_sequence, ..self.header };
        self
    }

    #[must_use]
    pub fn transactional(mut self) -> Self {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    pub(super) fn control(mut self) -> Self {
        self.header.attributes |= CONTROL;
        self.transactional()
    }

    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        if self.is_empty() {
            self.header.base_timestamp = timestamp;
        }
        let timestamp_delta = timestamp.wrapping_sub(self.header.base_timestamp);
        let offset_delta = i64::from(self.header.record_count);
        let len = 1
            + varint::len(timestamp_delta)
            + varint::len(offset_delta)
            + nullable_len(key)
            + nullable_len(value)
            + varint::len(headers.len() as i64)
            + headers.iter().map(|header| nullable_len(Some(header.key)) + nullable_len(header.value)).sum::<usize>();

        let out = &mut self.buffer;
        out.reserve(varint::len(len as i64) + len);
        varint::put(out, len as i64);
        out.push(0);
        varint::put(out, timestamp_delta);
        varint::put(out, offset_delta);
        put_nullable(out, key);
        put_nullable(out, value);
        varint::put(out, headers.len() as i64);
        for header in headers {
            put_nullable(out, Some(header.key));
            put_nullable(out, header.value);
        }
        self.header.max_timestamp = self.header.max_timestamp.max(timestamp);
        self.header.last_offset_delta += 1;
        self.header.record_count += 1;
    }

    pub fn record_count(&self) -> usize {
        self.header.record_count as usize
    }

    pub fn is_empty(&self) -> bool {
        self.header.record_count == 0
    }

    /// The bytes of the batch so far, header included, before compression.
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    pub fn finish(self) -> Bytes {
        self.finish_vec().into()
    }

    pub fn finish_vec(mut self) -> Vec<u8> {
        if self.codec != Codec::None {
            let mut compressed = vec![0; HEADER_LEN];
            let outcome = self.codec.compress(None, &self.buffer[HEADER_LEN..], &mut compressed);
            outcome.expect("compressing into memory does not fail");
            self.buffer = compressed;
        }
        let (header, body) = self.buffer.split_at_mut(HEADER_LEN);
        self.header.seal(body);
        header.copy_from_slice(&self.header.encode());
        self.buffer
    }
}

fn nullable_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint::len(bytes.len() as i64) + bytes.len())
}

fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
