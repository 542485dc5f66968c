//! Produce requests, written straight into a connection's buffer, and their responses, read without allocating.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes};
use corelane::client::{check, codec};
use corelane::record::{BatchHeader, HEADER_LEN};
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::{ProduceRequest, TopicName};

use super::payload::{Payload, Stamp};
use crate::engine::{CLIENT_ID, Nanos, Requests};

/// The last version in which requests and responses have fields of fixed size only. Kafka serves it from 2.1 on.
pub const VERSION: i16 = 7;
const CORRELATION_ID_AT: usize = 8;
/// After a partition's number and error code: its base offset, append time and log start offset.
const UNUSED_ANSWER_BYTES: usize = 24;

/// A request for one topic, as far as its count of partitions.
pub fn template(topic: &TopicName, acks: i16, timeout_ms: i32) -> Result<Vec<u8>> {
    let topics = vec![TopicProduceData::default().with_name(topic.clone())];
    let request = ProduceRequest::default().with_acks(acks).with_timeout_ms(timeout_ms).with_topic_data(topics);
    let mut template = Vec::new();
    codec::encode_request(&mut template, &request, VERSION, 0, &CLIENT_ID)?;
    template.truncate(template.len() - size_of::<i32>());
    Ok(template)
}

#[derive(Clone, Copy)]
pub struct Identity {
    pub number: u32,
    /// The id and epoch that the broker gave an idempotent producer.
    pub idempotent: Option<(i64, i16)>,
}

/// One producer's writes to the partitions that one broker leads. It takes them in turn, a few to each request.
pub struct Producer<'a> {
    pub identity: Identity,
    pub payload: &'a Payload,
    pub template: &'a [u8],
    /// Each partition, with the number of records sent to it.
    pub partitions: Vec<(u32, u64)>,
    /// At most as many as there are partitions.
    pub partitions_per_request: u64,
    pub next_partition: usize,
}

/// The batches of one request, each with its partition.
pub type Batches = Vec<(u32, Bytes)>;

impl Producer<'_> {
    /// Makes its latest requests again, with the same sequence numbers. Each is given as its records' due times.
    pub fn repeat(&mut self, requests: &[Vec<Nanos>]) -> Result<Vec<Batches>> {
        for dues in requests.iter().rev() {
            for records in self.batches(dues.len() as u64).rev() {
                self.next_partition = self.next_partition.checked_sub(1).unwrap_or(self.partitions.len() - 1);
                self.partitions[self.next_partition].1 -= records.end - records.start;
            }
        }
        let timestamp = now_ms()?;
        let again = |dues: &Vec<Nanos>| {
            let batches = self.batches(dues.len() as u64).map(|records| {
                let mut out = Vec::new();
                let due = |nth| dues[(records.start + nth) as usize];
                self.write_batch(&mut out, timestamp, records.end - records.start, due);
                let mut batch = Bytes::from(out);
                let (partition, _size) = (batch.get_u32(), batch.get_u32());
                (partition, batch)
            });
            batches.collect()
        };
        Ok(requests.iter().map(again).collect())
    }

    /// Which of a request's records go into each of its batches.
    fn batches(&self, records: u64) -> impl DoubleEndedIterator<Item = Range<u64>> + use<> {
        let count = self.partitions_per_request.min(records);
        (0..count).map(move |batch| records * batch / count..records * (batch + 1) / count)
    }

    fn write_batch(&mut self, out: &mut Vec<u8>, timestamp: i64, records: u64, due: impl Fn(u64) -> Nanos) {
        let (partition, sent) = self.partitions[self.next_partition];
        self.partitions[self.next_partition].1 += records;
        self.next_partition = (self.next_partition + 1) % self.partitions.len();

        out.put_u32(partition);
        let size_at = out.len();
        out.put_bytes(0, size_of::<u32>() + HEADER_LEN);
        let body_at = out.len();
        for nth in 0..records {
            let stamp = Stamp { producer: self.identity.number, sequence: (sent + nth) as u32, due: due(nth) };
            self.write_record(out, partition, nth as usize, stamp);
        }
        let (producer_id, producer_epoch) = self.identity.idempotent.unwrap_or((-1, -1));
        let mut header = BatchHeader {
            base_offset: 0,
            length: 0,
            leader_epoch: -1,
            crc: 0,
            attributes: 0,
            last_offset_delta: records as i32 - 1,
            base_timestamp: timestamp,
            max_timestamp: timestamp,
            producer_id,
            producer_epoch,
            base_sequence: self.identity.idempotent.map_or(-1, |_| sent as i32 & i32::MAX),
            record_count: records as i32,
        };
        header.seal(&out[body_at..]);
        let mut prefix = &mut out[size_at..body_at];
        prefix.put_u32(header.size() as u32);
        prefix.put_slice(&header.encode());
    }

    fn write_record(&self, out: &mut Vec<u8>, partition: u32, offset_delta: usize, stamp: Stamp) {
        let contents = self.payload.contents(partition, stamp);
        let value_bytes = contents.stamp.len() + contents.filler.len();
        put_varint(out, record_length(offset_delta, contents.key.map(|key| key.len()), value_bytes));
        // No attributes, and the batch's timestamp.
        out.extend_from_slice(&[0, 0]);
        put_varint(out, offset_delta);
        match &contents.key {
            Some(key) => {
                put_varint(out, key.len());
                out.extend_from_slice(key);
            }
            None => out.push(NULL_LENGTH),
        }
        put_varint(out, value_bytes);
        out.extend_from_slice(&contents.stamp);
        out.extend_from_slice(contents.filler);
        // No headers.
        out.push(0);
    }
}

impl Requests for Producer<'_> {
    fn write(&mut self, out: &mut Vec<u8>, correlation_id: i32, units: u64, due: impl Fn(u64) -> Nanos) -> Result<()> {
        let timestamp = now_ms()?;
        let start = out.len();
        out.extend_from_slice(self.template);
        out.put_u32(self.partitions_per_request.min(units) as u32);
        for Range { start: first, end } in self.batches(units) {
            self.write_batch(out, timestamp, end - first, |nth| due(first + nth));
        }
        let length = out.len() - start - codec::LENGTH_BYTES;
        (&mut out[start..]).put_u32(length as u32);
        (&mut out[start + CORRELATION_ID_AT..]).put_i32(correlation_id);
        Ok(())
    }

    fn check(&mut self, response: Bytes, correlation_id: i32, units: u64) -> Result<()> {
        let mut rest = &response[..];
        ensure!(rest.try_get_i32()? == correlation_id, "the broker answered Produce requests out of order");
        let (topics, name_bytes) = (rest.try_get_u32()?, rest.try_get_u16()?);
        rest = rest.get(name_bytes.into()..).context("a Produce response is cut short")?;
        let batches = self.partitions_per_request.min(units);
        let complete = topics == 1 && u64::from(rest.try_get_u32()?) == batches;
        ensure!(complete, "a Produce response does not cover the partitions of its request");
        for _ in 0..batches {
            let (partition, error_code) = (rest.try_get_i32()?, rest.try_get_i16()?);
            check(error_code, || format!("cannot produce to partition {partition}"))?;
            rest = rest.get(UNUSED_ANSWER_BYTES..).context("a Produce response is cut short")?;
        }
        Ok(())
    }
}

fn now_ms() -> Result<i64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64)
}

/// The varint for -1.
const NULL_LENGTH: u8 = 1;

/// The bytes that a record takes in a batch, at most.
pub fn record_bytes(key_bytes: Option<usize>, value_bytes: usize) -> usize {
    let length = record_length(i32::MAX as usize, key_bytes, value_bytes);
    varint_bytes(length) + length
}

fn record_length(offset_delta: usize, key_bytes: Option<usize>, value_bytes: usize) -> usize {
    let with_length = |bytes| varint_bytes(bytes) + bytes;
    // Attributes, timestamp delta and header count take a byte each.
    3 + varint_bytes(offset_delta) + key_bytes.map_or(1, with_length) + with_length(value_bytes)
}

fn varint_bytes(value: usize) -> usize {
    ((value << 1) | 1).ilog2() as usize / 7 + 1
}

fn put_varint(out: &mut Vec<u8>, value: usize) {
    let mut rest = value << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ProduceResponse;
    use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
    use kafka_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    fn producer<'a>(payload: &'a Payload, template: &'a [u8]) -> Producer<'a> {
        let identity = Identity { number: 3, idempotent: Some((77, 2)) };
        let partitions = vec![(0, 0), (1, 0), (2, 0)];
        Producer { identity, payload, template, partitions, partitions_per_request: 2, next_partition: 0 }
    }

    #[test]
    fn an_independent_decoder_reads_back_what_was_written() {
        for (value_bytes, keys) in [(20, 0), (57, 0), (100, 9), (9000, 3)] {
            let payload = Payload::new(5, value_bytes, 3, keys);
            let template = template(&TopicName("t".into()), -1, 1000).unwrap();
            let mut producer = producer(&payload, &template);
            let mut out = Vec::new();
            producer.write(&mut out, 10, 1, |nth| nth).unwrap();
            producer.write(&mut out, 11, 141, |nth| 1 + nth).unwrap();
            producer.write(&mut out, 12, 2, |nth| 142 + nth).unwrap();

            let mut out = Bytes::from(out);
            let (mut counts, mut dues) = ([0; 3], Vec::new());
            for correlation_id in 10..13 {
                let length = out.get_u32() as usize;
                let mut frame = out.split_to(length);
                assert_eq!(decode_request_header_from_buffer(&mut frame).unwrap().correlation_id, correlation_id);
                for data in ProduceRequest::decode(&mut frame, VERSION).unwrap().topic_data.remove(0).partition_data {
                    for record in RecordBatchDecoder::decode(&mut data.records.unwrap()).unwrap().records {
                        let stamp = payload.read(data.index as u32, record.key.as_deref(), record.value.as_deref());
                        let (stamp, count) = (stamp.unwrap(), &mut counts[data.index as usize]);
                        assert_eq!((stamp.producer, stamp.sequence), (3, *count));
                        assert_eq!((record.producer_id, record.sequence), (77, *count as i32));
                        *count += 1;
                        dues.push(stamp.due);
                    }
                }
            }
            assert_eq!(counts, [2, 71, 71]);
            assert_eq!(producer.partitions, [(0, 2), (1, 71), (2, 71)]);
            assert_eq!(dues, (0..144).collect::<Vec<_>>());
        }
    }

    #[test]
    fn repeated_requests_have_the_same_batches_and_count_once() {
        let payload = Payload::new(5, 20, 3, 0);
        let mut producer = producer(&payload, &[]);
        for (units, first_due) in [(3, 0), (1, 10), (5, 20)] {
            producer.write(&mut vec![0; 16], 0, units, |nth| first_due + nth).unwrap();
        }
        let before = (producer.partitions.clone(), producer.next_partition);
        let contents = |(partition, mut batch): (u32, Bytes)| {
            let records = RecordBatchDecoder::decode(&mut batch).unwrap().records;
            let due = |value: &Option<Bytes>| payload.read(partition, None, value.as_deref()).unwrap().due;
            (partition, records[0].sequence, records.iter().map(|record| due(&record.value)).collect::<Vec<_>>())
        };
        let repeated = producer.repeat(&[vec![10], (20..25).collect()]).unwrap();
        let repeated: Vec<_> = repeated.into_iter().flatten().map(contents).collect();
        assert_eq!(repeated, [(2, 0, vec![10]), (0, 1, vec![20, 21]), (1, 2, vec![22, 23, 24])]);
        assert_eq!((producer.partitions, producer.next_partition), before);
    }

    #[test]
    fn only_a_whole_response_without_errors_acknowledges() {
        let response = |error_codes: &[i16]| {
            let answer = |&code| PartitionProduceResponse::default().with_index(1).with_error_code(code);
            let topic =
                TopicProduceResponse::default().with_partition_responses(error_codes.iter().map(answer).collect());
            let mut frame = 9i32.to_be_bytes().to_vec();
            ProduceResponse::default().with_responses(vec![topic]).encode(&mut frame, VERSION).unwrap();
            Bytes::from(frame)
        };
        let payload = Payload::new(5, 20, 3, 0);
        let mut producer = producer(&payload, &[]);
        producer.check(response(&[0, 0]), 9, 2).unwrap();
        let refused = producer.check(response(&[0, 10]), 9, 2).unwrap_err();
        assert_eq!(refused.to_string(), "cannot produce to partition 1: MESSAGE_TOO_LARGE");
        assert!(producer.check(response(&[0]), 9, 2).is_err());
        assert!(producer.check(response(&[0, 0]), 8, 2).is_err());
        assert!(producer.check(response(&[0, 0]).slice(..50), 9, 2).is_err());
    }
}
