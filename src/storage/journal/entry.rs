//! The entries inside a round.

use std::ops::Range;

use bytes::Buf;
use uuid::Uuid;

use crate::record::{BatchHeader, HEADER_LEN, Marker};
use crate::runtime::AlignedBuf;
use crate::storage::state::{Change, LogId};
use crate::storage::tail::Tail;

const BATCHES: u8 = 0;
const IN_SEGMENT: u8 = 1;
const CHANGE: u8 = 2;

pub struct Entry<'a> {
    pub log: LogId,
    pub sequence: u64,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    /// Whole batches for the active segment.
    Batches(&'a [u8]),
    InSegment(InSegment<'a>),
    Change(Change),
}

/// Batches whose bytes below `position` went straight to the active segment. Their headers carry their checksums.
pub struct InSegment<'a> {
    pub position: u64,
    /// Markers are there whole, since a header does not say how the transaction ended.
    pub headers: Vec<(BatchHeader, Option<Marker>)>,
    pub remainder: &'a [u8],
}

pub fn put(out: &mut AlignedBuf, log: LogId, sequence: u64, put_body: impl FnOnce(&mut AlignedBuf)) {
    let mut head = [0; 32];
    head[..16].copy_from_slice(log.topic.as_bytes());
    head[16..20].copy_from_slice(&log.partition.to_le_bytes());
    head[20..28].copy_from_slice(&sequence.to_le_bytes());
    out.extend_from_slice(&head);
    let body_at = out.len();
    put_body(out);
    let len = u32::try_from(out.len() - body_at).expect("requests and rounds are far below 4 GiB");
    out[body_at - 4..body_at].copy_from_slice(&len.to_le_bytes());
}

pub fn put_batches(out: &mut AlignedBuf, tail: &Tail, range: Range<u64>) {
    out.extend_from_slice(&[BATCHES]);
    tail.visit(range, |bytes| out.extend_from_slice(bytes));
}

pub fn put_in_segment(out: &mut AlignedBuf, tail: &Tail, range: Range<u64>, position: u64) {
    out.extend_from_slice(&[IN_SEGMENT]);
    out.extend_from_slice(&position.to_le_bytes());
    out.extend_from_slice(&((range.end - position) as u32).to_le_bytes());
    tail.visit(position..range.end, |bytes| out.extend_from_slice(bytes));
    let mut at = range.start;
    while at < range.end {
        let raw = tail.copy::<HEADER_LEN>(at);
        out.extend_from_slice(&raw);
        let header = BatchHeader::parse(&raw).expect("only valid batches are appended");
        let body = at + HEADER_LEN as u64..at + header.size() as u64;
        at = body.end;
        if header.is_control() {
            tail.visit(body, |bytes| out.extend_from_slice(bytes));
        }
    }
}

pub fn put_change(out: &mut AlignedBuf, change: &Change) {
    out.extend_from_slice(&[CHANGE]);
    out.extend_from_slice(&postcard::to_stdvec(change).expect("a change can be encoded"));
}

impl<'a> Entry<'a> {
    /// Takes the first entry off `bytes`. `None` if it makes no sense.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let topic = Uuid::from_u128(bytes.try_get_u128().ok()?);
        let log = LogId { topic, partition: bytes.try_get_i32_le().ok()? };
        let sequence = bytes.try_get_u64_le().ok()?;
        let len = bytes.try_get_u32_le().ok()? as usize;
        let (&kind, mut rest) = bytes.split_off(..len)?.split_first()?;
        let body = match kind {
            BATCHES => Body::Batches(rest),
            IN_SEGMENT => {
                let position = rest.try_get_u64_le().ok()?;
                let remainder_len = rest.try_get_u32_le().ok()? as usize;
                let remainder = rest.split_off(..remainder_len)?;
                let mut headers = Vec::new();
                while !rest.is_empty() {
                    let header = BatchHeader::parse(rest.split_off(..HEADER_LEN)?).ok()?;
                    let body = rest.split_off(..if header.is_control() { header.size() - HEADER_LEN } else { 0 })?;
                    headers.push((header, Marker::parse(&header, body)));
                }
                Body::InSegment(InSegment { position, headers, remainder })
            }
            CHANGE => Body::Change(postcard::from_bytes(rest).ok()?),
            _ => return None,
        };
        Some(Self { log, sequence, body })
    }
}
