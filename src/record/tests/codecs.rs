use std::io::Write;

use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;
use crate::record::allocations::allocated_by;
use crate::record::varint;

const COMPRESSING: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

fn lz4_framed(batch: &[u8], info: FrameInfo) -> Bytes {
    compressed_by(batch, Codec::Lz4, |plain| {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    })
}

#[test]
fn every_codec_converts_to_every_other() {
    // Large enough for records to straddle blocks and windows.
    let expected = contents(&sample(Codec::None, 150, 1000));
    for from in Codec::ALL {
        let batch = sample(from, 150, 1000);
        for to in Codec::ALL {
            let valid = check(batch.clone(), &Rules { target_codec: Some(to), ..RULES }).unwrap();
            assert_eq!(valid.header.codec(), Ok(to));
            assert_eq!(valid.body.as_ptr() == batch[HEADER_LEN..].as_ptr(), from == to, "{from} to {to}");
            assert!(contents(&stored(&valid)) == expected, "{from} to {to}");
        }
    }
}

#[test]
fn the_level_is_used() {
    let size = |level| {
        let rules = Rules { target_codec: Some(Codec::Zstd), compression_level: Some(level), ..RULES };
        check(sample(Codec::None, 50, 1000), &rules).unwrap().body.len()
    };
    assert!(size(9) < size(-1000));
}

#[test]
fn each_framing_that_clients_use_is_read() {
    let plain = sample(Codec::None, 100, 1000);
    let xerial = sample(Codec::Snappy, 100, 1000);
    assert!(xerial[HEADER_LEN..].starts_with(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"));
    let size = Some((plain.len() - HEADER_LEN) as u64);
    let framings = [
        compressed_by(&plain, Codec::Snappy, |plain| snap::raw::Encoder::new().compress_vec(plain).unwrap()),
        edited(&xerial, |_, body| body[8..16].copy_from_slice(&[1, 0, 0, 0, 1, 0, 0, 0])),
        lz4_framed(&plain, FrameInfo::new().block_size(BlockSize::Max4MB).content_checksum(true)),
        lz4_framed(&plain, FrameInfo::new().block_size(BlockSize::Max64KB).block_checksums(true).content_size(size)),
        compressed_by(&plain, Codec::Zstd, |plain| {
            plain.chunks(40_000).flat_map(|frame| zstd::encode_all(frame, 1).unwrap()).collect()
        }),
    ];
    for (index, batch) in framings.into_iter().enumerate() {
        assert!(contents(&batch) == contents(&plain), "framing {index}");
        assert_eq!(refusal(batch, &RULES), None, "framing {index}");
    }
}

#[test]
fn lz4_that_java_consumers_cannot_read_is_refused() {
    let linked = lz4_framed(&sample(Codec::None, 3, 10), FrameInfo::new().block_mode(BlockMode::Linked));
    assert_eq!(refusal(linked, &RULES), Some(ResponseError::InvalidRecord));
}

#[test]
fn a_stream_that_is_cut_or_padded_is_refused() {
    for codec in COMPRESSING {
        let batch = sample(codec, 3, 40);
        for len in 0..batch.len() - HEADER_LEN {
            let cut = edited(&batch, |_, body| body.truncate(len));
            assert_eq!(refusal(cut, &RULES), Some(ResponseError::InvalidRecord), "{codec} cut at {len}");
        }
        let padded = edited(&batch, |_, body| body.extend(b"padding"));
        assert_eq!(refusal(padded, &RULES), Some(ResponseError::InvalidRecord), "{codec}");
        assert_eq!(refusal(batch, &RULES), None, "{codec} after failures on this thread");
    }
}

/// `count` well-formed records of 1 MiB of zeros each, in a few bytes of zstd apiece.
fn bomb(count: i32) -> Bytes {
    let zeros = zstd::bulk::compress(&vec![0; (1 << 20) + 1], 1).unwrap();
    edited(&sample(Codec::Zstd, 1, 1), |header, body| {
        (header.record_count, header.last_offset_delta) = (count, count - 1);
        body.clear();
        for offset in 0..count {
            let (mut start, mut fields) = (Vec::new(), vec![0, 0]);
            [offset.into(), -1, 1 << 20].into_iter().for_each(|value| varint::put(&mut fields, value));
            varint::put(&mut start, fields.len() as i64 + (1 << 20) + 1);
            body.extend(zstd::bulk::compress(&[start, fields].concat(), 1).unwrap());
            body.extend(&zeros);
        }
    })
}

#[test]
fn a_bomb_is_refused_without_being_held_in_memory() {
    assert_eq!(refusal(bomb(3), &RULES), None);
    let batch = bomb(200);
    let (code, allocated) = allocated_by(|| refusal(batch, &RULES));
    assert_eq!(code, Some(ResponseError::MessageTooLarge));
    assert!(allocated < 1 << 20, "{allocated} bytes");

    let uncompressing = Rules { target_codec: Some(Codec::None), ..RULES };
    let batch = bomb(20);
    let (code, allocated) = allocated_by(|| refusal(batch, &uncompressing));
    assert_eq!(code, Some(ResponseError::MessageTooLarge));
    assert!(allocated < 1 << 20, "{allocated} bytes");
}

#[test]
fn a_snappy_block_is_not_believed_about_its_size() {
    let batch = compressed_by(&sample(Codec::None, 1, 1), Codec::Snappy, |_| vec![0x80, 0x80, 0x80, 0x30, 0, 0]);
    let (code, allocated) = allocated_by(|| refusal(batch, &RULES));
    assert_eq!(code, Some(ResponseError::InvalidRecord));
    assert!(allocated < 1000, "{allocated} bytes");
}

#[test]
fn the_budget_is_spent_and_running_out_is_no_verdict() {
    for codec in COMPRESSING {
        let batch = sample(codec, 200, 1000);
        let mut budget = 1 << 20;
        assert!(validate(batch.clone(), &RULES, &mut budget).is_ok());
        let spent = (1 << 20) - budget;
        assert!((200_000..300_000).contains(&spent), "{codec} spent {spent}");
        assert!(validate(batch.clone(), &RULES, &mut { spent }).is_ok());
        for mut short in [0, spent / 2, spent - 1] {
            assert_eq!(validate(batch.clone(), &RULES, &mut short).err(), Some(Rejection::OverBudget), "{codec}");
        }
        let compressing = Rules { target_codec: Some(codec), ..RULES };
        assert_eq!(validate(sample(Codec::None, 9, 99), &compressing, &mut 900).err(), Some(Rejection::OverBudget));
    }
}

#[test]
fn streaming_and_in_memory_checks_agree_on_mutated_records() {
    let plain = sample(Codec::None, 4, 6);
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let mutated = edited(&plain, |_, body| {
            let at = rng.usize(..body.len());
            body[at] = if rng.bool() { rng.u8(..) } else { rng.u8(..8) };
        });
        let codec = rng.choice([Codec::Snappy, Codec::Lz4, Codec::Zstd]).unwrap();
        let streamed = check(compressed(&mutated, codec), &RULES).map(|valid| contents(&stored(&valid)));
        let in_memory = check(mutated, &RULES).map(|valid| contents(&stored(&valid)));
        assert_eq!(streamed.ok(), in_memory.ok(), "seed {seed}");
    }
}

#[test]
fn whatever_survives_mutation_can_be_read() {
    let samples = Codec::ALL.map(|codec| sample(codec, 5, 30));
    for seed in 0..5000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = rng.choice(&samples).unwrap().to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(21..bytes.len());
            bytes[at] = rng.u8(..);
        }
        if let Ok(valid) = check(edited(&bytes, |_, _| ()), &RULES) {
            let offsets: Vec<_> = contents(&stored(&valid)).iter().map(|record| record.0).collect();
            assert_eq!(offsets, [0, 1, 2, 3, 4], "seed {seed}");
        }
    }
}
