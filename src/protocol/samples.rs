//! Every message that has a layout, and random samples of each, for the tests and the fuzzer.

use bytes::{BufMut, BytesMut};
use fastrand::Rng;
use kafka_protocol::messages;
use kafka_protocol::protocol::{Encodable, VersionRange};

use super::layout::Kind;
use super::*;

/// Writes a random message from a layout. If the crate reads it and encodes the same bytes, the two agree.
struct Sample {
    rng: Rng,
    version: i16,
    flexible: bool,
    out: Vec<u8>,
}

pub(super) fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

impl Sample {
    fn structure(&mut self, layout: &Layout) {
        let version = self.version;
        let (tagged, plain): (Vec<&layout::Field>, Vec<_>) =
            layout.iter().filter(|field| field.is_in(version)).partition(|field| field.tag.is_some());
        plain.iter().for_each(|field| self.value(&field.kind));
        if self.flexible {
            let known = tagged.iter().map(|field| (field.tag.unwrap(), field.kind));
            let tags: Vec<_> = known.chain([(300, Kind::Fixed(3))]).filter(|_| self.rng.bool()).collect();
            put_varint(&mut self.out, tags.len());
            for (tag, kind) in tags {
                let start = self.out.len();
                self.value(&kind);
                let value = self.out.split_off(start);
                put_varint(&mut self.out, tag as usize);
                put_varint(&mut self.out, value.len());
                self.out.extend(value);
            }
        }
    }

    fn length(&mut self, len: usize, width: usize, compact: bool) -> usize {
        match compact {
            true => put_varint(&mut self.out, len + 1),
            false => self.out.put_uint(len as u64, width),
        }
        len
    }

    fn text(&mut self, width: usize, compact: bool) {
        let len = self.rng.choice([0, 1, 5, 9, 130]).unwrap();
        for _ in 0..self.length(len, width, compact) {
            self.out.push(self.rng.alphanumeric() as u8);
        }
    }

    fn value(&mut self, kind: &Kind) {
        let count = self.rng.usize(0..4);
        match *kind {
            // A single byte may be a boolean, which is encoded as 0 or 1.
            Kind::Fixed(1) => self.out.push(self.rng.u8(0..2)),
            Kind::Fixed(len) => (0..len).for_each(|_| self.out.push(self.rng.u8(1..0x7f))),
            Kind::String => self.text(2, self.flexible),
            Kind::LegacyString => self.text(2, false),
            Kind::Bytes => self.text(4, self.flexible),
            Kind::Array(item) => (0..self.length(count, 4, self.flexible)).for_each(|_| self.value(item)),
            Kind::Structs(layout) => (0..self.length(count, 4, self.flexible)).for_each(|_| self.structure(layout)),
            Kind::Struct(layout) => self.structure(layout),
            Kind::NullableStruct(_) if count == 0 => self.out.push(0xff),
            Kind::NullableStruct(layout) => {
                self.out.push(1);
                self.structure(layout);
            }
        }
    }
}

pub struct Subject {
    /// `None` for a message that is no request.
    pub key: Option<i16>,
    pub name: &'static str,
    pub versions: VersionRange,
    pub layout: &'static Layout,
    pub flexible: fn(i16) -> bool,
    /// Decodes, and returns what the crate's encoder makes of the result.
    pub round_trip: fn(&mut Bytes, i16) -> Result<Vec<u8>, DecodeError>,
}

impl Subject {
    pub fn sample(&self, version: i16, seed: u64) -> Vec<u8> {
        let mut sample = Sample { rng: Rng::with_seed(seed), version, flexible: (self.flexible)(version), out: vec![] };
        sample.structure(self.layout);
        sample.out
    }

    pub fn measure(&self, bytes: &[u8], version: i16) -> Result<usize, DecodeError> {
        walk::measure(bytes, version, (self.flexible)(version), self.layout)
    }
}

pub(super) fn encoded(message: &impl Encodable, version: i16) -> Result<Vec<u8>, DecodeError> {
    let mut out = BytesMut::new();
    message.encode(&mut out, version).map_err(|error| DecodeError::Malformed(error.to_string()))?;
    Ok(out.to_vec())
}

fn subject<R: Request>() -> Subject {
    Subject {
        key: Some(R::KEY),
        name: std::any::type_name::<R>(),
        versions: R::VERSIONS,
        layout: layouts::request(R::KEY).unwrap(),
        flexible: |version| R::header_version(version) >= 2,
        round_trip: |bytes, version| encoded(&decode_request::<R>(bytes, version)?, version),
    }
}

pub(super) fn requests() -> Vec<Subject> {
    vec![
        subject::<ImportRequest>(),
        subject::<messages::ProduceRequest>(),
        subject::<messages::FetchRequest>(),
        subject::<messages::ListOffsetsRequest>(),
        subject::<messages::InitProducerIdRequest>(),
        subject::<messages::OffsetForLeaderEpochRequest>(),
        subject::<messages::DeleteRecordsRequest>(),
        subject::<messages::DescribeProducersRequest>(),
        subject::<messages::ApiVersionsRequest>(),
        subject::<messages::MetadataRequest>(),
        subject::<messages::CreateTopicsRequest>(),
        subject::<messages::DeleteTopicsRequest>(),
        subject::<messages::CreatePartitionsRequest>(),
        subject::<messages::DescribeClusterRequest>(),
        subject::<messages::DescribeConfigsRequest>(),
        subject::<messages::AlterConfigsRequest>(),
        subject::<messages::IncrementalAlterConfigsRequest>(),
        subject::<messages::ListConfigResourcesRequest>(),
        subject::<messages::DescribeLogDirsRequest>(),
        subject::<messages::DescribeTopicPartitionsRequest>(),
        subject::<messages::DescribeAclsRequest>(),
        subject::<messages::CreateAclsRequest>(),
        subject::<messages::DeleteAclsRequest>(),
        subject::<messages::DescribeClientQuotasRequest>(),
        subject::<messages::AlterClientQuotasRequest>(),
        subject::<messages::SaslHandshakeRequest>(),
        subject::<messages::SaslAuthenticateRequest>(),
        subject::<messages::DescribeUserScramCredentialsRequest>(),
        subject::<messages::AlterUserScramCredentialsRequest>(),
        subject::<messages::ListPartitionReassignmentsRequest>(),
        subject::<messages::AlterPartitionReassignmentsRequest>(),
        subject::<messages::AlterReplicaLogDirsRequest>(),
        subject::<messages::ElectLeadersRequest>(),
        subject::<messages::DescribeQuorumRequest>(),
        subject::<messages::UnregisterBrokerRequest>(),
        subject::<messages::FindCoordinatorRequest>(),
        subject::<messages::AddPartitionsToTxnRequest>(),
        subject::<messages::AddOffsetsToTxnRequest>(),
        subject::<messages::EndTxnRequest>(),
        subject::<messages::WriteTxnMarkersRequest>(),
        subject::<messages::TxnOffsetCommitRequest>(),
        subject::<messages::DescribeTransactionsRequest>(),
        subject::<messages::ListTransactionsRequest>(),
        subject::<messages::JoinGroupRequest>(),
        subject::<messages::SyncGroupRequest>(),
        subject::<messages::HeartbeatRequest>(),
        subject::<messages::LeaveGroupRequest>(),
        subject::<messages::OffsetCommitRequest>(),
        subject::<messages::OffsetFetchRequest>(),
        subject::<messages::OffsetDeleteRequest>(),
        subject::<messages::ListGroupsRequest>(),
        subject::<messages::DescribeGroupsRequest>(),
        subject::<messages::DeleteGroupsRequest>(),
        subject::<messages::ConsumerGroupHeartbeatRequest>(),
        subject::<messages::ConsumerGroupDescribeRequest>(),
    ]
}

pub fn subjects() -> Vec<Subject> {
    let others = [
        Subject {
            key: None,
            name: "header",
            versions: RequestHeader::VERSIONS,
            layout: layouts::REQUEST_HEADER,
            flexible: |version| version >= 2,
            round_trip: |bytes, version| encoded(&decode_header(bytes, version)?, version),
        },
        Subject {
            key: None,
            name: "subscription",
            versions: ConsumerProtocolSubscription::VERSIONS,
            layout: layouts::SUBSCRIPTION,
            flexible: |_| false,
            round_trip: |bytes, version| {
                let message: ConsumerProtocolSubscription =
                    decode_bounded(bytes, version, false, layouts::SUBSCRIPTION)?;
                encoded(&message, version)
            },
        },
    ];
    requests().into_iter().chain(others).collect()
}
