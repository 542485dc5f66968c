//! A run's latencies second by second.

use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Serializer, V2Serializer};

use super::Nanos;

pub const INTERVAL: Nanos = 1_000_000_000;

/// One kind of latency in one interval.
#[derive(Clone, Debug)]
pub struct Interval {
    pub tag: &'static str,
    /// Since measuring began.
    pub start: Nanos,
    pub length: Nanos,
    /// Encoded, which takes little memory. Compressing waits until the run is over, as it would hold up the load.
    pub histogram: Vec<u8>,
}

impl Interval {
    /// `None` for an empty histogram.
    pub fn of(tag: &'static str, start: Nanos, end: Nanos, latest: &Histogram<u64>) -> Option<Self> {
        (!latest.is_empty()).then(|| {
            let mut histogram = Vec::new();
            V2Serializer::new().serialize(latest, &mut histogram).expect("counts fit, and a Vec takes every byte");
            Self { tag, start, length: end - start, histogram }
        })
    }
}
