use fastrand::Rng;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{self, FetchRequest, MetadataRequest, ProduceRequest, VoteRequest};
use kafka_protocol::protocol::StrBytes;

use super::samples::{Subject, encoded, put_varint, requests, subjects};
use super::*;
use crate::record::allocations::allocated_by;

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
            let walked = subject.measure(&sample, version);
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
                let walked = subject.measure(&bytes, version);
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
