//! Turning batches into entries.

use super::entry::{Entry, KeyHasher, NO_POSITION};
use crate::record::{BatchError, Codec, HEADER_LEN, batches, crc32c};
use crate::storage::Aborted;

/// A scan stops after decompressing this much, so that others get their turn on the decoder.
const MAX_INFLATED: usize = 4 << 20;

/// A place in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub offset: i64,
    /// Of the batch that holds `offset`, or the next. Unknown if reading began inside the segment.
    pub position: Option<u64>,
}

pub struct Scanned {
    /// In order of hash, each the newest with its hash.
    pub entries: Vec<Entry>,
    pub next: Cursor,
}

/// `bytes` begins with the batch at `from`.
pub fn scan(
    bytes: &[u8],
    from: Cursor,
    aborted: &Aborted,
    hasher: KeyHasher,
    max_entries: usize,
) -> Result<Scanned, BatchError> {
    let (mut entries, mut next) = (Vec::new(), from);
    let (mut scratch, mut inflated) = (Vec::new(), 0);
    'batches: for batch in batches(bytes) {
        let batch = batch?;
        batch.verify_crc()?;
        let header = batch.header();
        if !header.is_control() && !aborted.includes(header) {
            let is_plain = header.codec()? == Codec::None;
            let mut position = next.position.filter(|_| is_plain).map(|start| start + HEADER_LEN as u64);
            for record in batch.records(&mut scratch)? {
                let record = record?;
                if let Some(key) = record.key.filter(|_| record.offset >= from.offset) {
                    if entries.len() == max_entries {
                        next.offset = record.offset;
                        break 'batches;
                    }
                    let (position, crc) = match position.and_then(|position| u32::try_from(position).ok()) {
                        Some(position) => (position, crc32c(record.raw())),
                        None => (NO_POSITION, 0),
                    };
                    let (offset, timestamp) = (record.offset, record.timestamp);
                    entries.push(Entry { hash: hasher.hash(key), offset, timestamp, position, crc });
                }
                position = position.map(|position| position + record.raw().len() as u64);
            }
        }
        next = Cursor { offset: header.next_offset(), position: next.position.map(|at| at + header.size() as u64) };
        inflated += scratch.len();
        scratch.clear();
        if inflated >= MAX_INFLATED {
            break;
        }
    }
    entries.sort_unstable_by_key(Entry::rank);
    entries.dedup_by_key(|entry| entry.hash);
    Ok(Scanned { entries, next })
}

/// Whether going through `bytes` may hold up a shard. A few compressed bytes can stand for very many.
pub fn is_heavy(bytes: &[u8], max_plain: usize) -> bool {
    bytes.len() > max_plain || batches(bytes).flatten().any(|batch| batch.header().codec() != Ok(Codec::None))
}
