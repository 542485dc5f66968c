//! One stored batch and its records, as text or as a line of JSON.

use std::io::{self, Write};

use serde::Serialize;

use crate::cli::tools::output::{printable, printable_json};
use crate::cli::tools::record_json::{Data, JsonHeader};
use crate::record::{Batch, BatchError, Marker, Record};

#[derive(Serialize)]
pub struct Shown<'a> {
    /// The segment that it belongs to, even if it has not reached that file yet.
    file: &'a str,
    byte: u64,
    size: usize,
    pub in_journal: bool,
    base_offset: i64,
    last_offset: i64,
    count: i32,
    leader_epoch: i32,
    max_timestamp: i64,
    codec: String,
    producer_id: i64,
    producer_epoch: i16,
    base_sequence: i32,
    /// How its transaction ended, if it has one.
    pub transaction: Option<&'static str>,
    marker: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    records: Option<Vec<ShownRecord>>,
}

#[derive(Serialize)]
struct ShownRecord {
    offset: i64,
    timestamp: i64,
    key: Option<Data>,
    value: Option<Data>,
    headers: Vec<JsonHeader>,
}

impl From<Record<'_>> for ShownRecord {
    fn from(record: Record<'_>) -> Self {
        let data = |bytes: &[u8]| Data(bytes.into());
        let headers = record.headers().map(|it| JsonHeader { key: data(it.key), value: it.value.map(data) }).collect();
        let (key, value) = (record.key.map(data), record.value.map(data));
        Self { offset: record.offset, timestamp: record.timestamp, key, value, headers }
    }
}

impl<'a> Shown<'a> {
    /// With its records from `records_from` on, if that is given.
    pub fn new(file: &'a str, byte: u64, batch: &Batch<'_>, records_from: Option<i64>) -> Result<Self, BatchError> {
        let (header, mut scratch) = (batch.header(), Vec::new());
        let marker = Marker::parse(header, batch.body());
        let records = match records_from {
            Some(_) if marker.is_some() => Some(Vec::new()),
            Some(from) => {
                let wanted = batch.records(&mut scratch)?.filter(|it| !it.as_ref().is_ok_and(|it| it.offset < from));
                Some(wanted.map(|record| record.map(Into::into)).collect::<Result<_, _>>()?)
            }
            None => None,
        };
        Ok(Self {
            file,
            byte,
            size: header.size(),
            in_journal: false,
            base_offset: header.base_offset,
            last_offset: header.last_offset(),
            count: header.record_count,
            leader_epoch: header.leader_epoch,
            max_timestamp: header.max_timestamp,
            codec: header.codec()?.to_string(),
            producer_id: header.producer_id,
            producer_epoch: header.producer_epoch,
            base_sequence: header.base_sequence,
            transaction: (header.is_transactional() && !header.is_control()).then_some("unknown"),
            marker: marker.map(|marker| if marker.commit { "commit" } else { "abort" }),
            records,
        })
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", printable_json(serde_json::to_string(self)?))
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { base_offset, last_offset, byte, size, count, leader_epoch, codec, .. } = self;
        write!(out, "batch {base_offset}-{last_offset} byte={byte} size={size} count={count}")?;
        write!(out, " epoch={leader_epoch} codec={codec}")?;
        if self.producer_id >= 0 {
            write!(out, " producer={}/{} sequence={}", self.producer_id, self.producer_epoch, self.base_sequence)?;
        }
        self.transaction.map_or(Ok(()), |outcome| write!(out, " transaction={outcome}"))?;
        self.marker.map_or(Ok(()), |kind| write!(out, " marker={kind}"))?;
        writeln!(out, "{}", if self.in_journal { " in-journal" } else { "" })?;
        let text = |data: &Option<Data>| data.as_ref().map_or_else(|| "<null>".into(), |data| printable(&data.0));
        for ShownRecord { offset, timestamp, key, value, headers } in self.records.iter().flatten() {
            write!(out, "  {offset} time={timestamp}")?;
            for header in headers {
                write!(out, " header:{}={}", printable(&header.key.0), text(&header.value))?;
            }
            writeln!(out, " key={} value={}", text(key), text(value))?;
        }
        Ok(())
    }
}
