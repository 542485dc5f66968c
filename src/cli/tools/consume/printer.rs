//! Writes records to standard output.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use super::decode::decode;
use crate::cli::tools::args::{Separator, separator};
use crate::cli::tools::output::{printable, printable_json};
use crate::cli::tools::record_json::{Data, JsonHeader, JsonRecord};
use crate::cli::tools::wire::Partition;
use crate::record::Record;

#[derive(clap::Args)]
pub struct Style {
    /// Print each key, then SEP, before its value; takes \t, \0 and \xNN
    #[arg(short = 'K', long, value_name = "SEP", value_parser = separator)]
    key_separator: Option<Separator>,
    /// Print topic, partition, offset, time, headers, key and value, separated by tabs
    #[arg(short, long, conflicts_with = "key_separator")]
    verbose: bool,
    /// What to print for a null key or value. An empty one prints nothing
    #[arg(long, value_name = "TEXT", default_value = "<null>")]
    null: String,
    /// What to print after each record
    #[arg(short = 'D', long, value_name = "SEP", value_parser = separator, default_value = r"\n")]
    delimiter: Separator,
    /// Print the values with nothing after them, as to get back a file
    #[arg(long, conflicts_with_all = ["delimiter", "verbose", "key_separator"])]
    raw: bool,
    /// Print one JSON object for each record. Bytes that are not UTF-8 become {"base64": "..."}
    #[arg(long, conflicts_with_all = ["key_separator", "verbose", "null", "delimiter", "raw"])]
    json: bool,
    /// Treat __consumer_offsets and __transaction_state as any topic, and do not decode them to JSON. --raw does too
    #[arg(long)]
    no_decode: bool,
}

pub struct Printer<'a> {
    style: &'a Style,
    out: BufWriter<StdoutLock<'static>>,
    /// A pipe or a file gets the bytes as they are, unless they must fit in a column.
    escape: bool,
    remaining: Option<u64>,
}

impl<'a> Printer<'a> {
    pub fn new(style: &'a Style, limit: Option<u64>) -> Self {
        let stdout = io::stdout().lock();
        let escape = stdout.is_terminal() || style.verbose;
        Self { style, out: BufWriter::with_capacity(64 << 10, stdout), escape, remaining: limit }
    }

    pub fn is_full(&self) -> bool {
        self.remaining == Some(0)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn print(&mut self, partition: &Partition, record: &Record) -> io::Result<()> {
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(1));
        let decoded = if self.style.no_decode || self.style.raw { None } else { decode(partition, record) };
        let Some(decoded) = decoded else { return self.print_bytes(partition, record) };
        if !self.style.verbose && self.style.key_separator.is_none() {
            // A value alone would not say whose it is.
            self.out.write_all(printable_json(serde_json::to_string(&decoded)?).as_bytes())?;
            return self.out.write_all(&self.style.delimiter.0);
        }
        let (key, value) = (decoded.key.to_string(), decoded.value.map(|value| value.to_string()));
        let mut shown = *record;
        (shown.key, shown.value) = (Some(key.as_bytes()), value.as_deref().map(str::as_bytes));
        self.print_bytes(partition, &shown)
    }

    fn print_bytes(&mut self, partition: &Partition, record: &Record) -> io::Result<()> {
        if self.style.json {
            return writeln!(self.out, "{}", printable_json(serde_json::to_string(&json(partition, record))?));
        }
        if self.style.verbose {
            self.details(partition, record)?;
        } else if let Some(Separator(separator)) = &self.style.key_separator {
            self.field(record.key)?;
            self.out.write_all(separator)?;
        }
        self.field(record.value)?;
        if self.style.raw { Ok(()) } else { self.out.write_all(&self.style.delimiter.0) }
    }

    fn details(&mut self, partition: &Partition, record: &Record) -> io::Result<()> {
        let time = jiff::Timestamp::from_millisecond(record.timestamp).ok().filter(|_| record.timestamp >= 0);
        let time = time.map_or_else(|| record.timestamp.to_string(), |time| format!("{time:.3}"));
        write!(self.out, "{}\t{}\t{}\t{time}\t", partition.topic, partition.index, record.offset)?;
        for (index, header) in record.headers().enumerate() {
            write!(self.out, "{}{}=", if index == 0 { "" } else { "," }, printable(header.key))?;
            self.field(header.value)?;
        }
        self.out.write_all(b"\t")?;
        self.field(record.key)?;
        self.out.write_all(b"\t")
    }

    fn field(&mut self, bytes: Option<&[u8]>) -> io::Result<()> {
        match bytes {
            None => self.out.write_all(self.style.null.as_bytes()),
            Some(bytes) if self.escape => self.out.write_all(printable(bytes).as_bytes()),
            Some(bytes) => self.out.write_all(bytes),
        }
    }
}

fn json(partition: &Partition, record: &Record) -> JsonRecord {
    let data = |bytes: &[u8]| Data(bytes.into());
    JsonRecord {
        topic: Some(partition.topic.clone()),
        partition: Some(partition.index),
        offset: Some(record.offset),
        timestamp: Some(record.timestamp),
        key: record.key.map(data),
        value: record.value.map(data),
        headers: record
            .headers()
            .map(|header| JsonHeader { key: data(header.key), value: header.value.map(data) })
            .collect(),
    }
}
