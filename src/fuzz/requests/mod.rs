//! What a peer sends. The input's first byte says what the rest is.

mod framing;
mod sasl;
mod stored;

use std::sync::LazyLock;

use bytes::Bytes;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Encodable;

use super::allocating_at_most;
use crate::protocol::samples::{Subject, subjects};
use crate::protocol::{decode_header, decode_subscription, header_version};
use crate::replication::{HELLO_KEY, Hello};

/// One request without its length, which would otherwise stop most mutations.
const REQUEST: u8 = 0;
const CONNECTION: u8 = 1;
const SASL: u8 = 2;
const SUBSCRIPTION: u8 = 3;
const STORED_RECORD: u8 = 4;

static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(subjects);

pub fn run(input: &[u8]) {
    match input {
        [REQUEST, frame @ ..] => drop(decode(Bytes::copy_from_slice(frame))),
        [CONNECTION, rest @ ..] => framing::run(rest),
        [SASL, rest @ ..] => sasl::run(rest),
        [SUBSCRIPTION, rest @ ..] => drop(in_proportion(rest, || decode_subscription(Bytes::copy_from_slice(rest)))),
        [STORED_RECORD, rest @ ..] => in_proportion(rest, || stored::run(rest)),
        _ => {}
    }
}

fn in_proportion<T>(bytes: &[u8], work: impl FnOnce() -> T) -> T {
    allocating_at_most((64 << 10) + 1024 * bytes.len(), work)
}

/// Takes the dispatcher's steps up to the handler. `None` if the request is refused.
fn decode(mut frame: Bytes) -> Option<()> {
    let &[k0, k1, v0, v1, _, _, _, _] = frame.first_chunk()?;
    let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
    if key == HELLO_KEY {
        return Hello::parse(&frame).ok().map(drop);
    }
    let subject = SUBJECTS.iter().find(|subject| subject.key == Some(key))?;
    let header_version = header_version(key, version)?;
    in_proportion(&frame.clone(), || decode_header(&mut frame, header_version)).ok()?;
    let body = frame.clone();
    let encoded = in_proportion(&body, || (subject.round_trip)(&mut frame, version)).ok()?;
    assert_eq!(subject.measure(&body, version), Ok(body.len() - frame.len()), "the bounds saw other bytes");
    assert_eq!((subject.round_trip)(&mut encoded.clone().into(), version), Ok(encoded));
    Some(())
}

/// One of each API and version that has a layout.
fn requests() -> Vec<Vec<u8>> {
    let request = |subject: &Subject, key, version| {
        let header = RequestHeader::default().with_request_api_key(key).with_request_api_version(version);
        let mut frame = Vec::new();
        header.with_client_id(Some("c".into())).encode(&mut frame, header_version(key, version).unwrap()).unwrap();
        let samples = (0..8).map(|seed| subject.sample(version, seed));
        frame.extend(samples.max_by_key(|sample| (sample.len() < 600, sample.len())).unwrap());
        frame
    };
    let versions = |it: &'static Subject| (it.versions.min..=it.versions.max).map(move |version| (it, version));
    SUBJECTS.iter().flat_map(versions).filter_map(|(it, version)| Some(request(it, it.key?, version))).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let subscription = SUBJECTS.iter().find(|subject| subject.name == "subscription").unwrap();
    let subscriptions = (0..=3).map(|version| [vec![0, version as u8], subscription.sample(version, 1)].concat());
    let hello = [&HELLO_KEY.to_be_bytes()[..], &[0; 24]].concat();
    let kinds = [
        (REQUEST, [requests(), vec![hello]].concat()),
        (CONNECTION, framing::seeds(&requests())),
        (SASL, sasl::seeds()),
        (SUBSCRIPTION, subscriptions.collect()),
        (STORED_RECORD, stored::seeds()),
    ];
    kinds.iter().flat_map(|(kind, seeds)| seeds.iter().map(|seed| [&[*kind], &seed[..]].concat())).collect()
}

#[test]
fn the_seeds_pass_and_every_request_among_them_is_decoded() {
    seeds().iter().for_each(|seed| run(seed));
    super::run_mutations(run, &seeds(), 1000);
    assert!(requests().into_iter().all(|request| decode(request.into()).is_some()));
}
