//! Writing a Fetch response around its records, which kafka-protocol's encoder would copy.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;

use super::Outcome;
use super::session::TopicKey;
use crate::net::{Part, Response};
use crate::partition::{Fetched, Records};

/// Shorter pieces are cheaper to copy than to send as slices of their own.
const WORTH_SHARING: usize = 4096;
const DIVERGING_EPOCH_TAG: u8 = 0;

pub struct Head {
    pub version: i16,
    pub correlation_id: i32,
    pub error_code: i16,
    pub session_id: i32,
    pub read_committed: bool,
}

struct Writer {
    flexible: bool,
    parts: Vec<Part>,
    open: BytesMut,
    /// Bytes in `parts`.
    closed: usize,
}

pub fn encode(head: &Head, mut partitions: Vec<(TopicKey, i32, Outcome)>) -> Response {
    let open = BytesMut::with_capacity(64 + 64 * partitions.len());
    let mut out = Writer { flexible: head.version >= 12, parts: Vec::new(), open, closed: 0 };
    out.open.put_i32(head.correlation_id);
    out.no_tags();
    out.open.put_i32(0);
    if head.version >= 7 {
        out.open.put_i16(head.error_code);
        out.open.put_i32(head.session_id);
    }
    out.length(Some(partitions.chunk_by(|one, next| one.0 == next.0).count()));
    for topic in partitions.chunk_by_mut(|one, next| one.0 == next.0) {
        out.topic(&topic[0].0);
        out.length(Some(topic.len()));
        for (_, index, outcome) in topic {
            out.partition(head, *index, outcome);
        }
        out.no_tags();
    }
    out.no_tags();
    out.close_part();
    out.parts.insert(0, Part::Memory(Bytes::copy_from_slice(&(out.closed as u32).to_be_bytes())));
    Response { parts: out.parts, memory: None }
}

impl Writer {
    fn varint(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.open.put_u8(number as u8 | 0x80);
            number >>= 7;
        }
        self.open.put_u8(number as u8);
    }

    /// Of an array or of bytes. `None` is null.
    fn length(&mut self, length: Option<usize>) {
        if self.flexible {
            self.varint(length.map_or(0, |length| length + 1));
        } else {
            self.open.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    fn no_tags(&mut self) {
        if self.flexible {
            self.open.put_u8(0);
        }
    }

    fn topic(&mut self, topic: &TopicKey) {
        match topic {
            TopicKey::Id(id) => self.open.put_slice(id.as_bytes()),
            TopicKey::Name(name) => {
                if self.flexible {
                    self.varint(name.len() + 1);
                } else {
                    self.open.put_i16(name.len() as i16);
                }
                self.open.put_slice(name.as_bytes());
            }
        }
    }

    fn partition(&mut self, head: &Head, index: i32, outcome: &mut Outcome) {
        let mut failed = Fetched { high_watermark: -1, log_start: -1, ..Fetched::default() };
        let (error_code, fetched) = match outcome {
            Ok(fetched) => (0, fetched),
            // Older clients do not know this code, and would not retry.
            Err(ResponseError::KafkaStorageError) if head.version < 6 => {
                (ResponseError::NotLeaderOrFollower.code(), &mut failed)
            }
            Err(error) => (error.code(), &mut failed),
        };
        self.open.put_i32(index);
        self.open.put_i16(error_code);
        self.open.put_i64(fetched.high_watermark);
        // Without transactions, the last stable offset is the high watermark and nothing is aborted.
        self.open.put_i64(fetched.high_watermark);
        if head.version >= 5 {
            self.open.put_i64(fetched.log_start);
        }
        self.length(head.read_committed.then_some(0));
        if head.version >= 11 {
            // No preferred read replica.
            self.open.put_i32(-1);
        }
        self.records(std::mem::take(&mut fetched.records));
        match fetched.diverging.filter(|_| self.flexible) {
            Some((epoch, end)) => {
                // One tag, of 13 bytes: the two fields and their own empty tags.
                self.open.put_slice(&[1, DIVERGING_EPOCH_TAG, 13]);
                self.open.put_i32(epoch);
                self.open.put_i64(end);
                self.no_tags();
            }
            None => self.no_tags(),
        }
    }

    fn records(&mut self, records: Records) {
        self.length(Some(records.len()));
        for piece in records.pieces {
            if piece.len() < WORTH_SHARING {
                self.open.put_slice(&piece);
            } else {
                self.push(piece.len(), Part::Memory(piece));
            }
        }
        if let Some(region) = records.region {
            self.push(region.len, Part::File(region));
        }
    }

    fn push(&mut self, len: usize, part: Part) {
        self.close_part();
        self.closed += len;
        self.parts.push(part);
    }

    fn close_part(&mut self) {
        if !self.open.is_empty() {
            self.closed += self.open.len();
            self.parts.push(Part::Memory(self.open.split().freeze()));
        }
    }
}
