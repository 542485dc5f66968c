//! From an entry to its record, whose key is compared with the one that was asked for.

use std::ops::Range;

use bytes::Bytes;

use super::entry::{Entry, NO_POSITION};
use super::workspace::LazyFile;
use super::{Latest, Workspace};
use crate::record::{BatchError, batches, crc32c};
use crate::runtime::{BLOCK, align_down};
use crate::storage::Aborted;

/// Most records end within this, and take one read.
const FIRST_READ: usize = BLOCK;
/// A length is acted on before it is checked. A larger record is most of its batch anyway.
const MAX_ALONE: usize = 1 << 20;

/// Reads the record alone, however large its batch. `None` unless the file has it there, whole and with this key.
pub async fn read_alone(workspace: &Workspace, segment: &LazyFile, entry: Entry, key: &[u8]) -> Option<Latest> {
    let position = (entry.position != NO_POSITION).then_some(u64::from(entry.position))?;
    let start = align_down(position);
    let skipped = (position - start) as usize;
    let read = async |len: usize| workspace.read(segment, start, (skipped + len).next_multiple_of(BLOCK)).await.ok();

    let mut bytes = read(FIRST_READ).await?;
    let mut fields = bytes.get(skipped..)?;
    let body_len = usize::try_from(varint(&mut fields)?).ok().filter(|&len| len <= MAX_ALONE)?;
    let body_start = bytes.len() - fields.len();
    let end = body_start + body_len;
    if end > bytes.len() {
        bytes = read(end - skipped).await?;
    }
    if crc32c(bytes.get(skipped..end)?) != entry.crc {
        return None;
    }
    // After the attributes come the timestamp and the offset, as differences from the batch's.
    let mut fields = bytes.get(body_start + 1..end)?;
    varint(&mut fields).and(varint(&mut fields))?;
    if nullable(&mut fields)? != Some(key) {
        return None;
    }
    let value = nullable(&mut fields)?.map(|value| bytes.slice_ref(value));
    Some(Latest { offset: entry.offset, timestamp: entry.timestamp, value })
}

fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let len = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let zigzag = bytes.split_off(..len)?.iter().rfold(0u64, |high, byte| high << 7 | u64::from(byte & 0x7f));
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint(bytes)?) {
        Ok(len) => bytes.split_off(..len).map(Some),
        Err(_) => Some(None),
    }
}

/// The last committed record with `key` among `offsets`, and the offset that follows the batches.
pub fn search(
    bytes: &[u8],
    key: &[u8],
    offsets: Range<i64>,
    aborted: &Aborted,
) -> Result<(Option<Latest>, i64), BatchError> {
    let (mut latest, mut next, mut scratch) = (None, offsets.end, Vec::new());
    for batch in batches(bytes) {
        let batch = batch?;
        next = batch.header().next_offset();
        if batch.header().is_control() || aborted.includes(batch.header()) {
            continue;
        }
        let mut last = None;
        for record in batch.records(&mut scratch)? {
            match record? {
                record if record.offset >= offsets.end => break,
                record if record.offset >= offsets.start && record.key == Some(key) => last = Some(record),
                _ => {}
            }
        }
        if let Some(record) = last {
            let value = record.value.map(Bytes::copy_from_slice);
            latest = Some(Latest { offset: record.offset, timestamp: record.timestamp, value });
        }
    }
    Ok((latest, next))
}
