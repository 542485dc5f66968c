//! One shard's part of a Fetch request.

use std::rc::Rc;
use std::sync::Arc;

use super::{Alarm, Isolation, Partition, PartitionError, Partitions};
use crate::metrics::count_partition_reads;
use crate::runtime::{in_background, yield_now};
use crate::storage::{AbortedTransaction, LogId, ReadLimits, Records};

/// A region's last offset is not always known. Rather than list more aborted transactions than this for one, the
/// records are read.
const MAX_ABORTED_FOR_REGION: usize = 4096;
const LONG_READ_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug)]
pub struct PartitionFetch {
    pub id: LogId,
    /// Its place in the alarm.
    pub slot: usize,
    pub offset: i64,
    pub max_bytes: usize,
    /// Negative if the client does not say.
    pub leader_epoch: i32,
    pub last_fetched_epoch: i32,
    pub source: Source,
    pub isolation: Isolation,
}

/// Which replica a consumer is to read from (KIP-392).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Leader,
    /// This one, if it is in sync.
    Here,
    /// That follower, if it has the offset.
    Nearer(i32),
}

#[derive(Clone, Debug)]
pub struct FetchLimits {
    pub max_bytes: usize,
    pub min_bytes: usize,
    /// Told of new records, if this shard has less than `min_bytes` now.
    pub alarm: Option<Arc<Alarm>>,
    /// Whether it is told in any case, for the sake of the session's next fetch.
    pub in_session: bool,
    /// Whether records may go from file to socket as they are, which TLS rules out.
    pub splice: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Fetched {
    pub high_watermark: i64,
    pub last_stable: i64,
    pub log_start: i64,
    pub records: Records,
    /// For a reader of committed records, at least those that have a batch among `records`.
    pub aborted: Vec<AbortedTransaction>,
    /// The last epoch that the reader's log shares with ours, and its end, if the reader has gone beyond that.
    pub diverging: Option<(i32, i64)>,
    pub read_replica: Option<i32>,
}

impl Fetched {
    /// Whether the reader is to act on this in place of reading.
    pub fn redirects(&self) -> bool {
        self.diverging.is_some() || self.read_replica.is_some()
    }

    /// The reader may see the records below this.
    pub fn visible_end(&self, isolation: Isolation) -> i64 {
        if isolation == Isolation::Committed { self.last_stable } else { self.high_watermark }
    }
}

/// What a request may still read.
struct Allowance {
    bytes: usize,
    nothing_yet: bool,
    splice: bool,
}

impl Allowance {
    fn limits(&self, fetch: &PartitionFetch, fetched: &Fetched) -> ReadLimits {
        ReadLimits {
            below: fetched.visible_end(fetch.isolation),
            max_bytes: fetch.max_bytes.min(self.bytes),
            at_least_one: self.nothing_yet,
            splice: self.splice,
        }
    }

    fn spend(&mut self, records: &Records) {
        self.bytes = self.bytes.saturating_sub(records.len());
        self.nothing_yet &= records.is_empty();
    }
}

impl Partitions {
    /// Reads the partitions in order, so that those which come first get the bytes.
    pub async fn fetch(
        self: Rc<Self>,
        fetches: Vec<PartitionFetch>,
        limits: FetchLimits,
    ) -> Vec<Result<Fetched, PartitionError>> {
        count_partition_reads(fetches.len());
        let mut allowance = Allowance { bytes: limits.max_bytes, nothing_yet: true, splice: limits.splice };
        let mut results = Vec::with_capacity(fetches.len());
        for fetch in &fetches {
            match self
                .get(fetch.id)
                .and_then(|partition| partition.fetch_from_memory(fetch, &mut allowance))
                .transpose()
            {
                Some(result) => results.push(result),
                None => break,
            }
        }
        let all_read = results.len() == fetches.len();
        let enough = results.iter().flatten().map(|fetched| fetched.records.len()).sum::<usize>() >= limits.min_bytes;
        // Nothing has been awaited since the high watermarks were read, so no record can slip past the alarm.
        let alarm = limits.alarm.filter(|_| limits.in_session || !enough);
        if let Some(alarm) = &alarm {
            for fetch in &fetches {
                if let Ok(partition) = self.get(fetch.id) {
                    partition.watch(alarm, fetch.slot, fetch.isolation);
                }
            }
        }
        if all_read {
            return results;
        }
        in_background(async move {
            for fetch in &fetches[results.len()..] {
                let read = async {
                    let partition = self.get(fetch.id)?;
                    // It may have been assigned during an earlier read.
                    if let Some(alarm) = &alarm {
                        partition.watch(alarm, fetch.slot, fetch.isolation);
                    }
                    partition.fetch(fetch, &mut allowance).await
                };
                let result = read.await;
                // What was read ahead comes without a wait, and its checksums take time.
                if result.as_ref().is_ok_and(|fetched| fetched.records.len() >= LONG_READ_BYTES) {
                    yield_now().await;
                }
                results.push(result);
            }
            results
        })
        .await
    }
}

impl Partition {
    fn begin_fetch(&self, fetch: &PartitionFetch) -> Result<Fetched, PartitionError> {
        self.check_epoch(fetch.leader_epoch)?;
        let is_in_log = (self.log().start()..=self.log().end()).contains(&fetch.offset);
        // Only the leader can tell that an offset is out of range, so the reader is sent back there.
        let serves = fetch.source == Source::Here && is_in_log && self.replica().is_readable_follower();
        if !serves {
            self.check_leader(fetch.leader_epoch)?;
        }
        let read_replica = match fetch.source {
            Source::Nearer(broker) if is_in_log && self.replica().follower_serves(broker, fetch.offset) => Some(broker),
            _ => None,
        };
        let mut diverging = None;
        if fetch.last_fetched_epoch >= 0 {
            let (epoch, end) = self.end_of_epoch(fetch.last_fetched_epoch).ok_or(PartitionError::OutOfRange)?;
            if fetch.offset < self.log().start() {
                return Err(PartitionError::OutOfRange);
            }
            diverging = (epoch < fetch.last_fetched_epoch || end < fetch.offset).then_some((epoch, end));
        }
        Ok(Fetched {
            high_watermark: self.high_watermark(),
            log_start: self.log().start(),
            last_stable: self.last_stable_offset(),
            records: Records::default(),
            aborted: Vec::new(),
            diverging,
            read_replica,
        })
    }

    /// `None` if it needs the disk.
    fn fetch_from_memory(
        &self,
        fetch: &PartitionFetch,
        allowance: &mut Allowance,
    ) -> Result<Option<Fetched>, PartitionError> {
        let mut fetched = self.begin_fetch(fetch)?;
        if !fetched.redirects() {
            let limits = allowance.limits(fetch, &fetched);
            let Some(records) = self.log().read_from_memory(fetch.offset, limits) else { return Ok(None) };
            fetched.records = records?;
            fetched.aborted = self.aborted_among(fetch, &fetched.records, usize::MAX);
            allowance.spend(&fetched.records);
        }
        Ok(Some(fetched))
    }

    async fn fetch(&self, fetch: &PartitionFetch, allowance: &mut Allowance) -> Result<Fetched, PartitionError> {
        let mut fetched = self.begin_fetch(fetch)?;
        if !fetched.redirects() {
            let limits = allowance.limits(fetch, &fetched);
            fetched.records = self.read(fetch.offset, limits).await?;
            let most = if fetched.records.region.is_some() { MAX_ABORTED_FOR_REGION } else { usize::MAX };
            fetched.aborted = self.aborted_among(fetch, &fetched.records, most);
            if fetched.aborted.len() == most {
                fetched.records = self.read(fetch.offset, ReadLimits { splice: false, ..limits }).await?;
                fetched.aborted = self.aborted_among(fetch, &fetched.records, usize::MAX);
            }
            // If the log lost either end during the read, it may not know any more how these transactions ended.
            if self.visible_end(fetch.isolation) < limits.below || self.log().start() > fetch.offset {
                return self.begin_fetch(fetch);
            }
            allowance.spend(&fetched.records);
        }
        Ok(fetched)
    }

    fn aborted_among(&self, fetch: &PartitionFetch, records: &Records, most: usize) -> Vec<AbortedTransaction> {
        if fetch.isolation == Isolation::Uncommitted || records.is_empty() {
            return Vec::new();
        }
        let offsets = fetch.offset..records.next;
        self.log().aborted_in(offsets.clone()).overlapping(offsets).take(most).collect()
    }
}
