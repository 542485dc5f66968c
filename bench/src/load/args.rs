//! The options that shape a load.

use std::time::Duration;

use clap::value_parser;
use corelane::record::HEADER_LEN;

use super::payload::{KEY_BYTES, STAMP_BYTES};
use super::producer::record_bytes;
use crate::args::{duration, size};
use crate::topic::TopicArgs;

const MAX_REQUEST_BYTES: u64 = 256 << 20;
/// Producer and checker each keep a count for every pair of producer and partition.
const MAX_PAIRS: u64 = 20_000_000;
/// A broker remembers this many batches of an idempotent producer in each partition.
const MAX_IDEMPOTENT_IN_FLIGHT: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
pub enum Acks {
    #[value(name = "0")]
    #[serde(rename = "0")]
    None = 0,
    #[value(name = "1")]
    #[serde(rename = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    #[serde(rename = "all")]
    All = -1,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
#[group(skip)]
pub struct Args {
    /// Producers; each has one connection to each leader, and writes to all partitions in turn
    #[arg(long, visible_alias = "connections", default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    pub producers: u32,
    /// Consumers, which share out the partitions; with 0, only the number of stored records is checked
    #[arg(long, default_value_t = 1)]
    pub consumers: u32,
    /// Consume after producing has ended, so that checking does not disturb the measurement
    #[arg(long)]
    pub read_back: bool,
    /// Bytes in each record's value, at least 20
    #[arg(long, default_value = "1K", value_parser = size, value_name = "SIZE")]
    pub record_size: u64,
    /// Distinct 12-byte keys, at least one for each partition; 0 for records without keys
    #[arg(long, default_value_t = 0)]
    pub keys: u32,
    /// Acknowledgement levels; a list gives one run each
    #[arg(long, default_value = "all", value_delimiter = ',', allow_negative_numbers = true)]
    pub acks: Vec<Acks>,
    /// Send producer ids and sequence numbers, as the Java producer does by default, and survive leader changes
    #[arg(long)]
    pub idempotent: bool,
    /// The most bytes in one partition's batch, which holds at least one record
    #[arg(long, default_value = "16K", value_parser = size, value_name = "SIZE")]
    batch_size: u64,
    /// The most records in one partition's batch, in place of --batch-size
    #[arg(long, conflicts_with = "batch_size", value_parser = value_parser!(u32).range(1..))]
    batch_records: Option<u32>,
    /// Partitions that get a batch in each request
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub partitions_per_request: u32,
    /// At a fixed rate, how long a record waits for its request to fill
    #[arg(long, default_value = "0ms", value_parser = duration)]
    pub linger: Duration,
    /// At a fixed rate, all records of a request are due at once, so every request is full and none waits to fill
    #[arg(long, conflicts_with = "linger")]
    pub full_requests: bool,
    /// Requests that each connection may have unanswered
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=10_000))]
    pub in_flight: u32,
    /// End a run once its values add up to this, so that it cannot fill the broker's disk; 0 for no limit
    #[arg(long, default_value = "10G", value_parser = size, value_name = "SIZE")]
    max_bytes: u64,
    #[command(flatten)]
    pub topic: TopicArgs,
}

impl Args {
    pub fn batch_records(&self) -> u64 {
        let fitting = || (self.batch_size.saturating_sub(HEADER_LEN as u64) / self.record_bytes()).max(1);
        self.batch_records.map_or_else(fitting, u64::from)
    }

    pub fn max_records(&self) -> Option<u64> {
        (self.max_bytes > 0).then(|| self.max_bytes.div_ceil(self.record_size))
    }

    /// Names the options that cannot be honoured, alone or together.
    pub fn validate(&self) -> Result<(), String> {
        let require = |holds: bool, rule: String| if holds { Ok(()) } else { Err(rule) };
        let partitions = self.topic.partitions;
        require(
            (STAMP_BYTES as u64..MAX_REQUEST_BYTES).contains(&self.record_size),
            format!(
                "--record-size must be below 256 MiB, and at least {STAMP_BYTES} to hold the stamp that is checked"
            ),
        )?;
        require(
            self.partitions_per_request <= partitions,
            format!("--partitions-per-request is above --partitions ({partitions})"),
        )?;
        let batch_bytes = self.batch_records().saturating_mul(self.record_bytes());
        require(
            batch_bytes.saturating_mul(self.partitions_per_request.into()) <= MAX_REQUEST_BYTES,
            "a request would exceed 256 MiB: lower the batch's size or --partitions-per-request".to_owned(),
        )?;
        require(
            self.keys == 0 || self.keys >= partitions,
            format!("--keys must be 0, or at least --partitions ({partitions})"),
        )?;
        require(self.consumers <= partitions, format!("--consumers is above --partitions ({partitions})"))?;
        require(self.consumers > 0 || !self.read_back, "--read-back needs at least one consumer".to_owned())?;
        require(
            u64::from(self.producers) * u64::from(partitions) <= MAX_PAIRS,
            format!("--producers times --partitions must be at most {MAX_PAIRS}"),
        )?;
        let safe = self.acks.iter().all(|acks| *acks == Acks::All) && self.in_flight <= MAX_IDEMPOTENT_IN_FLIGHT;
        require(
            safe || !self.idempotent,
            format!("--idempotent needs --acks all, and --in-flight of at most {MAX_IDEMPOTENT_IN_FLIGHT}"),
        )
    }

    fn record_bytes(&self) -> u64 {
        record_bytes((self.keys > 0).then_some(KEY_BYTES), self.record_size as usize) as u64
    }
}
