use bytes::{BufMut, BytesMut};
use fastrand::Rng;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{self, FetchRequest, MetadataRequest, ProduceRequest, VoteRequest};
use kafka_protocol::protocol::{Encodable, StrBytes, VersionRange};

use super::layout::Kind;
use super::*;
use crate::record::allocations::allocated_by;

/// Writes a random message from a layout. If the crate reads it and encodes the same bytes, the two agree.
struct Sample {
    rng: Rng,
    version: i16,
    flexible: bool,
    out: Vec<u8>,
}

fn put_varint(out: &mut Vec<u8>, mut value: usize) {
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

struct Subject {
    name: &'static str,
    versions: VersionRange,
    layout: &'static Layout,
    flexible: fn(i16) -> bool,
    /// Decodes, and returns what the crate's encoder makes of the result.
    round_trip: fn(&mut Bytes, i16) -> Result<Vec<u8>, DecodeError>,
}

impl Subject {
    fn sample(&self, version: i16, seed: u64) -> Vec<u8> {
        let mut sample = Sample { rng: Rng::with_seed(seed), version, flexible: (self.flexible)(version), out: vec![] };
        sample.structure(self.layout);
        sample.out
    }
}

fn encoded(message: &impl Encodable, version: i16) -> Result<Vec<u8>, DecodeError> {
    let mut out = BytesMut::new();
    message.encode(&mut out, version).map_err(|error| DecodeError::Malformed(error.to_string()))?;
    Ok(out.to_vec())
}

fn subject<R: Request>() -> Subject {
    Subject {
        name: std::any::type_name::<R>(),
        versions: R::VERSIONS,
        layout: layouts::request(R::KEY).unwrap(),
        flexible: |version| R::header_version(version) >= 2,
        round_trip: |bytes, version| encoded(&decode_request::<R>(bytes, version)?, version),
    }
}

fn requests() -> Vec<Subject> {
    vec![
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

fn subjects() -> Vec<Subject> {
    let others = [
        Subject {
            name: "header",
            versions: RequestHeader::VERSIONS,
            layout: layouts::REQUEST_HEADER,
            flexible: |version| version >= 2,
            round_trip: |bytes, version| encoded(&decode_header(bytes, version)?, version),
        },
        Subject {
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

fn for_each_version(mut check: impl FnMut(&Subject, i16)) {
    for subject in subjects() {
        (subject.versions.min..=subject.versions.max).for_each(|version| check(&subject, version));
    }
}

#[test]
fn every_layout_is_under_test() {
    assert_eq!((0..i16::MAX).filter_map(layouts::request).count(), requests().len());
}

#[test]
fn layouts_agree_with_the_encoder_in_every_version() {
    for_each_version(|subject, version| {
        for seed in 0..30 {
            let context = format!("{} v{version}, seed {seed}", subject.name);
            let sample = subject.sample(version, seed);
            let walked = walk::measure(&sample, version, (subject.flexible)(version), subject.layout);
            assert_eq!(walked, Ok(sample.len()), "{context}");
            assert_eq!((subject.round_trip)(&mut sample.clone().into(), version), Ok(sample), "{context}");
        }
    });
}

#[test]
fn mutated_messages_allocate_little_and_are_walked_as_they_are_decoded() {
    const SPLICES: [&[u8]; 5] = [&[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 0x07], &[0xff; 6], &[0], &[1, 0]];
    for_each_version(|subject, version| {
        for seed in 0..150 {
            let (mut bytes, mut rng) = (subject.sample(version, seed), Rng::with_seed(!seed));
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..=bytes.len());
                let end = bytes.len().min(at + rng.usize(..5));
                match rng.u8(..8) {
                    0 => bytes.truncate(at),
                    1..4 => bytes[at..end].iter_mut().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
                    _ => drop(bytes.splice(at..end, rng.choice(SPLICES).unwrap().iter().copied())),
                }
            }
            let context = format!("{} v{version}, seed {seed}", subject.name);
            let mut rest = Bytes::from(bytes.clone());
            let (outcome, allocated) = allocated_by(|| (subject.round_trip)(&mut rest, version));
            assert!(allocated < 1 << 20, "{context}: {allocated} bytes");
            if outcome.is_ok() {
                let walked = walk::measure(&bytes, version, (subject.flexible)(version), subject.layout);
                assert_eq!(walked, Ok(bytes.len() - rest.len()), "{context}");
            }
        }
    });
}

#[test]
fn a_produce_is_walked_without_allocating_and_its_records_are_not_copied() {
    let partition = PartitionProduceData::default().with_records(Some(vec![7; 5000].into()));
    let request = ProduceRequest::default()
        .with_topic_data(vec![TopicProduceData::default().with_partition_data(vec![partition])]);
    let body = Bytes::from(encoded(&request, 9).unwrap());
    let layout = layouts::request(ProduceRequest::KEY).unwrap();
    assert_eq!(allocated_by(|| walk::measure(&body, 9, true, layout)), (Ok(body.len()), 0));

    let decoded: ProduceRequest = decode_request(&mut body.clone(), 9).unwrap();
    let records = decoded.topic_data[0].partition_data[0].records.as_ref().unwrap();
    assert!(body.as_ptr_range().contains(&records.as_ptr()));
    assert_eq!(decoded, request);
}

fn metadata(body: Vec<u8>, version: i16) -> Result<MetadataRequest, DecodeError> {
    decode_request(&mut body.into(), version)
}

#[test]
fn a_count_beyond_the_frame_is_refused_and_null_is_not() {
    let refusal = DecodeError::CountBeyondFrame { field: "topics", count: i32::MAX as usize, remaining: 0 };
    assert_eq!(metadata(i32::MAX.to_be_bytes().into(), 1), Err(refusal));
    assert_eq!(metadata((-2i32).to_be_bytes().into(), 1), Err(DecodeError::BadLength { field: "topics", length: -2 }));
    assert_eq!(metadata((-1i32).to_be_bytes().into(), 1).unwrap().topics, None);
}

#[test]
fn elements_are_bounded_even_when_the_frame_holds_them() {
    let empty_names = |count: usize| [(count as u32).to_be_bytes().into(), vec![0; 2 * count]].concat();
    assert_eq!(metadata(empty_names(MAX_ELEMENTS + 1), 1), Err(DecodeError::TooManyElements { field: "topics" }));
    let body = empty_names(MAX_ELEMENTS);
    let (request, allocated) = allocated_by(|| metadata(body, 1));
    assert_eq!(request.unwrap().topics.unwrap().len(), MAX_ELEMENTS);
    assert!(allocated < 32 << 20, "{allocated} bytes");
}

#[test]
fn tagged_fields_are_bounded() {
    let mut header = vec![0; 10];
    put_varint(&mut header, MAX_ELEMENTS);
    for tag in 0..MAX_ELEMENTS {
        put_varint(&mut header, tag);
        header.push(0);
    }
    assert!(matches!(decode_header(&mut header.into(), 2), Err(DecodeError::TooManyElements { .. })));
}

#[test]
fn a_known_tag_cannot_hide_bytes_from_the_walk() {
    let mut body = encoded(&FetchRequest::default(), 12).unwrap();
    body.pop();
    // One tag, the cluster id, whose size says 3 while the string in it takes 1.
    body.extend([1, 0, 3, 1, 0xff, 0xff]);
    let refusal = DecodeError::BadLength { field: "cluster_id", length: 3 };
    assert_eq!(decode_request::<FetchRequest>(&mut body.into(), 12), Err(refusal));
}

#[test]
fn a_compact_string_is_no_longer_than_an_old_one() {
    let named = |len| {
        let name = StrBytes::from_string("x".repeat(len));
        let topic = messages::metadata_request::MetadataRequestTopic::default().with_name(Some(name.into()));
        metadata(encoded(&MetadataRequest::default().with_topics(Some(vec![topic])), 12).unwrap(), 12)
    };
    assert!(named(32_767).is_ok());
    assert_eq!(named(32_768), Err(DecodeError::BadLength { field: "name", length: 32_768 }));
}

#[test]
fn unknown_requests_and_versions_are_errors() {
    assert_eq!(decode_request::<VoteRequest>(&mut Bytes::new(), 0), Err(DecodeError::UnknownRequest(52)));
    assert_eq!(decode_request::<ProduceRequest>(&mut Bytes::new(), 2), Err(DecodeError::UnsupportedVersion(2)));
}

#[test]
fn consumer_messages_carry_their_version_and_may_be_newer_than_us() {
    let prefixed = |version: i16, body: &[u8]| Bytes::from([&version.to_be_bytes(), body, b"new field"].concat());
    let subscription = ConsumerProtocolSubscription::default().with_topics(vec!["a".into()]).with_generation_id(4);
    let body = encoded(&subscription, 3).unwrap();
    assert_eq!(decode_subscription(prefixed(9, &body)), Ok(subscription));
    assert_eq!(decode_subscription(prefixed(0, &body)).unwrap().generation_id, -1);
    assert_eq!(decode_subscription(prefixed(-1, &body)), Err(DecodeError::UnsupportedVersion(-1)));

    assert_eq!(decode_subscription(Bytes::new()), Err(DecodeError::Truncated { field: "version" }));
}
