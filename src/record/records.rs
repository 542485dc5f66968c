//! The records inside a batch.

use super::inflate::Inflater;
use super::varint::Source;
use super::{BatchError, BatchHeader};

const TOO_FEW: BatchError = BatchError::Malformed("the batch holds fewer records than it says");
const TOO_MANY: BatchError = BatchError::Malformed("bytes follow the last record that the batch counts");
const WRONG_LENGTH: BatchError = BatchError::Malformed("a record's fields do not add up to its length");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Meant to be UTF-8, which nothing enforces.
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: i64,
    /// What a consumer sees: under `LogAppendTime`, the batch's time.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
    raw: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> Headers<'a> {
        Headers(self.headers)
    }

    /// The record as encoded, length prefix included. Its offset and timestamp are relative to its batch's header.
    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }
}

#[derive(Clone, Debug)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        // They were checked with their record, so the only failure left is their end.
        Some(Header { key: self.0.nullable().ok()??, value: self.0.nullable().ok()? })
    }
}

/// A record between its length and its headers.
struct Fields<Run> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<Run>,
    pub value: Option<Run>,
    pub header_count: usize,
}

impl<Run> Fields<Run> {
    #[inline]
    pub fn read(source: &mut impl Source<Run = Run>) -> Result<Self, BatchError> {
        let _unused_attributes = source.byte()?;
        Ok(Self {
            timestamp_delta: source.varlong()?,
            offset_delta: source.varint()?,
            key: source.nullable()?,
            value: source.nullable()?,
            header_count: read_size(source)?,
        })
    }
}

#[inline]
fn read_size(source: &mut impl Source) -> Result<usize, BatchError> {
    usize::try_from(source.varint()?).map_err(|_| BatchError::Malformed("a length or count is negative"))
}

#[inline]
fn skip_headers(source: &mut impl Source, count: usize) -> Result<(), BatchError> {
    for _ in 0..count {
        if source.nullable()?.is_none() {
            return Err(BatchError::Malformed("a header's key is null"));
        }
        source.nullable()?;
    }
    Ok(())
}

/// Checks compressed records without holding them, and shows `visit` each one's offset delta, its own timestamp, and
/// whether it has a key.
pub(super) fn skim(
    header: BatchHeader,
    source: &mut Inflater<'_>,
    mut visit: impl FnMut(i64, i64, bool),
) -> Result<(), BatchError> {
    for _ in 0..header.record_count {
        if source.fill()?.is_empty() {
            return Err(TOO_FEW);
        }
        let len = read_size(source)?;
        source.expect(len)?;
        let end = source.position() + len;
        let fields = Fields::read(source)?;
        skip_headers(source, fields.header_count)?;
        if source.position() != end {
            return Err(WRONG_LENGTH);
        }
        let timestamp = header.base_timestamp.wrapping_add(fields.timestamp_delta);
        visit(fields.offset_delta.into(), timestamp, fields.key.is_some());
    }
    if source.fill()?.is_empty() { Ok(()) } else { Err(TOO_MANY) }
}

/// Yields each record, then an error if the batch's count was wrong. Nothing follows an error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    header: BatchHeader,
    rest: &'a [u8],
    remaining: i32,
}

impl<'a> Records<'a> {
    pub(super) fn new(header: BatchHeader, plain: &'a [u8]) -> Self {
        Self { header, rest: plain, remaining: header.record_count }
    }

    /// Shows `foresee` each record a few steps before it is yielded, so that memory can be fetched for it meanwhile.
    pub(crate) fn foreseen(self, foresee: impl Fn(&Record)) -> impl Iterator<Item = Result<Record<'a>, BatchError>> {
        const LEAD: usize = 16;
        let mut ahead = self.clone().map_while(Result::ok).map(move |record| foresee(&record));
        ahead.nth(LEAD);
        self.inspect(move |_| ahead.next().unwrap_or(()))
    }

    #[inline]
    fn read(&mut self) -> Result<Record<'a>, BatchError> {
        if self.remaining <= 0 {
            return Err(TOO_MANY);
        }
        if self.rest.is_empty() {
            return Err(TOO_FEW);
        }
        self.remaining -= 1;
        let start = self.rest;
        let len = read_size(&mut self.rest)?;
        let mut record = self.rest.run(len)?;
        let fields = Fields::read(&mut record)?;
        let headers = record;
        skip_headers(&mut record, fields.header_count)?;
        if !record.is_empty() {
            return Err(WRONG_LENGTH);
        }
        Ok(Record {
            offset: self.header.base_offset.wrapping_add(fields.offset_delta.into()),
            timestamp: if self.header.is_log_append_time() {
                self.header.max_timestamp
            } else {
                self.header.base_timestamp.wrapping_add(fields.timestamp_delta)
            },
            key: fields.key,
            value: fields.value,
            headers,
            raw: &start[..start.len() - self.rest.len()],
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 && self.rest.is_empty() {
            return None;
        }
        let record = self.read();
        if record.is_err() {
            (self.remaining, self.rest) = (0, &[]);
        }
        Some(record)
    }
}
