//! Fetches from a set of partitions, and keeps the position in each.

use std::collections::BTreeSet;

use anyhow::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};

use super::printer::Printer;
use crate::cli::tools::offsets::{self, Isolation};
use crate::cli::tools::output;
use crate::cli::tools::wire::{Offsets, Partition, by_leader, by_topic};
use crate::client::{self, Cluster, check};
use crate::record::{BatchHeader, batches};

/// Later versions name topics by id.
const FETCH_BY_NAME: i16 = 12;
/// Short, because heartbeats and signals are only seen to between fetches.
const IDLE_WAIT_MS: i32 = 250;
const PARTITION_BYTES: i32 = 1 << 20;
const RESPONSE_BYTES: i32 = 16 << 20;

pub struct Reader {
    /// The next offset to print.
    positions: Offsets,
    /// Where to stop, if anywhere.
    ends: Option<Offsets>,
    isolation: Isolation,
    /// Whether the last poll brought nothing.
    idle: bool,
    polls: usize,
    scratch: Vec<u8>,
}

impl Reader {
    pub fn new(positions: Offsets, ends: Option<Offsets>, isolation: Isolation) -> Self {
        Self { positions, ends, isolation, idle: false, polls: 0, scratch: Vec::new() }
    }

    pub fn positions(&self) -> &Offsets {
        &self.positions
    }

    pub fn is_at_end(&self) -> bool {
        self.ends.is_some() && self.unfinished().next().is_none()
    }

    /// All that a partition holds was written after we began, if it was added since.
    pub fn add_new(&mut self, partitions: Vec<Partition>) {
        for partition in partitions {
            self.positions.entry(partition).or_insert(0);
        }
    }

    /// Fetches once from each leader. When it succeeds, all before the positions has been written out.
    pub fn poll(&mut self, cluster: &mut Cluster, printer: &mut Printer) -> anyhow::Result<()> {
        let answers = cluster.retry(|cluster| self.fetch(cluster))?;
        if answers.is_empty() && self.ends.is_none() {
            // A group with more members than partitions has left us none to wait on.
            std::thread::sleep(std::time::Duration::from_millis(IDLE_WAIT_MS as u64));
        }
        self.polls += 1;
        self.idle = answers.iter().all(|(_, data)| data.records.as_ref().is_none_or(|records| records.is_empty()));
        for (partition, data) in answers {
            if data.error_code == ResponseError::OffsetOutOfRange.code() {
                self.restart(cluster, partition)?;
            } else {
                self.print(&partition, data, printer)?;
            }
        }
        Ok(printer.flush()?)
    }

    fn end(&self, partition: &Partition) -> i64 {
        self.ends.as_ref().and_then(|ends| ends.get(partition).copied()).unwrap_or(i64::MAX)
    }

    /// A position beyond the end may be wrong, which only a fetch finds out.
    fn unfinished(&self) -> impl Iterator<Item = &Partition> {
        self.positions.iter().filter(|(partition, at)| **at != self.end(partition)).map(|(partition, _)| partition)
    }

    fn fetch(&self, cluster: &mut Cluster) -> client::Result<Vec<(Partition, PartitionData)>> {
        let entry = |partition: &Partition| {
            FetchPartition::default()
                .with_partition(partition.index)
                .with_fetch_offset(self.positions[partition])
                .with_partition_max_bytes(PARTITION_BYTES)
        };
        let leaders = by_leader(cluster, self.unfinished())?;
        // Leaders are asked in turn, so a quiet one must not hold up a busy one.
        let wait_ms = if self.idle { IDLE_WAIT_MS / leaders.len().max(1) as i32 } else { 0 };
        let mut answers = Vec::new();
        for (leader, mut led) in leaders {
            // A full response leaves out the last partitions, so they take turns.
            let turn = self.polls % led.len();
            led.rotate_left(turn);
            let topics = by_topic(led, entry)
                .map(|(name, entries)| FetchTopic::default().with_topic(name).with_partitions(entries));
            let request = FetchRequest::default()
                .with_max_wait_ms(wait_ms)
                .with_min_bytes(1)
                .with_max_bytes(RESPONSE_BYTES)
                .with_isolation_level(self.isolation as i8)
                .with_topics(topics.collect());
            let response = cluster.node(leader)?.call_up_to(&request, FETCH_BY_NAME)?;
            check(response.error_code, || format!("cannot read from broker {leader}"))?;
            for topic in response.responses {
                for data in topic.partitions {
                    let partition = Partition::new(&topic.topic, data.partition_index);
                    if data.error_code != ResponseError::OffsetOutOfRange.code() {
                        check(data.error_code, || format!("cannot read {partition}"))?;
                    }
                    answers.push((partition, data));
                }
            }
        }
        answers.retain(|(partition, _)| self.positions.contains_key(partition));
        Ok(answers)
    }

    /// Retention has passed us, or the topic was made anew. Going to its start skips nothing that is still there.
    fn restart(&mut self, cluster: &mut Cluster, partition: Partition) -> anyhow::Result<()> {
        let starts = offsets::starts(cluster, std::slice::from_ref(&partition))?;
        let start = *starts.get(&partition).with_context(|| format!("cannot find the start of {partition}"))?;
        let lost = self.positions[&partition];
        output::note(format_args!("warning: {partition} has no offset {lost}; going on from its start, {start}"));
        self.positions.insert(partition.clone(), start.min(self.end(&partition)));
        Ok(())
    }

    fn print(&mut self, partition: &Partition, data: PartitionData, printer: &mut Printer) -> anyhow::Result<()> {
        let (mut position, end) = (self.positions[partition], self.end(partition));
        if let Some(ends) = self.ends.as_mut().filter(|_| position > end) {
            // The broker has accepted the position, so the end is only held back, as by an open transaction.
            ends.insert(partition.clone(), position);
            return Ok(());
        }
        let mut aborted = Aborted::new(data.aborted_transactions.unwrap_or_default());
        'batches: for batch in batches(data.records.as_deref().unwrap_or_default()) {
            let damaged = move || format!("cannot read {partition} at offset {position}");
            let batch = batch.and_then(|batch| batch.verify_crc().map(|()| batch)).with_context(damaged)?;
            if !aborted.hides(batch.header()) {
                for record in batch.records(&mut self.scratch).with_context(damaged)? {
                    let record = record.with_context(damaged)?;
                    if printer.is_full() {
                        break 'batches;
                    }
                    if (position..end).contains(&record.offset) {
                        printer.print(partition, &record)?;
                        position = record.offset + 1;
                    }
                }
            }
            // Compaction may have removed the batch's last records, or all of them.
            position = position.max(batch.header().next_offset()).min(end);
        }
        self.positions.insert(partition.clone(), position);
        Ok(())
    }
}

/// Follows the aborted transactions through one partition's part of a response.
struct Aborted {
    /// The latest first.
    upcoming: Vec<AbortedTransaction>,
    producers: BTreeSet<i64>,
}

impl Aborted {
    fn new(mut upcoming: Vec<AbortedTransaction>) -> Self {
        upcoming.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Self { upcoming, producers: BTreeSet::new() }
    }

    /// Whether the batch is a transaction's marker, or was aborted. Batches must come in order.
    fn hides(&mut self, batch: &BatchHeader) -> bool {
        while let Some(begun) = self.upcoming.pop_if(|transaction| transaction.first_offset <= batch.last_offset()) {
            self.producers.insert(begun.producer_id.0);
        }
        if batch.is_control() {
            self.producers.remove(&batch.producer_id);
        }
        batch.is_control() || (batch.is_transactional() && self.producers.contains(&batch.producer_id))
    }
}
