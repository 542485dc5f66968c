//! The zigzag variable-length integers inside records, and the sources that they are read from.

use super::BatchError;

pub(super) const ENDS_EARLY: BatchError = BatchError::Malformed("the data ends inside a record");

/// Record bytes, either in memory or coming out of a decompressor.
pub(super) trait Source {
    /// What is left of a run of bytes once it has been passed: the bytes themselves, or nothing.
    type Run;

    fn byte(&mut self) -> Result<u8, BatchError>;
    fn run(&mut self, len: usize) -> Result<Self::Run, BatchError>;

    #[inline]
    fn varlong(&mut self) -> Result<i64, BatchError> {
        let zigzag = self.unsigned(10)?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    fn varint(&mut self) -> Result<i32, BatchError> {
        // Clients disagree on what excess bits mean, so a record that has them is not let through.
        let zigzag = u32::try_from(self.unsigned(5)?).map_err(|_| BatchError::Malformed("a varint is too large"))?;
        Ok((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    #[inline]
    fn unsigned(&mut self, max_bytes: u32) -> Result<u64, BatchError> {
        let mut value = 0;
        for index in 0..max_bytes {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(BatchError::Malformed("a varint is too long"))
    }

    /// A length and that many bytes, or null.
    #[inline]
    fn nullable(&mut self) -> Result<Option<Self::Run>, BatchError> {
        match self.varint()? {
            -1 => Ok(None),
            ..-1 => Err(BatchError::Malformed("a key or value has a negative length")),
            len => self.run(len as usize).map(Some),
        }
    }
}

impl<'a> Source for &'a [u8] {
    type Run = &'a [u8];

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let Some(byte) = self.split_off_first() else { return Err(ENDS_EARLY) };
        Ok(*byte)
    }

    #[inline]
    fn run(&mut self, len: usize) -> Result<&'a [u8], BatchError> {
        let Some(run) = self.split_off(..len) else { return Err(ENDS_EARLY) };
        Ok(run)
    }
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(super) fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}
