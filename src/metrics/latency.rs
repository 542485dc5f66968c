//! Durations in an HDR histogram, and the fixed buckets in which all brokers show them.

use std::time::Duration;

use hdrhistogram::Histogram;

/// Bounds are microseconds, from 32 to about a minute.
const OCTAVES: std::ops::RangeInclusive<u32> = 5..=25;
const HIGHEST_MICROS: u64 = 1 << 27;

#[derive(Clone, Copy)]
pub enum Resolution {
    /// Two buckets for each doubling.
    Fine,
    /// One bucket for two doublings.
    Coarse,
}

#[derive(Clone)]
pub struct Latency {
    micros: Histogram<u64>,
    total: Duration,
}

impl Default for Latency {
    fn default() -> Self {
        let micros = Histogram::new_with_bounds(1, HIGHEST_MICROS, 1).expect("the bounds are valid");
        Self { micros, total: Duration::ZERO }
    }
}

impl Latency {
    pub fn record(&mut self, duration: Duration, times: u32) {
        let micros = duration.as_secs().saturating_mul(1_000_000).saturating_add(duration.subsec_micros().into());
        self.micros.saturating_record_n(micros, times.into());
        self.total += duration * times;
    }

    pub fn add(&mut self, other: &Self) {
        self.micros.add(&other.micros).expect("all have the same bounds");
        self.total += other.total;
    }

    pub(super) fn count(&self) -> u64 {
        self.micros.len()
    }

    pub(super) fn total(&self) -> Duration {
        self.total
    }

    /// Each bound in seconds, and how many were below it. Bounds lie on the histogram's own edges, so that is exact.
    pub(super) fn buckets(&self, resolution: Resolution) -> impl Iterator<Item = (f64, u64)> {
        let bounds: Vec<u64> = match resolution {
            Resolution::Fine => OCTAVES.flat_map(|octave| [2 << (octave - 1), 3 << (octave - 1)]).collect(),
            Resolution::Coarse => OCTAVES.step_by(2).map(|octave| 1 << octave).collect(),
        };
        bounds.into_iter().map(|bound| (bound as f64 / 1e6, self.micros.count_between(0, bound - 1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_exact_at_every_edge_and_nothing_is_too_long_to_count() {
        let bounds: Vec<f64> = Latency::default().buckets(Resolution::Fine).map(|(bound, _)| bound).collect();
        let (mut below, mut at) = (Latency::default(), Latency::default());
        for bound in &bounds {
            let bound = Duration::from_micros((bound * 1e6).round() as u64);
            below.record(bound - Duration::from_nanos(1), 1);
            at.record(bound, 1);
        }
        at.record(Duration::from_secs(86_400), 3);
        below.add(&at);
        let counts: Vec<_> = below.buckets(Resolution::Fine).map(|(_, count)| count).collect();
        assert_eq!(counts, Vec::from_iter((0..bounds.len() as u64).map(|index| 2 * index + 1)));
        assert_eq!(below.count(), 2 * bounds.len() as u64 + 3);
    }
}
