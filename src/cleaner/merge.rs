//! Which segments are rewritten, and which of them into one.

use std::ops::Range;

/// Below this share of `segment.bytes`, and this size, a segment is cheaper to copy than to keep apart.
const SMALL_SHARE: u64 = 8;
const SMALL_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// Roughly what will be left.
    pub bytes: u64,
    /// Whether it has to be written anew.
    pub changes: bool,
    /// Only segments of the same period are merged.
    pub period: i64,
}

/// The runs of segments that each become one. Segments in none stay as they are.
pub fn runs(segments: impl Iterator<Item = Forecast>, segment_bytes: u64) -> Vec<Range<usize>> {
    let small = SMALL_BYTES.min(segment_bytes / SMALL_SHARE);
    // Copying a segment only to join it to one of like size means that a byte is copied a logarithmic number of times.
    let is_willing = |one: Forecast, other: Forecast| one.changes || one.bytes <= small.max(2 * other.bytes);
    let mut runs: Vec<(Range<usize>, Forecast)> = Vec::new();
    for (index, mut joined) in segments.enumerate() {
        let mut first = index;
        while let Some((run, before)) = runs.pop_if(|&mut (_, before)| {
            let fits = before.period == joined.period && before.bytes + joined.bytes <= segment_bytes;
            fits && is_willing(before, joined) && is_willing(joined, before)
        }) {
            (first, joined) = (run.start, Forecast { bytes: before.bytes + joined.bytes, changes: true, ..before });
        }
        runs.push((first..index + 1, joined));
    }
    runs.into_iter().filter(|(_, forecast)| forecast.changes).map(|(run, _)| run).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(segments: &[(u64, bool)]) -> Vec<(usize, usize)> {
        let forecasts = segments.iter().map(|&(bytes, changes)| Forecast { bytes, changes, period: 0 });
        runs(forecasts, 1000).into_iter().map(|run| (run.start, run.end)).collect()
    }

    #[test]
    fn small_segments_merge_and_large_unchanged_ones_stay() {
        assert_eq!(plan(&[(10, false), (20, false), (0, true)]), [(0, 3)]);
        assert_eq!(plan(&[(10, true), (800, false), (10, false)]), [(0, 1)]);
        assert_eq!(plan(&[(400, false), (150, false), (150, false)]), [(0, 3)]);
        assert_eq!(plan(&[(600, true), (600, true), (300, true)]), [(0, 1), (1, 3)]);
        assert_eq!(plan(&[(600, false), (600, false)]), []);
    }
}
