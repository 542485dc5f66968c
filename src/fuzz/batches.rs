//! A produced batch. The input is its form, the topic's rules, the topic's codec, and the batch.

use bytes::Bytes;

use super::allocating_at_most;
use crate::record::{
    Batch, BatchBuilder, BatchHeader, Codec, HEADER_LEN, Header, Marker, Rejection, Remainder, Rewriter, Rules,
    ValidBatch, batches, validate,
};

const AS_IT_IS: u8 = 0;
/// Its length and checksum are repaired.
const SEALED: u8 = 1;
/// Its body is compressed first, by the codec that it names, so that mutations reach the records.
const COMPRESSED: u8 = 2;

const NOW: i64 = 1_700_000_000_000;
const BUDGET: usize = 1 << 20;
const MAX_ALLOCATED: usize = 16 << 20;

/// A record's offset, timestamp and encoding.
type Contents = Vec<(i64, i64, Vec<u8>)>;

pub fn run(input: &[u8]) {
    let &[form, flags, codec, ref bytes @ ..] = input else { return };
    let rules = Rules {
        now_ms: NOW,
        max_message_bytes: if flags & 1 == 0 { 1 << 20 } else { 200 },
        require_keys: flags & 2 != 0,
        log_append_time: flags & 4 != 0,
        timestamp_before_max_ms: if flags & 8 == 0 { i64::MAX } else { 1000 },
        timestamp_after_max_ms: if flags & 16 == 0 { i64::MAX } else { 1000 },
        target_codec: Codec::ALL.get(usize::from(codec)).copied(),
        compression_level: None,
        allow_zstd: flags & 32 == 0,
    };
    let Some(sent) = prepare(form, bytes) else { return };
    for batch in batches(&sent).flatten() {
        Marker::parse(batch.header(), batch.body());
    }
    match allocating_at_most(MAX_ALLOCATED, || validate(sent.clone().into(), &rules, &mut { BUDGET })) {
        Ok(valid) => check_accepted(&sent, &valid, &rules),
        Err(Rejection::Refused { message, .. }) => assert!(!message.is_empty()),
        Err(Rejection::OverBudget) => {}
    }
    if form == COMPRESSED {
        check_codec_changes_no_verdict(sent.into(), &bytes[HEADER_LEN..], rules);
    }
}

fn joined(header: &BatchHeader, body: &[u8]) -> Vec<u8> {
    [&header.encode()[..], body].concat()
}

fn sealed(mut header: BatchHeader, body: &[u8]) -> Vec<u8> {
    header.seal(body);
    joined(&header, body)
}

fn prepare(form: u8, bytes: &[u8]) -> Option<Vec<u8>> {
    if form == AS_IT_IS {
        return Some(bytes.to_vec());
    }
    let (header, mut body) = (BatchHeader::parse(bytes).ok()?, Vec::new());
    let codec = if form == COMPRESSED { header.codec().ok()? } else { Codec::None };
    codec.compress(None, &bytes[HEADER_LEN..], &mut body).unwrap();
    Some(sealed(header, &body))
}

/// As a consumer reads it.
fn contents(bytes: &[u8]) -> Contents {
    let (batch, mut scratch) = (Batch::parse(bytes).unwrap(), Vec::new());
    batch.verify_crc().unwrap();
    let records = batch.records(&mut scratch).unwrap().map(Result::unwrap);
    let records = records.inspect(|record| record.headers().for_each(drop));
    records.map(|record| (record.offset, record.timestamp, record.raw().to_vec())).collect()
}

fn check_accepted(sent: &[u8], ValidBatch { header, body }: &ValidBatch, rules: &Rules) {
    let stored = joined(header, body);
    assert!(stored.len() == header.size() && stored.len() <= rules.max_message_bytes && !header.is_control());
    let records = contents(&stored);
    assert!(records.iter().map(|record| &record.2).eq(contents(sent).iter().map(|record| &record.2)));
    assert!(records.iter().map(|record| record.0).eq(0..header.next_offset()));
    assert_eq!(records.iter().map(|record| record.1).fold(-1, i64::max), header.max_timestamp);

    let mut rewriter = Rewriter::default();
    let compacted =
        match rewriter.retain(&Batch::parse(&stored).unwrap(), |_| (), |record| record.offset % 2 == 1).unwrap() {
            Remainder::All => records.clone(),
            Remainder::Nothing => Vec::new(),
            Remainder::Part { header, body } => contents(&joined(&header, body)),
        };
    assert!(compacted.iter().eq(records.iter().skip(1).step_by(2)), "compaction changed a record");
}

/// Compressed records are checked as a stream, by other code than plain ones.
fn check_codec_changes_no_verdict(compressed: Bytes, plain: &[u8], rules: Rules) {
    let rules = Rules { max_message_bytes: usize::MAX, target_codec: None, allow_zstd: true, ..rules };
    let header = BatchHeader::parse(&compressed).unwrap();
    let plain = sealed(BatchHeader { attributes: header.attributes & !7, ..header }, plain);
    let verdict = |batch| validate(batch, &rules, &mut { usize::MAX }).ok().map(|valid| valid.header.max_timestamp);
    assert_eq!(verdict(compressed), verdict(plain.into()));
}

fn sample(codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec).producer(7, 0, 0).transactional();
    builder.push(NOW, Some(b"key"), Some(&[b'v'; 40]), &[Header { key: b"header", value: Some(b"value") }]);
    builder.push(NOW + 1, Some(b"tombstone"), None, &[Header { key: b"", value: None }]);
    builder.push(NOW - 1, None, Some(b"value"), &[]);
    builder.finish_vec()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let marker = Marker { producer_id: 7, producer_epoch: 0, coordinator_epoch: 0, commit: true }.to_batch(NOW);
    let plain = sample(Codec::None);
    let naming = |codec| joined(&BatchHeader::parse(&sample(codec)).unwrap(), &plain[HEADER_LEN..]);
    // librdkafka sends snappy without the framing that ours has.
    let bare = snap::raw::Encoder::new().compress_vec(&plain[HEADER_LEN..]).unwrap();
    let bare = sealed(BatchHeader::parse(&sample(Codec::Snappy)).unwrap(), &bare);
    let forms = Codec::ALL.map(|it| [(AS_IT_IS, sample(it)), (SEALED, sample(it)), (COMPRESSED, naming(it))]);
    let forms = forms.into_iter().flatten().chain([(SEALED, bare), (SEALED, joined(&marker.header, &marker.body))]);
    forms.flat_map(|(form, batch)| (0..6).map(move |codec| [&[form, 0, codec], &batch[..]].concat())).collect()
}

#[test]
fn the_seeds_pass_and_a_mutated_one_gets_past_its_checksum() {
    seeds().iter().for_each(|seed| run(seed));
    super::run_mutations(run, &seeds(), 300);
    let mut batch = sample(Codec::None);
    batch[HEADER_LEN + 5] ^= 1;
    assert_ne!(contents(&prepare(SEALED, &batch).unwrap()), contents(&sample(Codec::None)));
}
