//! Reads a partition of `__consumer_offsets` back.

use super::coordinator::Loader;
use crate::coordinator::Malformed;
use crate::partition::{Partition, PartitionError, ReadLimits};
use crate::record::{BatchError, batches};
use crate::runtime::yield_now;

/// About 3,000 commits, which are replayed without a pause.
const READ_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Read(#[from] PartitionError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// Skipping it could move a group back to older offsets unnoticed.
    #[error("the record at offset {0} cannot be understood: {1}")]
    Record(i64, Malformed),
}

pub async fn replay(partition: &Partition) -> Result<Loader, LoadError> {
    let (mut loader, mut scratch) = (Loader::default(), Vec::new());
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
                if let Some(key) = record.key {
                    loader.replay(key, record.value).map_err(|cause| LoadError::Record(record.offset, cause))?;
                }
            }
            next = batch.header().next_offset();
        }
        yield_now().await;
    }
    Ok(loader)
}
