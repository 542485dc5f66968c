//! The compression codecs, and compressing with them.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;

use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use zstd::zstd_safe::{self, CCtx};

use super::BatchError;

/// The xerial framing's magic, then its version and oldest compatible version, both big-endian.
pub(super) const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_BLOCK: usize = 32 << 10;
/// A context or buffer that one unusual batch has grown beyond this is freed, and not kept for the thread's life.
pub(super) const KEEP_PER_THREAD: usize = 4 << 20;

thread_local! {
    static SNAPPY: RefCell<snap::raw::Encoder> = RefCell::new(snap::raw::Encoder::new());
    static ZSTD: RefCell<Option<CCtx<'static>>> = const { RefCell::new(None) };
}

/// The discriminants are the ids in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    #[inline]
    pub(super) fn from_id(id: u8) -> Result<Self, BatchError> {
        let Some(codec) = Self::ALL.get(usize::from(id)) else { return Err(BatchError::UnknownCodec(id)) };
        Ok(*codec)
    }

    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Appends `plain`, compressed, to `out`. Only gzip and zstd have levels; one out of range is clamped.
    pub(crate) fn compress(self, level: Option<i32>, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.write_all(plain),
            Self::Gzip => {
                let level = level.and_then(|level| u32::try_from(level.min(9)).ok());
                let level = level.map_or_else(flate2::Compression::default, flate2::Compression::new);
                let mut encoder = flate2::write::GzEncoder::new(out, level);
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Self::Snappy => compress_xerial(plain, out),
            Self::Lz4 => {
                let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out);
                encoder.write_all(plain)?;
                Ok(encoder.try_finish()?)
            }
            Self::Zstd => compress_zstd(level.unwrap_or(zstd_safe::CLEVEL_DEFAULT), plain, out),
        }
    }

    /// Roughly how many bytes could be decompressed in the time it takes to compress one.
    pub(super) fn compression_cost(self, level: Option<i32>) -> usize {
        match (self, level) {
            (Self::None, _) => 0,
            (Self::Snappy | Self::Lz4, _) => 2,
            (Self::Zstd, None | Some(..=3)) => 4,
            (Self::Gzip, _) | (Self::Zstd, Some(4..=9)) => 16,
            (Self::Zstd, Some(10..)) => 256,
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Codec {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|codec| codec.name() == name);
        found.ok_or_else(|| format!("{name:?} is not a codec; use none, gzip, snappy, lz4 or zstd"))
    }
}

fn compress_xerial(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(XERIAL_HEADER);
    for block in plain.chunks(XERIAL_BLOCK) {
        let start = out.len() + 4;
        out.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let len = SNAPPY.with_borrow_mut(|encoder| encoder.compress(block, &mut out[start..]))?;
        out[start - 4..start].copy_from_slice(&(len as u32).to_be_bytes());
        out.truncate(start + len);
    }
    Ok(())
}

fn compress_zstd(level: i32, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut context = ZSTD.take().unwrap_or_else(CCtx::create);
    let start = out.len();
    out.resize(start + zstd_safe::compress_bound(plain.len()), 0);
    let written = context.compress(&mut out[start..], plain, level);
    out.truncate(start + written.map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))?);
    ZSTD.set((context.sizeof() <= KEEP_PER_THREAD).then_some(context));
    Ok(())
}
