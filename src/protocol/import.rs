//! Corelane's own request, by which `corelane import` stores batches at the offsets that they had elsewhere.
//!
//! ApiVersions leaves it out, since no other client has a use for it.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, StrBytes, VersionRange};

use super::layout::{BYTES, INT32, INT64, Layout, STRING, field, structs};
use crate::record::Trace;

pub(super) const LAYOUT: &Layout = &[
    field("timeout_ms", INT32),
    structs(
        "partitions",
        &[
            field("topic", STRING),
            field("index", INT32),
            field("origin", INT32),
            field("end", INT64),
            field("log_start", INT64),
            field("batches", BYTES),
        ],
    ),
];

#[derive(Clone, Debug, Default)]
pub struct ImportRequest {
    /// For the other replicas to have the batches.
    pub timeout_ms: i32,
    pub partitions: Vec<ImportPartition>,
}

#[derive(Clone, Debug, Default)]
pub struct ImportPartition {
    pub topic: StrBytes,
    pub index: i32,
    /// A hash of what identifies the source topic.
    pub origin: u32,
    /// Where the log must end for anything to change. A negative one only asks how far the copy has come.
    pub end: i64,
    /// The log start is raised to this.
    pub log_start: i64,
    pub batches: Bytes,
}

#[derive(Clone, Debug, Default)]
pub struct ImportResponse {
    pub error_code: i16,
    /// In the order of the request.
    pub partitions: Vec<ImportResult>,
}

#[derive(Clone, Debug, Default)]
pub struct ImportResult {
    pub error_code: i16,
    pub error_message: StrBytes,
    pub start: i64,
    /// All below this is committed.
    pub end: i64,
    /// Where the first transaction without a marker begins, or -1.
    pub open_transaction: i64,
    /// Only in the answer to a question, and if the log is not empty.
    pub holdings: Option<Holdings>,
}

/// What a run needs to know of the runs before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holdings {
    pub last: Trace,
    /// How long ago the oldest of the log's segments was begun.
    pub age_ms: i64,
}

impl Holdings {
    const BYTES: usize = 40;

    fn put(&self, out: &mut impl ByteBufMut) {
        let Self { last: Trace { base_offset, next_offset, max_timestamp, content }, age_ms } = *self;
        for number in [base_offset, next_offset, max_timestamp, content.map_or(-1, i64::from), age_ms] {
            out.put_i64(number);
        }
    }

    fn take(input: &mut impl ByteBuf) -> Result<Self> {
        let last = Trace {
            base_offset: input.try_get_i64()?,
            next_offset: input.try_get_i64()?,
            max_timestamp: input.try_get_i64()?,
            content: input.try_get_i64()?.try_into().ok(),
        };
        Ok(Self { last, age_ms: input.try_get_i64()? })
    }
}

impl ImportRequest {
    /// In one partition's part, which is appended without a pause.
    pub const MAX_BATCHES: usize = 1 << 14;
}

impl ImportResponse {
    pub fn with_error_code(self, error_code: i16) -> Self {
        Self { error_code, ..self }
    }
}

impl Request for ImportRequest {
    const KEY: i16 = 32_001;
    type Response = ImportResponse;
}

impl Message for ImportRequest {
    const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl Message for ImportResponse {
    const VERSIONS: VersionRange = ImportRequest::VERSIONS;
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl HeaderVersion for ImportRequest {
    fn header_version(_: i16) -> i16 {
        1
    }
}

impl HeaderVersion for ImportResponse {
    fn header_version(_: i16) -> i16 {
        0
    }
}

impl Encodable for ImportRequest {
    fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> Result<()> {
        out.put_i32(self.timeout_ms);
        out.put_i32(self.partitions.len().try_into()?);
        for partition in &self.partitions {
            put_text(out, &partition.topic)?;
            out.put_i32(partition.index);
            out.put_u32(partition.origin);
            out.put_i64(partition.end);
            out.put_i64(partition.log_start);
            out.put_i32(partition.batches.len().try_into()?);
            out.put_slice(&partition.batches);
        }
        Ok(())
    }

    fn compute_size(&self, _: i16) -> Result<usize> {
        Ok(8 + self.partitions.iter().map(|it| 30 + it.topic.len() + it.batches.len()).sum::<usize>())
    }
}

impl Decodable for ImportRequest {
    fn decode<B: ByteBuf>(input: &mut B, _: i16) -> Result<Self> {
        let timeout_ms = input.try_get_i32()?;
        let partitions = take_list(input, |input| {
            Ok(ImportPartition {
                topic: take_text(input)?,
                index: input.try_get_i32()?,
                origin: input.try_get_u32()?,
                end: input.try_get_i64()?,
                log_start: input.try_get_i64()?,
                batches: {
                    let len = input.try_get_i32()?.try_into()?;
                    input.try_get_bytes(len)?
                },
            })
        })?;
        Ok(Self { timeout_ms, partitions })
    }
}

impl Encodable for ImportResponse {
    fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> Result<()> {
        out.put_i16(self.error_code);
        out.put_i32(self.partitions.len().try_into()?);
        for result in &self.partitions {
            out.put_i16(result.error_code);
            put_text(out, &result.error_message)?;
            out.put_i64(result.start);
            out.put_i64(result.end);
            out.put_i64(result.open_transaction);
            out.put_u8(result.holdings.is_some().into());
            if let Some(holdings) = result.holdings {
                holdings.put(out);
            }
        }
        Ok(())
    }

    fn compute_size(&self, _: i16) -> Result<usize> {
        let size = |it: &ImportResult| 29 + it.error_message.len() + it.holdings.map_or(0, |_| Holdings::BYTES);
        Ok(6 + self.partitions.iter().map(size).sum::<usize>())
    }
}

impl Decodable for ImportResponse {
    fn decode<B: ByteBuf>(input: &mut B, _: i16) -> Result<Self> {
        let error_code = input.try_get_i16()?;
        let partitions = take_list(input, |input| {
            Ok(ImportResult {
                error_code: input.try_get_i16()?,
                error_message: take_text(input)?,
                start: input.try_get_i64()?,
                end: input.try_get_i64()?,
                open_transaction: input.try_get_i64()?,
                holdings: (input.try_get_u8()? != 0).then(|| Holdings::take(input)).transpose()?,
            })
        })?;
        Ok(Self { error_code, partitions })
    }
}

fn put_text(out: &mut impl ByteBufMut, text: &str) -> Result<()> {
    out.put_i16(text.len().try_into()?);
    out.put_slice(text.as_bytes());
    Ok(())
}

fn take_text(input: &mut impl ByteBuf) -> Result<StrBytes> {
    let len = input.try_get_i16()?.try_into()?;
    Ok(StrBytes::from_utf8(input.try_get_bytes(len)?)?)
}

fn take_list<B: ByteBuf, T>(input: &mut B, item: impl Fn(&mut B) -> Result<T>) -> Result<Vec<T>> {
    (0..u32::try_from(input.try_get_i32()?)?).map(|_| item(input)).collect()
}
