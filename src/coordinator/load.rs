//! Reads a coordinator's partition back.

use super::Malformed;
use crate::partition::{Partition, PartitionError, ReadLimits};
use crate::record::{BatchError, BatchHeader, Record, batches};
use crate::runtime::yield_now;

/// About 3,000 commits, which are replayed without a pause.
const READ_BYTES: usize = 256 << 10;

/// Takes a log's records in order.
pub trait Replay: Default + 'static {
    fn record(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed>;

    /// A record that counts only if its producer's next marker is a commit.
    fn pending(&mut self, _producer_id: i64, _key: &[u8], _value: Option<&[u8]>) -> Result<(), Malformed> {
        Ok(())
    }

    fn marker(&mut self, _producer_id: i64, _commit: bool) {}
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Read(#[from] PartitionError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// Skipping it could move a group back to older offsets, or undo a commit, unnoticed.
    #[error("the record at offset {0} cannot be understood: {1}")]
    Record(i64, Malformed),
}

pub async fn replay<L: Replay>(partition: &Partition) -> Result<L, LoadError> {
    let (mut loader, mut scratch) = (L::default(), Vec::new());
    let (mut next, end) = (partition.log().start(), partition.high_watermark());
    while next < end {
        let limits = ReadLimits { below: end, max_bytes: READ_BYTES, at_least_one: true, splice: false };
        let bytes = partition.read(next, limits).await?.into_bytes();
        if bytes.is_empty() {
            break;
        }
        for batch in batches(&bytes) {
            let batch = batch?;
            for record in batch.records(&mut scratch)? {
                let record = record?;
                take(&mut loader, batch.header(), &record).map_err(|cause| LoadError::Record(record.offset, cause))?;
            }
            next = batch.header().next_offset();
        }
        yield_now().await;
    }
    Ok(loader)
}

fn take(loader: &mut impl Replay, header: &BatchHeader, record: &Record<'_>) -> Result<(), Malformed> {
    match record.key {
        None => {}
        // A version, and then a type: 0 aborts and 1 commits.
        Some(&[_, _, 0, kind @ (0 | 1), ..]) if header.is_control() => loader.marker(header.producer_id, kind == 1),
        Some(_) if header.is_control() => {}
        Some(key) if header.is_transactional() => loader.pending(header.producer_id, key, record.value)?,
        Some(key) => loader.record(key, record.value)?,
    }
    Ok(())
}
