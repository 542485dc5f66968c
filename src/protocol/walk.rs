//! Steps through an encoded message exactly as the decoder will, checking each length and count on the way.

use super::layout::{Field, Kind, Layout};
use super::{DecodeError, MAX_ELEMENTS};

/// The decoder keeps unknown tags in a B-tree, whose smallest node is as large as several elements.
const ELEMENTS_PER_UNKNOWN_TAG: usize = 4;
/// Handlers hash or copy a name once for each element under it, so those under a long name count several times.
const NAME_BYTES_PER_ELEMENT: usize = 256;
const TAGS: &str = "tagged fields";

/// The length of the message at the start of `bytes`, if it is safe to decode.
pub(super) fn measure(bytes: &[u8], version: i16, flexible: bool, layout: &Layout) -> Result<usize, DecodeError> {
    let mut walk = Walk { rest: bytes, version, flexible, elements_left: MAX_ELEMENTS };
    walk.structure(layout)?;
    Ok(bytes.len() - walk.rest.len())
}

struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements_left: usize,
}

impl Walk<'_> {
    /// Recursion is as deep as the layout, whatever the input.
    fn structure(&mut self, layout: &Layout) -> Result<(), DecodeError> {
        let mut longest_name = 0;
        for field in layout {
            if field.tag.is_none() && field.is_in(self.version) {
                let (bytes, elements) = (self.rest.len(), self.elements_left);
                self.value(field.name, &field.kind)?;
                if matches!(field.kind, Kind::String) {
                    longest_name = longest_name.max(bytes - self.rest.len());
                } else if longest_name >= NAME_BYTES_PER_ELEMENT {
                    self.spend(field.name, (elements - self.elements_left) * (longest_name / NAME_BYTES_PER_ELEMENT))?;
                }
            }
        }
        if self.flexible {
            for _ in 0..self.varint(TAGS)? {
                self.tagged_field(layout)?;
            }
        }
        Ok(())
    }

    fn tagged_field(&mut self, layout: &Layout) -> Result<(), DecodeError> {
        let (tag, size) = (self.varint(TAGS)?, self.varint(TAGS)? as usize);
        let Some(Field { name, kind, .. }) = layout.iter().find(|field| field.tag == Some(tag)) else {
            self.spend(TAGS, ELEMENTS_PER_UNKNOWN_TAG)?;
            return self.skip(TAGS, size);
        };
        // A known tag takes no memory of its own, but it can be repeated to waste time.
        self.spend(name, 1)?;
        let before = self.rest.len();
        self.value(name, kind)?;
        if before - self.rest.len() != size {
            return Err(DecodeError::BadLength { field: name, length: size as i64 });
        }
        Ok(())
    }

    #[inline]
    fn value(&mut self, field: &'static str, kind: &Kind) -> Result<(), DecodeError> {
        match *kind {
            Kind::Fixed(len) => self.skip(field, len),
            Kind::String | Kind::LegacyString => {
                let length = match kind {
                    Kind::String if self.flexible => i64::from(self.varint(field)?) - 1,
                    _ => i16::from_be_bytes(self.take(field)?).into(),
                };
                // As in Kafka, a compact string may be no longer than an old one, so any version can echo it.
                self.skip(field, checked_length(field, length, i16::MAX.into())?)
            }
            Kind::Bytes => {
                let len = self.long_length(field)?;
                self.skip(field, len)
            }
            Kind::Array(item) => self.array(field, item),
            Kind::Structs(layout) => (0..self.count(field)?).try_for_each(|_| self.structure(layout)),
            Kind::Struct(layout) => self.structure(layout),
            Kind::NullableStruct(layout) => match self.take(field)? {
                [1] => self.structure(layout),
                _ => Ok(()),
            },
        }
    }

    fn array(&mut self, field: &'static str, item: &Kind) -> Result<(), DecodeError> {
        let count = self.count(field)?;
        match item {
            Kind::Fixed(len) => self.skip(field, count * len),
            _ => (0..count).try_for_each(|_| self.value(field, item)),
        }
    }

    fn count(&mut self, field: &'static str) -> Result<usize, DecodeError> {
        let count = self.long_length(field)?;
        if count > self.rest.len() {
            return Err(DecodeError::CountBeyondFrame { field, count, remaining: self.rest.len() });
        }
        self.spend(field, count)?;
        Ok(count)
    }

    fn spend(&mut self, field: &'static str, elements: usize) -> Result<(), DecodeError> {
        let Some(left) = self.elements_left.checked_sub(elements) else {
            return Err(DecodeError::TooManyElements { field });
        };
        self.elements_left = left;
        Ok(())
    }

    /// The length of an array or of bytes.
    #[inline]
    fn long_length(&mut self, field: &'static str) -> Result<usize, DecodeError> {
        let length = match self.flexible {
            true => i64::from(self.varint(field)?) - 1,
            false => i32::from_be_bytes(self.take(field)?).into(),
        };
        checked_length(field, length, i32::MAX.into())
    }

    #[inline]
    fn varint(&mut self, field: &'static str) -> Result<u32, DecodeError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.take(field)?;
            value |= i64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| DecodeError::BadLength { field, length: value });
            }
        }
        Err(DecodeError::BadLength { field, length: value })
    }

    #[inline]
    fn take<const N: usize>(&mut self, field: &'static str) -> Result<[u8; N], DecodeError> {
        let Some((head, rest)) = self.rest.split_first_chunk() else { return Err(DecodeError::Truncated { field }) };
        self.rest = rest;
        Ok(*head)
    }

    #[inline]
    fn skip(&mut self, field: &'static str, len: usize) -> Result<(), DecodeError> {
        let Some(rest) = self.rest.get(len..) else { return Err(DecodeError::Truncated { field }) };
        self.rest = rest;
        Ok(())
    }
}

/// Null counts as empty: whether a field may be null is for the decoder to say.
#[inline]
fn checked_length(field: &'static str, length: i64, max: i64) -> Result<usize, DecodeError> {
    if (-1..=max).contains(&length) {
        Ok(length.max(0) as usize)
    } else {
        Err(DecodeError::BadLength { field, length })
    }
}
