//! Finding offsets by time and by leader epoch.

use bytes::Bytes;

use super::{Isolation, Partition, PartitionError};
use crate::record::{Batch, BatchError, NO_TIMESTAMP};
use crate::runtime::Helper;
use crate::storage::{ReadLimits, StorageError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    MaxTimestamp,
    /// The first record whose timestamp is at least this.
    Since(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundOffset {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

impl Partition {
    /// `decoder` looks inside batches, which may mean decompressing a great deal.
    pub async fn find_offset(
        &self,
        query: OffsetQuery,
        isolation: Isolation,
        decoder: &Helper,
    ) -> Result<Option<FoundOffset>, PartitionError> {
        let untimed = |offset, leader_epoch| Ok(Some(FoundOffset { offset, timestamp: NO_TIMESTAMP, leader_epoch }));
        let (start, end) = (self.log().start(), self.visible_end(isolation));
        let knows_end = self.replica().knows_high_watermark();
        let found = match query {
            OffsetQuery::Earliest => untimed(start, self.log().epoch_at(start).unwrap_or(self.leader_epoch())),
            OffsetQuery::Latest => untimed(end, self.leader_epoch()),
            OffsetQuery::Since(timestamp) => self.first_since(timestamp, end, decoder).await,
            OffsetQuery::MaxTimestamp => self.with_max_timestamp(end, decoder).await,
        }?;
        let is_final = match query {
            OffsetQuery::Earliest => true,
            OffsetQuery::Since(_) => found.is_some(),
            OffsetQuery::Latest | OffsetQuery::MaxTimestamp => false,
        };
        if is_final || knows_end { Ok(found) } else { Err(PartitionError::OffsetNotAvailable) }
    }

    async fn with_max_timestamp(&self, end: i64, decoder: &Helper) -> Result<Option<FoundOffset>, PartitionError> {
        let Some(max) = self.log().max_timestamp().filter(|&max| max >= 0) else { return Ok(None) };
        if let Some(found) = self.first_since(max, end, decoder).await? {
            return Ok(Some(found));
        }
        // That record is deleted or not yet visible, so bisect for the largest timestamp that is.
        let (mut best, mut low, mut high) = (None, 0, max);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.first_since(middle, end, decoder).await? {
                Some(found) => (best, low) = (Some(found), found.timestamp.saturating_add(1)),
                None => high = middle,
            }
        }
        Ok(best)
    }

    async fn first_since(
        &self,
        timestamp: i64,
        end: i64,
        decoder: &Helper,
    ) -> Result<Option<FoundOffset>, PartitionError> {
        let limits = ReadLimits { below: end, max_bytes: 0, at_least_one: true, splice: false };
        let mut from = self.log().start();
        loop {
            let candidate = self.log().first_batch_since(timestamp, from).await;
            let Some(base) = candidate.inspect_err(|error| self.note_read_failure(error))? else { return Ok(None) };
            from = from.max(base).max(self.log().start());
            let batch = match self.read(from, limits).await? {
                records if records.is_empty() => return Ok(None),
                records => records.into_bytes(),
            };
            match decoder.run(move || search_batch(&batch, timestamp, from)).await {
                Ok(Search::Found(found)) => return Ok(Some(found)),
                Ok(Search::GoOnFrom(next)) => from = next,
                Err(error) => return Err(StorageError::Io(format!("the batch at offset {base}: {error}")).into()),
            }
        }
    }

    /// The newest epoch not above `epoch` and the offset at which it ends, unless `epoch` is unknown.
    pub fn end_of_epoch(&self, epoch: i32) -> Option<(i32, i64)> {
        match self.leader_epoch() {
            current if epoch == current => Some((epoch, self.log().end())),
            current => (0..current).contains(&epoch).then(|| self.log().end_of_epoch(epoch)),
        }
    }
}

enum Search {
    Found(FoundOffset),
    GoOnFrom(i64),
}

fn search_batch(bytes: &Bytes, timestamp: i64, from: i64) -> Result<Search, BatchError> {
    let (batch, mut scratch) = (Batch::parse(bytes)?, Vec::new());
    for record in batch.records(&mut scratch)? {
        let record = record?;
        if record.offset >= from && record.timestamp >= timestamp {
            let leader_epoch = batch.header().leader_epoch;
            return Ok(Search::Found(FoundOffset { offset: record.offset, timestamp: record.timestamp, leader_epoch }));
        }
    }
    Ok(Search::GoOnFrom(batch.header().next_offset()))
}
