use ResponseError::{CorruptMessage, InvalidRecord, InvalidTimestamp, MessageTooLarge, UnsupportedCompressionType};

use super::*;
use crate::record::allocations::allocated_by;

fn stamped(timestamps: &[i64]) -> Bytes {
    let mut builder = BatchBuilder::new(Codec::None);
    timestamps.iter().for_each(|&timestamp| builder.push(timestamp, None, Some(b"v"), &[]));
    builder.finish()
}

fn blamed(batch: Bytes, rules: &Rules) -> (ResponseError, Vec<i32>) {
    let Err(Rejection::Refused { code, records, .. }) = check(batch, rules) else { panic!("it was not refused") };
    (code, records.iter().map(|(index, _)| *index).collect())
}

#[test]
fn a_plain_batch_costs_no_allocation_copy_or_budget() {
    let batch = sample(Codec::None, 1, 100);
    for rules in [RULES, Rules { log_append_time: true, ..RULES }] {
        let sent = batch.clone();
        let (valid, allocated) = allocated_by(|| validate(sent, &rules, &mut 0).unwrap());
        assert_eq!((allocated, valid.body.as_ptr()), (0, batch[HEADER_LEN..].as_ptr()));
    }
}

#[test]
fn faults_in_the_framing_get_kafkas_codes() {
    let good = sample(Codec::None, 2, 10);
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let cases = [
        ("nothing", vec![], InvalidRecord),
        ("cut short", good[..good.len() - 1].to_vec(), InvalidRecord),
        ("two batches", good.repeat(2), InvalidRecord),
        ("trailing bytes", [&good[..], b"x"].concat(), InvalidRecord),
        ("magic 1", with(16, &[1]), InvalidRecord),
        ("magic 3", with(16, &[3]), CorruptMessage),
        ("negative length", with(8, &[0xff]), CorruptMessage),
        ("length inside the header", with(8, &[0, 0, 0, 20]), CorruptMessage),
        ("wrong crc", with(70, b"X"), CorruptMessage),
    ];
    for (name, batch, code) in cases {
        assert_eq!(refusal(batch.into(), &RULES), Some(code), "{name}");
    }
}

#[test]
fn a_batch_that_lies_is_invalid_in_every_codec() {
    type Edit = fn(&mut BatchHeader, &mut Vec<u8>);
    let lies: [(&str, Edit); 13] = [
        ("base offset", |header, _| header.base_offset = 5),
        ("no records", |header, body| (header.record_count, header.last_offset_delta, *body) = (0, -1, vec![])),
        ("count against range", |header, _| header.last_offset_delta = 7),
        ("fewer records", |header, _| (header.record_count, header.last_offset_delta) = (i32::MAX, i32::MAX - 1)),
        ("more records", |header, _| (header.record_count, header.last_offset_delta) = (2, 1)),
        ("offset delta", |_, body| body[3] = 2),
        ("short record", |_, body| body[0] -= 2),
        ("long record", |_, body| body[0] += 2),
        ("bytes after the records", |_, body| body.push(0)),
        ("control", |header, _| header.attributes = 0x20),
        ("transactional without a producer", |header, _| header.attributes = 0x10),
        ("producer without a sequence", |header, _| header.producer_id = 1),
        ("unknown codec", |header, _| header.attributes = 7),
    ];
    for (name, lie) in lies {
        for codec in Codec::ALL {
            let batch = compressed(&edited(&sample(Codec::None, 3, 10), lie), codec);
            assert_eq!(refusal(batch, &RULES), Some(InvalidRecord), "{name}, {codec}");
        }
    }
}

#[test]
fn size_is_checked_before_and_after_recompression() {
    let batch = sample(Codec::Gzip, 20, 500);
    let exact = Rules { max_message_bytes: batch.len(), ..RULES };
    assert_eq!(refusal(batch.clone(), &exact), None);
    assert_eq!(refusal(batch.clone(), &Rules { max_message_bytes: batch.len() - 1, ..RULES }), Some(MessageTooLarge));
    for codec in [Codec::None, Codec::Snappy] {
        assert_eq!(refusal(batch.clone(), &Rules { target_codec: Some(codec), ..exact }), Some(MessageTooLarge));
    }
}

#[test]
fn zstd_needs_a_request_version_that_knows_it() {
    let old = Rules { allow_zstd: false, ..RULES };
    assert_eq!(refusal(sample(Codec::Zstd, 1, 1), &old), Some(UnsupportedCompressionType));
    assert_eq!(refusal(sample(Codec::Lz4, 1, 1), &Rules { target_codec: Some(Codec::Zstd), ..old }), None);
}

#[test]
fn records_without_keys_are_named_up_to_a_limit() {
    let compacted = Rules { require_keys: true, ..RULES };
    for codec in Codec::ALL {
        let mut builder = BatchBuilder::new(codec);
        [Some(&b""[..]), None, Some(b"k")].into_iter().for_each(|key| builder.push(NOW, key, None, &[]));
        assert_eq!(blamed(builder.finish(), &compacted), (InvalidRecord, vec![1]));
    }
    assert_eq!(blamed(stamped(&[NOW; 5000]), &compacted), (InvalidRecord, (0..100).collect()));
}

#[test]
fn timestamps_must_be_in_range_unless_absent_or_replaced() {
    let rules = Rules { timestamp_before_max_ms: 10, timestamp_after_max_ms: 20, ..RULES };
    let batch = stamped(&[NOW - 11, NOW - 10, NO_TIMESTAMP, NOW + 20, NOW + 21, i64::MIN, i64::MAX]);
    for codec in Codec::ALL {
        assert_eq!(blamed(compressed(&batch, codec), &rules), (InvalidTimestamp, vec![0, 4, 5, 6]));
    }
    assert_eq!(refusal(batch, &Rules { log_append_time: true, ..rules }), None);
}

#[test]
fn the_header_is_corrected_from_the_records() {
    let honest = stamped(&[NOW, NOW + 9, NOW + 3]);
    for (max_timestamp, attributes) in [(-1, 0), (NOW + 99, 0), (NOW, 0x08), (NOW + 9, 0x40)] {
        let sent = edited(&honest, |header, _| (header.max_timestamp, header.attributes) = (max_timestamp, attributes));
        assert_eq!(stored(&check(sent, &RULES).unwrap()), honest);
    }
}

#[test]
fn log_append_time_is_the_brokers_to_set() {
    let rules = Rules { log_append_time: true, now_ms: NOW + 500, ..RULES };
    let batch = stored(&check(sample(Codec::Lz4, 2, 5), &rules).unwrap());
    assert_eq!(contents(&batch).iter().map(|record| record.1).collect::<Vec<_>>(), [NOW + 500; 2]);
    assert_eq!(refusal(batch.into(), &rules), Some(InvalidTimestamp));
}
