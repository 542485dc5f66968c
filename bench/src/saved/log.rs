//! HdrHistogram's interval log: a line for each second and kind of latency, in nanoseconds.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, IntervalLogWriterBuilder, LogEntry, Tag};
use hdrhistogram::serialization::{Deserializer, V2DeflateSerializer};

use crate::engine::Measurement;

/// The format's tools expect each line's maximum in milliseconds.
const NANOS_PER_MILLISECOND: f64 = 1e6;

/// All intervals of one kind of latency.
pub struct Series {
    pub total: Histogram<u64>,
    /// The second at which each interval ended, and its p99.
    pub p99_by_time: Vec<(f64, u64)>,
}

pub fn encode(measured: &Measurement) -> Result<Vec<u8>> {
    let (mut log, mut serializer, mut deserializer) = (Vec::new(), V2DeflateSerializer::new(), Deserializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("corelane-bench: latencies in nanoseconds")
        .with_start_time(measured.began)
        .with_base_time(measured.began)
        .with_max_value_divisor(NANOS_PER_MILLISECOND)
        .begin_log_with(&mut log, &mut serializer)?;
    for interval in &measured.intervals {
        let histogram: Histogram<u64> = deserializer.deserialize(&mut &interval.histogram[..])?;
        let (start, length) = (Duration::from_nanos(interval.start), Duration::from_nanos(interval.length));
        writer.write_histogram(&histogram, start, length, Tag::new(interval.tag))?;
    }
    Ok(log)
}

/// By tag.
pub fn decode(log: &[u8]) -> Result<BTreeMap<String, Series>> {
    let (mut all, mut deserializer) = (BTreeMap::new(), Deserializer::new());
    for entry in IntervalLogIterator::new(log) {
        let LogEntry::Interval(interval) = entry.map_err(|error| anyhow!("it is no interval log: {error:?}"))? else {
            continue;
        };
        let encoded = STANDARD.decode(interval.encoded_histogram())?;
        let histogram: Histogram<u64> = deserializer.deserialize(&mut &encoded[..])?;
        let tag = interval.tag().context("an interval has no tag")?.as_str().to_owned();
        let series =
            all.entry(tag).or_insert_with(|| Series { total: Histogram::new_from(&histogram), p99_by_time: vec![] });
        series.total.add(&histogram)?;
        let end = interval.start_timestamp().as_secs_f64() + interval.duration().as_secs_f64();
        series.p99_by_time.push((end, histogram.value_at_quantile(0.99)));
    }
    Ok(all)
}
