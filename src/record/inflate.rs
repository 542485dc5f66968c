//! Decompression one window at a time, so that checking a batch never holds all of it.

use std::cell::RefCell;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::codec::{KEEP_PER_THREAD, XERIAL_HEADER};
use super::varint::{ENDS_EARLY, Source};
use super::{BatchError, Codec, MAX_DECOMPRESSED, lz4};

const STREAM_WINDOW: usize = 64 << 10;
/// Java producers at the highest zstd level declare a window this large. Only the part that is written takes memory.
const ZSTD_WINDOW_LOG_MAX: u32 = MAX_DECOMPRESSED.ilog2();
/// Snappy's densest element is a copy of 64 bytes, written in 3.
const SNAPPY_MAX_RATIO: usize = 22;

thread_local! {
    static WINDOW: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static ZSTD: RefCell<Option<DCtx<'static>>> = const { RefCell::new(None) };
}

enum Decoder<'a> {
    Gzip(Box<MultiGzDecoder<&'a [u8]>>),
    /// One raw snappy block, or no compression.
    Whole(Option<&'a [u8]>),
    Xerial(&'a [u8]),
    Lz4(lz4::Frame<'a>),
    Zstd {
        context: DCtx<'static>,
        input: InBuffer<'a>,
        frame_ended: bool,
    },
    Finished,
}

pub(super) struct Inflater<'a> {
    codec: Codec,
    decoder: Decoder<'a>,
    /// Only `window[at..end]` is unread output. The rest stays initialised, to be written over.
    window: Vec<u8>,
    at: usize,
    end: usize,
    produced: usize,
    limit: usize,
}

fn damaged(codec: Codec, cause: impl ToString) -> BatchError {
    BatchError::Compression { codec, cause: cause.to_string() }
}

fn zstd_error(code: usize) -> BatchError {
    damaged(Codec::Zstd, zstd_safe::get_error_name(code))
}

impl<'a> Inflater<'a> {
    /// Output beyond `limit` bytes is [`BatchError::TooLarge`].
    pub fn new(codec: Codec, input: &'a [u8], limit: usize) -> Result<Self, BatchError> {
        let decoder = match codec {
            Codec::Gzip => Decoder::Gzip(Box::new(MultiGzDecoder::new(input))),
            // The version fields are skipped: some clients write them little-endian.
            Codec::Snappy if input.len() >= XERIAL_HEADER.len() && input.starts_with(&XERIAL_HEADER[..8]) => {
                Decoder::Xerial(&input[XERIAL_HEADER.len()..])
            }
            Codec::None | Codec::Snappy => Decoder::Whole(Some(input)),
            Codec::Lz4 => Decoder::Lz4(lz4::Frame::open(input).map_err(|cause| damaged(codec, cause))?),
            Codec::Zstd => {
                let mut context = ZSTD.take().unwrap_or_else(DCtx::create);
                context.reset(ResetDirective::SessionOnly).map_err(zstd_error)?;
                context.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG_MAX)).map_err(zstd_error)?;
                Decoder::Zstd { context, input: InBuffer::around(input), frame_ended: false }
            }
        };
        Ok(Self { codec, decoder, window: WINDOW.take(), at: 0, end: 0, produced: 0, limit })
    }

    /// The bytes decompressed so far, read or not.
    pub fn produced(&self) -> usize {
        self.produced
    }

    /// The bytes read so far.
    pub fn position(&self) -> usize {
        self.produced - (self.end - self.at)
    }

    /// Fails at once if reading `len` more bytes would pass the limit.
    pub fn expect(&self, len: usize) -> Result<(), BatchError> {
        if self.position().saturating_add(len) > self.limit {
            return Err(BatchError::TooLarge { limit: self.limit });
        }
        Ok(())
    }

    /// The unread output, which is empty only at the end.
    #[inline]
    pub fn fill(&mut self) -> Result<&[u8], BatchError> {
        if self.at == self.end {
            self.refill()?;
        }
        Ok(&self.window[self.at..self.end])
    }

    fn refill(&mut self) -> Result<(), BatchError> {
        while self.at == self.end {
            let Some(len) = self.step()? else {
                self.retire_decoder();
                break;
            };
            (self.at, self.end) = (0, len);
            self.produced += len;
            if self.produced > self.limit {
                return Err(BatchError::TooLarge { limit: self.limit });
            }
        }
        Ok(())
    }

    /// Writes more output to the start of the window, and returns how much; `None` is the end.
    fn step(&mut self) -> Result<Option<usize>, BatchError> {
        let codec = self.codec;
        match &mut self.decoder {
            Decoder::Gzip(decoder) => {
                let len = decoder.read(room(&mut self.window, STREAM_WINDOW)).map_err(|error| damaged(codec, error))?;
                Ok((len > 0).then_some(len))
            }
            Decoder::Whole(block) => block.take().map(|block| self.whole_block(block)).transpose(),
            Decoder::Xerial([]) | Decoder::Finished => Ok(None),
            Decoder::Xerial(rest) => {
                let block = rest.split_first_chunk().and_then(|(len, tail)| {
                    *rest = tail;
                    rest.split_off(..u32::from_be_bytes(*len) as usize)
                });
                self.whole_block(block.ok_or_else(|| damaged(codec, "a block is cut short"))?).map(Some)
            }
            Decoder::Lz4(frame) => frame.next_block(&mut self.window).map_err(|cause| damaged(codec, cause)),
            Decoder::Zstd { context, input, frame_ended } => {
                let drained = input.pos() == input.src.len();
                if drained && *frame_ended {
                    return Ok(None);
                }
                let mut output = OutBuffer::around(room(&mut self.window, STREAM_WINDOW));
                *frame_ended = context.decompress_stream(&mut output, input).map_err(zstd_error)? == 0;
                if drained && output.pos() == 0 && !*frame_ended {
                    return Err(damaged(codec, "the frame is cut short"));
                }
                Ok(Some(output.pos()))
            }
        }
    }

    fn whole_block(&mut self, block: &[u8]) -> Result<usize, BatchError> {
        if self.codec == Codec::None {
            room(&mut self.window, block.len()).copy_from_slice(block);
            return Ok(block.len());
        }
        let len = snap::raw::decompress_len(block).map_err(|error| damaged(Codec::Snappy, error))?;
        if len > block.len().saturating_mul(SNAPPY_MAX_RATIO) {
            return Err(damaged(Codec::Snappy, "a block declares more bytes than it can hold"));
        }
        self.expect(len)?;
        let written = snap::raw::Decoder::new().decompress(block, room(&mut self.window, len));
        written.map_err(|error| damaged(Codec::Snappy, error))
    }

    fn retire_decoder(&mut self) {
        if let Decoder::Zstd { context, .. } = std::mem::replace(&mut self.decoder, Decoder::Finished) {
            ZSTD.set((context.sizeof() <= KEEP_PER_THREAD).then_some(context));
        }
    }
}

fn room(window: &mut Vec<u8>, len: usize) -> &mut [u8] {
    window.resize(window.len().max(len), 0);
    &mut window[..len]
}

impl Drop for Inflater<'_> {
    fn drop(&mut self) {
        self.retire_decoder();
        if self.window.capacity() <= KEEP_PER_THREAD {
            WINDOW.set(std::mem::take(&mut self.window));
        }
    }
}

impl Source for Inflater<'_> {
    type Run = ();

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let Some(&byte) = self.fill()?.first() else { return Err(ENDS_EARLY) };
        self.at += 1;
        Ok(byte)
    }

    #[inline]
    fn run(&mut self, mut len: usize) -> Result<(), BatchError> {
        while len > 0 {
            let skipped = self.fill()?.len().min(len);
            if skipped == 0 {
                return Err(ENDS_EARLY);
            }
            self.at += skipped;
            len -= skipped;
        }
        Ok(())
    }
}

/// Replaces the contents of `out` with all that `input` decompresses to.
pub(super) fn decompress(codec: Codec, input: &[u8], out: &mut Vec<u8>) -> Result<(), BatchError> {
    out.clear();
    let mut inflater = Inflater::new(codec, input, MAX_DECOMPRESSED)?;
    while let chunk @ [_, ..] = inflater.fill()? {
        out.extend_from_slice(chunk);
        inflater.at = inflater.end;
    }
    Ok(())
}
