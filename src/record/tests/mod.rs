mod codecs;
mod format;
mod validation;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::*;

const NOW: i64 = 1_700_000_000_000;

const RULES: Rules = Rules {
    now_ms: NOW,
    max_message_bytes: 1 << 20,
    require_keys: false,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: i64::MAX,
    target_codec: None,
    compression_level: None,
    allow_zstd: true,
};

/// Keyed records a millisecond apart, each with one header and a value of `size` bytes.
fn sample(codec: Codec, count: usize, size: usize) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    for n in 0..count {
        let value: Vec<u8> = (0..size).map(|at| (n + at / 7) as u8).collect();
        let headers = [Header { key: b"h", value: None }];
        builder.push(NOW + n as i64, Some(n.to_string().as_bytes()), Some(&value), &headers);
    }
    builder.finish()
}

/// `batch` with its header and body changed, and a length and CRC to match.
fn edited(batch: &[u8], edit: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> Bytes {
    let (mut header, mut body) = (BatchHeader::parse(batch).unwrap(), batch[HEADER_LEN..].to_vec());
    edit(&mut header, &mut body);
    header.seal(&body);
    [&header.encode()[..], &body].concat().into()
}

/// The uncompressed `batch` with its body replaced by what `compress` makes of it.
fn compressed_by(batch: &[u8], codec: Codec, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Bytes {
    edited(batch, |header, body| {
        header.attributes |= codec as i16;
        *body = compress(body);
    })
}

fn compressed(batch: &[u8], codec: Codec) -> Bytes {
    compressed_by(batch, codec, |plain| {
        let mut out = Vec::new();
        codec.compress(None, plain, &mut out).unwrap();
        out
    })
}

fn check(batch: Bytes, rules: &Rules) -> Result<ValidBatch, Rejection> {
    let mut budget = usize::MAX;
    validate(batch, rules, &mut budget)
}

fn refusal(batch: Bytes, rules: &Rules) -> Option<ResponseError> {
    check(batch, rules).err().map(|rejection| match rejection {
        Rejection::Refused { code, .. } => code,
        Rejection::OverBudget => panic!("an unlimited budget ran out"),
    })
}

fn stored(valid: &ValidBatch) -> Vec<u8> {
    [&valid.header.encode()[..], &valid.body].concat()
}

/// Each record's offset, timestamp and encoding, as a consumer that checks the CRC reads them.
fn contents(bytes: &[u8]) -> Vec<(i64, i64, Vec<u8>)> {
    let batch = Batch::parse(bytes).unwrap();
    batch.verify_crc().unwrap();
    let mut scratch = Vec::new();
    let records = batch.records(&mut scratch).unwrap().map(Result::unwrap);
    records.map(|record| (record.offset, record.timestamp, record.raw().to_vec())).collect()
}
