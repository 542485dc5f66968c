//! Turns standard input into records.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, ensure};

use crate::cli::tools::args::{Pair, Separator, pair, separator};
use crate::cli::tools::record_json::JsonRecord;

/// Brokers take no larger request unless they are told to, and input without a delimiter must not fill the memory.
const MAX_RECORD_BYTES: usize = 100 << 20;

#[derive(clap::Args)]
pub struct Format {
    /// Split each line into key and value at the first SEP; takes \t, \0 and \xNN
    #[arg(short = 'K', long, value_name = "SEP", value_parser = separator, conflicts_with_all = ["key", "tombstone"])]
    key_separator: Option<Separator>,
    /// Give every record this key
    #[arg(short, long)]
    key: Option<String>,
    /// Give every record this header; may be repeated
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = pair)]
    header: Vec<Pair>,
    /// Send null for a key or value that is exactly TEXT. Without this, `bob,` has an empty value, which deletes nothing
    #[arg(long, value_name = "TEXT")]
    null: Option<String>,
    /// Delete keys: send a null value for --key, or else for the key on each line
    #[arg(long, conflicts_with = "null")]
    tombstone: bool,
    /// End each record at SEP, and keep all other bytes [default: a line ending, LF or CRLF]
    #[arg(short = 'D', long, value_name = "SEP", value_parser = separator)]
    delimiter: Option<Separator>,
    /// Send all of the input as one record
    #[arg(long, conflicts_with = "delimiter")]
    whole: bool,
    /// Read lines as `consume --json` writes them: key, value, headers and timestamp
    #[arg(long, conflicts_with_all = ["key_separator", "key", "null", "tombstone", "delimiter", "whole"])]
    json: bool,
}

#[derive(Debug)]
pub struct Message {
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Message {
    /// Roughly its size in a batch.
    pub fn size(&self) -> usize {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let headers: usize = self.headers.iter().map(|(key, value)| key.len() + length(value) + 4).sum();
        length(&self.key) + length(&self.value) + headers + 16
    }
}

impl Format {
    pub fn reads_input(&self) -> bool {
        !(self.tombstone && self.key.is_some())
    }

    /// Hands each record to `accept`, until the input ends or it returns false.
    pub fn read(&self, mut input: impl BufRead, mut accept: impl FnMut(Message) -> bool) -> Result<()> {
        if !self.reads_input() {
            accept(self.message(self.key.clone().map(Into::into), None));
            return Ok(());
        }
        for number in 1u64.. {
            let place = || format!("{} {number} of the input", if self.is_text() { "line" } else { "record" });
            let Some(line) = self.next_line(&mut input, number == 1).with_context(place)? else { break };
            // As a value a blank line is an empty one, but as a key or as JSON it is nothing.
            let is_nothing = line.is_empty() && (self.json || self.tombstone || self.key_separator.is_some());
            let wants_more = is_nothing || accept(self.parse(line).with_context(place)?);
            if !wants_more || self.whole {
                break;
            }
        }
        Ok(())
    }

    fn is_text(&self) -> bool {
        self.delimiter.is_none() && !self.whole
    }

    fn next_line(&self, input: &mut impl BufRead, first: bool) -> Result<Option<Vec<u8>>> {
        let mut input = input.take(MAX_RECORD_BYTES as u64 + 1);
        let delimiter = self.delimiter.as_ref().map_or(&b"\n"[..], |delimiter| &delimiter.0);
        let mut line = Vec::new();
        if self.whole {
            input.read_to_end(&mut line)?;
        } else {
            while !line.ends_with(delimiter) && input.read_until(delimiter[delimiter.len() - 1], &mut line)? > 0 {}
            if line.is_empty() {
                return Ok(None);
            }
        }
        ensure!(line.len() <= MAX_RECORD_BYTES, "it is longer than {} MiB", MAX_RECORD_BYTES >> 20);
        if !self.whole && line.ends_with(delimiter) {
            line.truncate(line.len() - delimiter.len());
        }
        // What Windows adds to a text file would otherwise change the first key, and hide every --null.
        if self.is_text() {
            line.pop_if(|last| *last == b'\r');
            if first && line.starts_with(b"\xef\xbb\xbf") {
                line.drain(..3);
            }
            let utf16 = first && (line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff"));
            ensure!(
                !utf16,
                "it looks like UTF-16; convert it to UTF-8, or give --delimiter to send the bytes as they are"
            );
        }
        Ok(Some(line))
    }

    fn parse(&self, line: Vec<u8>) -> Result<Message> {
        let nullable =
            |bytes: Vec<u8>| Some(bytes).filter(|bytes| self.null.as_ref().is_none_or(|null| null.as_bytes() != bytes));
        if self.json {
            self.parse_json(&line)
        } else if self.tombstone {
            Ok(self.message(Some(line), None))
        } else if let Some(Separator(separator)) = &self.key_separator {
            let at = line.windows(separator.len()).position(|window| window == separator);
            let at = at.ok_or_else(|| anyhow!("it has no key separator \"{}\"", separator.escape_ascii()))?;
            Ok(self.message(nullable(line[..at].into()), nullable(line[at + separator.len()..].into())))
        } else {
            Ok(self.message(self.key.clone().map(Into::into), nullable(line)))
        }
    }

    fn parse_json(&self, line: &[u8]) -> Result<Message> {
        // The parser sees one line at a time, so the line in its message is always the first.
        let record: JsonRecord = serde_json::from_slice(line)
            .map_err(|error| anyhow!(error.to_string().replace("at line 1 column", "at column")))?;
        let mut message = self.message(record.key.map(|key| key.0), record.value.map(|value| value.0));
        message.timestamp = record.timestamp.filter(|&timestamp| timestamp >= 0).unwrap_or(message.timestamp);
        let headers = record.headers.into_iter().map(|header| (header.key.0, header.value.map(|value| value.0)));
        message.headers.splice(..0, headers);
        Ok(message)
    }

    fn message(&self, key: Option<Vec<u8>>, value: Option<Vec<u8>>) -> Message {
        let headers = self.header.iter().map(|header| (header.name.clone().into(), Some(header.value.clone().into())));
        Message { timestamp: jiff::Timestamp::now().as_millisecond(), key, value, headers: headers.collect() }
    }
}
