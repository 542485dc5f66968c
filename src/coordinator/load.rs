//! Reads a coordinator's partition back.

use super::Malformed;
use crate::partition::{Partition, PartitionError, ReadLimits};
use crate::record::{Batch, BatchError, Marker, batches};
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
            take(&mut loader, &batch, &mut scratch)?;
            next = batch.header().next_offset();
        }
        yield_now().await;
    }
    Ok(loader)
}

fn take(loader: &mut impl Replay, batch: &Batch<'_>, scratch: &mut Vec<u8>) -> Result<(), LoadError> {
    let header = batch.header();
    if let Some(marker) = Marker::parse(header, batch.body()) {
        loader.marker(marker.producer_id, marker.commit);
        return Ok(());
    }
    for record in batch.records(scratch)? {
        let record = record?;
        let taken = match record.key {
            Some(key) if header.is_transactional() => loader.pending(header.producer_id, key, record.value),
            Some(key) => loader.record(key, record.value),
            None => Ok(()),
        };
        taken.map_err(|cause| LoadError::Record(record.offset, cause))?;
    }
    Ok(())
}
