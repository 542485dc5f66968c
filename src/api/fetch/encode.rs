//! Writing a Fetch response around its records, which kafka-protocol's encoder would copy.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::messages::fetch_response::NodeEndpoint;
use kafka_protocol::protocol::Encodable;

use super::Outcome;
use super::session::TopicKey;
use crate::api::handler::{Context, detached};
use crate::api::leaders::Leaders;
use crate::cluster::{Broker, Endpoint};
use crate::metrics::count_error;
use crate::net::{Part, Response};
use crate::partition::{Fetched, Records};

/// Shorter pieces are cheaper to copy than to send as slices of their own.
const WORTH_SHARING: usize = 4096;
const DIVERGING_EPOCH_TAG: u8 = 0;
const CURRENT_LEADER_TAG: u8 = 1;
const NODE_ENDPOINTS_TAG: u8 = 0;
const FIRST_VERSION_WITH_LEADERS: i16 = 16;

pub struct Head {
    pub version: i16,
    pub correlation_id: i32,
    pub throttle_time_ms: i32,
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

pub fn encode(cx: &Context, head: &Head, mut partitions: Vec<(TopicKey, i32, Outcome)>) -> Response {
    let open = BytesMut::with_capacity(64 + 64 * partitions.len());
    let mut out = Writer { flexible: head.version >= 12, parts: Vec::new(), open, closed: 0 };
    let mut leaders = Leaders::default();
    count_error(ApiKey::Fetch, head.error_code);
    out.open.put_i32(head.correlation_id);
    out.no_tags();
    out.open.put_i32(head.throttle_time_ms);
    if head.version >= 7 {
        out.open.put_i16(head.error_code);
        out.open.put_i32(head.session_id);
    }
    out.length(Some(partitions.chunk_by(|one, next| one.0 == next.0).count()));
    for topic in partitions.chunk_by_mut(|one, next| one.0 == next.0) {
        super::traffic::count(cx, topic);
        out.topic(&topic[0].0);
        out.length(Some(topic.len()));
        for (key, index, outcome) in topic {
            let leader = match (&*key, &*outcome) {
                (TopicKey::Id(id), Err(error)) if head.version >= FIRST_VERSION_WITH_LEADERS => {
                    cx.shard().with_image(|image| leaders.hint(image, image.topic_by_id(*id), *index, error.code()))
                }
                _ => None,
            };
            out.partition(head, *index, outcome, leader);
        }
        out.no_tags();
    }
    out.node_endpoints(leaders.endpoints(cx).collect(), head.version);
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

    fn partition(&mut self, head: &Head, index: i32, outcome: &mut Outcome, leader: Option<(i32, i32)>) {
        let mut failed = Fetched { high_watermark: -1, last_stable: -1, log_start: -1, ..Fetched::default() };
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
        self.open.put_i64(fetched.last_stable);
        if head.version >= 5 {
            self.open.put_i64(fetched.log_start);
        }
        self.length(head.read_committed.then_some(fetched.aborted.len()));
        for aborted in &fetched.aborted {
            self.open.put_i64(aborted.producer_id);
            self.open.put_i64(aborted.first_offset);
            self.no_tags();
        }
        if head.version >= 11 {
            self.open.put_i32(fetched.read_replica.unwrap_or(-1));
        }
        self.records(std::mem::take(&mut fetched.records));
        match (fetched.diverging.filter(|_| self.flexible), leader) {
            (None, Some((id, epoch))) => {
                self.open.put_slice(&[1, CURRENT_LEADER_TAG, 9]);
                self.open.put_i32(id);
                self.open.put_i32(epoch);
                self.no_tags();
            }
            (Some((epoch, end)), _) => {
                // One tag, of 13 bytes: the two fields and their own empty tags.
                self.open.put_slice(&[1, DIVERGING_EPOCH_TAG, 13]);
                self.open.put_i32(epoch);
                self.open.put_i64(end);
                self.no_tags();
            }
            (None, None) => self.no_tags(),
        }
    }

    /// The response's tags.
    fn node_endpoints(&mut self, endpoints: Vec<(&Broker, &Endpoint)>, version: i16) {
        if endpoints.is_empty() {
            return self.no_tags();
        }
        self.open.put_slice(&[1, NODE_ENDPOINTS_TAG]);
        let before = self.open.split();
        self.length(Some(endpoints.len()));
        for (broker, endpoint) in endpoints {
            let found = NodeEndpoint::default().with_node_id(broker.id.into()).with_port(endpoint.port.into());
            let found = found.with_host(detached(&endpoint.host)).with_rack(broker.rack.as_deref().map(detached));
            found.encode(&mut self.open, version).expect("this version has endpoints");
        }
        let field = std::mem::replace(&mut self.open, before);
        self.varint(field.len());
        self.open.put_slice(&field);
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
