use kafka_protocol::records::RecordBatchDecoder;

use super::*;

fn varied() -> Bytes {
    let mut builder = BatchBuilder::new(Codec::None).producer(7, 2, 40);
    let headers = [Header { key: b"a", value: Some(b"1") }, Header { key: b"b", value: None }];
    builder.push(NOW, Some(b"key"), Some(&[9; 300]), &headers);
    builder.push(NOW + 100_000, None, Some(b""), &[]);
    builder.push(NOW - 5, Some(b""), None, &[]);
    builder.finish()
}

#[test]
fn another_implementation_reads_what_we_build_as_we_do() {
    let bytes = varied();
    let theirs = RecordBatchDecoder::decode(&mut bytes.clone()).unwrap().records;
    let batch = Batch::parse(&bytes).unwrap();
    let mut scratch = Vec::new();
    let ours: Vec<_> = batch.records(&mut scratch).unwrap().map(Result::unwrap).collect();

    assert_eq!(ours.iter().map(|record| record.timestamp - NOW).collect::<Vec<_>>(), [0, 100_000, -5]);
    assert_eq!(ours.iter().map(|record| record.headers().count()).collect::<Vec<_>>(), [2, 0, 0]);
    assert_eq!(ours.iter().flat_map(Record::raw).copied().collect::<Vec<_>>(), batch.body());
    assert_eq!(batch.header().max_timestamp, NOW + 100_000);
    assert_eq!(theirs.len(), 3);
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!((ours.offset, ours.timestamp), (theirs.offset, theirs.timestamp));
        assert_eq!((ours.key, ours.value), (theirs.key.as_deref(), theirs.value.as_deref()));
        assert_eq!((theirs.producer_id, theirs.producer_epoch, theirs.sequence), (7, 2, 40 + ours.offset as i32));
        let headers = theirs.headers.iter().map(|(key, value)| Header { key: key.as_bytes(), value: value.as_deref() });
        assert!(ours.headers().eq(headers));
    }
}

#[test]
fn stamping_a_header_keeps_its_crc_and_moves_its_records() {
    let mut valid = ValidBatch::trusted(varied());
    (valid.header.base_offset, valid.header.leader_epoch) = (1000, 3);
    let bytes = stored(&valid);
    assert_eq!(BatchHeader::parse(&bytes), Ok(valid.header));
    assert_eq!(contents(&bytes).iter().map(|record| record.0).collect::<Vec<_>>(), [1000, 1001, 1002]);
    assert_eq!((valid.header.last_offset(), valid.header.next_offset()), (1002, 1003));
}

#[test]
fn sequences_wrap_to_zero() {
    let header = BatchHeader::parse(&varied()).unwrap();
    let last = |base_sequence| BatchHeader { base_sequence, ..header }.last_sequence();
    assert_eq!([last(40), last(i32::MAX - 2), last(i32::MAX - 1), last(i32::MAX), last(-1)], [42, i32::MAX, 0, 1, -1]);
}

#[test]
fn a_cut_batch_ends_the_iteration_and_a_damaged_one_is_reported_once() {
    let one = varied();
    let two = one.repeat(2);
    for end in 0..=two.len() {
        assert_eq!(batches(&two[..end]).map(Result::unwrap).count(), end / one.len());
    }
    let zeros_after = [&one[..], &[0; 200]].concat();
    assert_eq!(batches(&zeros_after).map(Result::err).collect::<Vec<_>>(), [None, Some(BatchError::Magic(0))]);
}

#[test]
fn varints_round_trip_at_every_width() {
    use crate::record::varint::{self, Source};
    for value in (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit)]).chain([i64::MIN, i64::MAX]) {
        let mut out = Vec::new();
        varint::put(&mut out, value);
        assert_eq!((out.len(), (&out[..]).varlong()), (varint::len(value), Ok(value)));
        assert_eq!((&out[..]).varint().ok(), i32::try_from(value).ok());
    }
}

#[test]
fn keys_are_placed_as_other_clients_place_them() {
    // From kafka-python's Java-compatible partitioner, with every length of tail and bytes above 127.
    let placed = [&b""[..], b"a", b"ab", b"abc", b"abcd", b"customer-1234", b"\xff\xfe\xfd\xfc\xfb\xfa\xf9"];
    assert_eq!(placed.map(|key| partition_for_key(key, 1000)), [681, 524, 434, 107, 100, 667, 301]);
}
