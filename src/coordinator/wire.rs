//! Kafka's primitive types, in their fixed-width and their flexible encoding.

use bytes::{Buf, BufMut};
use uuid::Uuid;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("a length is out of range")]
    Length,
    #[error("a string is not UTF-8")]
    Text,
    #[error("its value has version {0}, which is newer than this broker")]
    Version(i16),
    #[error("it names state {0}, which is never stored")]
    State(i8),
}

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Truncated
    }
}

pub struct Writer {
    bytes: Vec<u8>,
    flexible: bool,
}

impl Writer {
    /// Callers have checked that no string is longer than [`MAX_STRING_BYTES`](super::MAX_STRING_BYTES).
    pub fn fixed(version: i16) -> Self {
        let mut bytes = Vec::with_capacity(64);
        bytes.put_i16(version);
        Self { bytes, flexible: false }
    }

    pub fn flexible(version: i16) -> Self {
        Self { flexible: true, ..Self::fixed(version) }
    }

    pub fn i8(&mut self, value: i8) {
        self.bytes.put_i8(value);
    }

    pub fn i16(&mut self, value: i16) {
        self.bytes.put_i16(value);
    }

    pub fn i32(&mut self, value: i32) {
        self.bytes.put_i32(value);
    }

    pub fn i64(&mut self, value: i64) {
        self.bytes.put_i64(value);
    }

    pub fn uuid(&mut self, value: Uuid) {
        self.bytes.put_slice(value.as_bytes());
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.bytes.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.put_u8(value as u8);
    }

    pub fn string(&mut self, text: &str) {
        match self.flexible {
            true => self.varint(text.len() + 1),
            false => self.bytes.put_i16(text.len() as i16),
        }
        self.bytes.put_slice(text.as_bytes());
    }

    pub fn nullable_string(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.string(text),
            None if self.flexible => self.varint(0),
            None => self.bytes.put_i16(-1),
        }
    }

    pub fn count(&mut self, count: usize) {
        match self.flexible {
            true => self.varint(count + 1),
            false => self.bytes.put_i32(count as i32),
        }
    }

    pub fn null_array(&mut self) {
        match self.flexible {
            true => self.varint(0),
            false => self.bytes.put_i32(-1),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.bytes.put_slice(bytes);
    }

    /// Ends a structure that has no tagged field.
    pub fn end(&mut self) {
        if self.flexible {
            self.varint(0);
        }
    }

    /// Ends a flexible structure with those of its tagged fields that are present. A field's place is its tag.
    pub fn end_with_tags(&mut self, fields: &[Option<&[u8]>]) {
        self.varint(fields.iter().flatten().count());
        for (tag, field) in fields.iter().enumerate().filter_map(|(tag, field)| Some((tag, (*field)?))) {
            self.varint(tag);
            self.varint(field.len());
            self.bytes.put_slice(field);
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }
}

pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
    pub version: i16,
}

impl<'a> Reader<'a> {
    pub fn key(mut rest: &'a [u8]) -> Result<Self, Malformed> {
        let version = rest.try_get_i16()?;
        Ok(Self { rest, flexible: false, version })
    }

    /// In every value, the newest version is the only flexible one.
    pub fn value(bytes: &'a [u8], newest: i16) -> Result<Self, Malformed> {
        let reader = Self::key(bytes)?;
        match (0..=newest).contains(&reader.version) {
            true => Ok(Self { flexible: reader.version == newest, ..reader }),
            false => Err(Malformed::Version(reader.version)),
        }
    }

    pub fn i8(&mut self) -> Result<i8, Malformed> {
        Ok(self.rest.try_get_i8()?)
    }

    pub fn i16(&mut self) -> Result<i16, Malformed> {
        Ok(self.rest.try_get_i16()?)
    }

    pub fn i32(&mut self) -> Result<i32, Malformed> {
        Ok(self.rest.try_get_i32()?)
    }

    pub fn i64(&mut self) -> Result<i64, Malformed> {
        Ok(self.rest.try_get_i64()?)
    }

    pub fn uuid(&mut self) -> Result<Uuid, Malformed> {
        Ok(Uuid::from_u128(self.rest.try_get_u128()?))
    }

    fn varint(&mut self) -> Result<usize, Malformed> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.rest.try_get_u8()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed::Length)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..length).ok_or(Malformed::Truncated)
    }

    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, Malformed> {
        let length = match self.flexible {
            true => self.varint()?.checked_sub(1),
            false => usize::try_from(self.rest.try_get_i16()?).ok(),
        };
        length.map(|length| str::from_utf8(self.take(length)?).map_err(|_| Malformed::Text)).transpose()
    }

    pub fn string(&mut self) -> Result<&'a str, Malformed> {
        self.nullable_string()?.ok_or(Malformed::Length)
    }

    pub fn nullable_count(&mut self) -> Result<Option<usize>, Malformed> {
        let count = match self.flexible {
            true => self.varint()?.checked_sub(1),
            false => usize::try_from(self.i32()?).ok(),
        };
        if count.is_some_and(|count| count > self.rest.len()) { Err(Malformed::Length) } else { Ok(count) }
    }

    pub fn count(&mut self) -> Result<usize, Malformed> {
        self.nullable_count()?.ok_or(Malformed::Length)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.count()?;
        self.take(length)
    }

    /// Ends a structure, and returns its field with tag 0 if it has one.
    pub fn end(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        self.end_with_tags().map(|[first]| first)
    }

    /// Ends a structure, and returns its fields with the first `N` tags.
    pub fn end_with_tags<const N: usize>(&mut self) -> Result<[Option<&'a [u8]>; N], Malformed> {
        let mut known = [None; N];
        let fields = if self.flexible { self.varint()? } else { 0 };
        for _ in 0..fields {
            let (tag, length) = (self.varint()?, self.varint()?);
            let field = self.take(length)?;
            if let Some(place) = known.get_mut(tag) {
                *place = Some(field);
            }
        }
        Ok(known)
    }
}
