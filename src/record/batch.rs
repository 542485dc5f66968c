//! A whole batch, borrowed from a request, a cache or a segment.

use super::checksum::crc32c;
use super::header::CHECKED_FROM;
use super::inflate::decompress;
use super::{BatchError, BatchHeader, Codec, HEADER_LEN, Records};

#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The first batch of `bytes`, which must be whole. Its CRC is not checked.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        match bytes.get(..header.size()) {
            Some(bytes) => Ok(Self { header, bytes }),
            None => Err(BatchError::Truncated { needed: header.size(), available: bytes.len() }),
        }
    }

    #[inline]
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The bytes after the header, compressed if the batch is.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..]
    }

    #[inline]
    pub fn verify_crc(&self) -> Result<(), BatchError> {
        let (stored, computed) = (self.header.crc, crc32c(&self.bytes[CHECKED_FROM..]));
        if stored == computed { Ok(()) } else { Err(BatchError::Crc { stored, computed }) }
    }

    /// The records. `scratch` is overwritten if the batch is compressed, and otherwise left alone.
    pub fn records<'s>(&self, scratch: &'s mut Vec<u8>) -> Result<Records<'s>, BatchError>
    where
        'a: 's,
    {
        let plain = match self.header.codec()? {
            Codec::None => self.body(),
            codec => {
                decompress(codec, self.body(), scratch)?;
                scratch
            }
        };
        Ok(Records::new(self.header, plain))
    }
}

/// The batches that lie back to back in `bytes`. A fetch may cut the last one short, so that is no error; any other
/// fault is yielded once, and ends the iteration.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || match Batch::parse(bytes) {
        Ok(batch) => {
            bytes = &bytes[batch.bytes.len()..];
            Some(Ok(batch))
        }
        Err(BatchError::Truncated { .. }) => None,
        Err(error) => {
            bytes = &[];
            Some(Err(error))
        }
    })
}
