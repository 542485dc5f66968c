//! Fetches some partitions from their leader in a fetch session, and checks and times each record.

use anyhow::{Context, Result};
use bytes::Bytes;
use corelane::client::{Connection, check, codec};
use corelane::record::batches;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, TopicName};

use super::checker::Checker;
use super::payload::Payload;
use crate::engine::{Actor, CLIENT_ID, Link, Meter, Nanos};
use crate::topic::Mismatch;

/// The last version that names topics.
const MAX_VERSION: i16 = 12;
const FIRST_VERSION_WITH_SESSIONS: i16 = 7;
// The Java consumer's defaults.
const MAX_WAIT_MS: i32 = 500;
const MAX_BYTES: i32 = 50 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;

pub struct Consumer<'a> {
    /// In order of partition.
    pub checkers: Vec<Checker>,
    /// Of the batches that were read without a payload.
    pub skimmed_bytes: u64,
    link: Link,
    version: i16,
    topic: TopicName,
    /// `None` for records that others wrote, of which only the CRC can be checked.
    payload: Option<&'a Payload>,
    /// The session's id and the next request's epoch. Without a session, each request lists every partition.
    session: Option<(i32, i32)>,
    /// Indexes of the checkers whose offsets the session has not yet been told.
    advanced: Vec<usize>,
    correlation_id: i32,
    waiting: bool,
    scratch: Vec<u8>,
}

impl<'a> Consumer<'a> {
    pub fn new(
        connection: Connection,
        topic: TopicName,
        payload: Option<&'a Payload>,
        checkers: Vec<Checker>,
    ) -> Result<Self> {
        Ok(Self {
            checkers,
            skimmed_bytes: 0,
            version: connection.version_up_to::<FetchRequest>(MAX_VERSION)?,
            link: Link::new(connection)?,
            topic,
            payload,
            session: None,
            advanced: Vec::new(),
            correlation_id: 0,
            waiting: false,
            scratch: Vec::new(),
        })
    }

    fn request(&mut self) -> Result<()> {
        let position = |checker: &Checker| {
            FetchPartition::default()
                .with_partition(checker.partition() as i32)
                .with_fetch_offset(checker.next_offset())
                .with_partition_max_bytes(PARTITION_MAX_BYTES)
        };
        let partitions: Vec<_> = match self.session {
            Some(_) => self.advanced.iter().map(|&index| position(&self.checkers[index])).collect(),
            None => self.checkers.iter().map(position).collect(),
        };
        self.advanced.clear();
        let mut request =
            FetchRequest::default().with_max_wait_ms(MAX_WAIT_MS).with_min_bytes(1).with_max_bytes(MAX_BYTES);
        if self.version >= FIRST_VERSION_WITH_SESSIONS {
            (request.session_id, request.session_epoch) = self.session.unwrap_or((0, 0));
        }
        if !partitions.is_empty() {
            request.topics.push(FetchTopic::default().with_topic(self.topic.clone()).with_partitions(partitions));
        }
        self.correlation_id = self.correlation_id.checked_add(1).unwrap_or(0);
        codec::encode_request(&mut self.link.outbox, &request, self.version, self.correlation_id, &CLIENT_ID)
    }

    fn receive(&mut self, frame: Bytes, meter: &mut Meter) -> Result<()> {
        let arrived = meter.now();
        let response = codec::decode_response::<FetchRequest>(frame, self.version, self.correlation_id)
            .context("cannot decode a Fetch response")?;
        if response.error_code == ResponseError::FetchSessionIdNotFound.code() && self.session.take().is_some() {
            return Ok(());
        }
        check(response.error_code, || "cannot fetch".to_owned())?;
        let epoch = self.session.map_or(0, |(_, epoch)| epoch).checked_add(1).unwrap_or(1);
        self.session = (response.session_id != 0).then_some((response.session_id, epoch));

        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let partition = data.partition_index;
            check(data.error_code, || format!("cannot fetch partition {partition}"))?;
            let index = self.checkers.binary_search_by_key(&(partition as u32), Checker::partition).ok();
            let index =
                index.with_context(|| format!("the broker sent partition {partition}, which was not asked for"))?;
            let checker = &mut self.checkers[index];
            let before = checker.next_offset();
            let records = data.records.as_deref().unwrap_or_default();
            if let Some(payload) = self.payload {
                let mut timed = |due: Nanos| meter.end_to_end.record(arrived.saturating_sub(due), 1);
                read(records, checker, payload, &mut self.scratch, &mut timed)?;
                meter.counts.consumed += (checker.next_offset() - before) as u64;
            } else {
                self.skimmed_bytes += skim(records, checker)?;
                meter.counts.acknowledged += (checker.next_offset() - before) as u64;
            }
            if checker.next_offset() != before {
                self.advanced.push(index);
            }
        }
        Ok(())
    }
}

/// Passes every record of the fetched batches through the checker.
fn read(
    bytes: &[u8],
    checker: &mut Checker,
    payload: &Payload,
    scratch: &mut Vec<u8>,
    on_record: &mut impl FnMut(Nanos),
) -> Result<(), Mismatch> {
    let partition = checker.partition();
    for batch in batches(bytes) {
        let offset = checker.next_offset();
        let damaged = |error| Mismatch(format!("partition {partition}, offset {offset}: {error}"));
        let batch = batch.map_err(damaged)?;
        batch.verify_crc().map_err(damaged)?;
        for record in batch.records(scratch).map_err(damaged)? {
            let record = record.map_err(damaged)?;
            on_record(checker.accept(payload, record.offset, record.key, record.value)?);
        }
    }
    Ok(())
}

/// Verifies the fetched batches' CRCs, and returns their size.
fn skim(bytes: &[u8], checker: &mut Checker) -> Result<u64, Mismatch> {
    let mut size = 0;
    for batch in batches(bytes) {
        let (partition, offset) = (checker.partition(), checker.next_offset());
        let damaged = |error| Mismatch(format!("partition {partition}, offset {offset}: {error}"));
        let batch = batch.map_err(damaged)?;
        batch.verify_crc().map_err(damaged)?;
        checker.skip_to(batch.header().base_offset + i64::from(batch.header().last_offset_delta) + 1);
        size += batch.bytes().len() as u64;
    }
    Ok(size)
}

impl Actor for Consumer<'_> {
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    fn step(&mut self, meter: &mut Meter) -> Result<Option<Nanos>> {
        while let Some(frame) = self.link.next_response()? {
            self.receive(frame, meter)?;
            self.waiting = false;
        }
        if !std::mem::replace(&mut self.waiting, true) {
            self.request()?;
        }
        self.link.flush()?;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use corelane::record::{BatchBuilder, Codec};

    use super::super::payload::Stamp;
    use super::*;

    fn dues_in(codec: Codec, tamper: impl FnOnce(&mut Vec<u8>)) -> Result<Vec<Nanos>, Mismatch> {
        let payload = Payload::new(1, 64, 1, 0);
        let mut builder = BatchBuilder::new(codec);
        for sequence in 0..3 {
            let contents = payload.contents(0, Stamp { producer: 0, sequence, due: 10 + Nanos::from(sequence) });
            builder.push(0, None, Some(&[&contents.stamp, contents.filler].concat()), &[]);
        }
        let mut bytes = builder.finish_vec();
        tamper(&mut bytes);
        let mut dues = Vec::new();
        read(&bytes, &mut Checker::new(0, 0, 1), &payload, &mut Vec::new(), &mut |due| dues.push(due))?;
        Ok(dues)
    }

    #[test]
    fn batches_that_the_broker_compressed_or_cut_short_are_read() {
        assert_eq!(dues_in(Codec::Zstd, |_| ()), Ok(vec![10, 11, 12]));
        assert_eq!(dues_in(Codec::None, |bytes| bytes.extend_from_within(..70)), Ok(vec![10, 11, 12]));
    }

    #[test]
    fn a_damaged_header_and_a_repeated_batch_are_caught() {
        assert!(dues_in(Codec::None, |bytes| bytes[30] ^= 1).unwrap_err().0.contains("CRC"));
        assert!(dues_in(Codec::None, |bytes| bytes.extend_from_within(..)).is_err());
    }
}
