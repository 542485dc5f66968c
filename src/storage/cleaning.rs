//! What the cleaner remembers of a log. It is journaled and checkpointed with the log.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Beyond this, neighbours are joined, which keeps the earlier one's tombstones a little longer.
const MAX_SPANS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cleaning {
    /// Below this, each key occurs once.
    pub clean_below: i64,
    pub last_cleaned_ms: Option<i64>,
    /// In order; every tombstone and unexpired marker below `clean_below` is in one. Kafka stamps such times into
    /// the batches, which means rewriting segments that lose nothing.
    pub tombstones: Vec<TombstoneSpan>,
    /// Tombstones below this have gone, and markers below it go once their transactions have no record left.
    pub expired_below: i64,
    /// No marker that has been compacted lies below this. `None` until one has.
    pub markers_from: Option<i64>,
    /// The dirty records below this have been searched for tombstones...
    pub surveyed_below: i64,
    /// ...and this is the time of the oldest that was found.
    pub dirty_tombstone_ms: Option<i64>,
    /// Lets a compaction notice that the log was cut while it ran.
    pub truncations: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TombstoneSpan {
    pub offsets: Range<i64>,
    /// The earliest and the latest time at which one of them was first compacted.
    pub compacted_ms: (i64, i64),
}

impl Cleaning {
    /// A pass has compacted all below `below`, meeting `tombstones`, and removed those below `expired_below`.
    pub fn note_pass(&mut self, below: i64, expired_below: i64, tombstones: Option<Range<i64>>, now_ms: i64) {
        (self.clean_below, self.last_cleaned_ms) = (below, Some(now_ms));
        if below >= self.surveyed_below {
            self.dirty_tombstone_ms = None;
        }
        self.expired_below = self.expired_below.max(expired_below);
        self.narrow_tombstones(expired_below..below);
        let spans = &mut self.tombstones;
        spans.extend(tombstones.map(|offsets| TombstoneSpan { offsets, compacted_ms: (now_ms, now_ms) }));
        if spans.len() > MAX_SPANS
            && let Some(at) = (1..spans.len()).min_by_key(|&at| spans[at].compacted_ms.1 - spans[at - 1].compacted_ms.0)
        {
            let (later, joined) = (spans.remove(at), &mut spans[at - 1]);
            joined.offsets.end = later.offsets.end;
            joined.compacted_ms.1 = joined.compacted_ms.1.max(later.compacted_ms.1);
        }
    }

    pub(super) fn truncate(&mut self, end: i64) {
        self.clean_below = self.clean_below.min(end);
        self.surveyed_below = self.surveyed_below.min(end);
        self.expired_below = self.expired_below.min(end);
        self.markers_from.take_if(|first| *first >= end);
        self.narrow_tombstones(0..end);
        self.truncations = self.truncations.wrapping_add(1);
    }

    fn narrow_tombstones(&mut self, to: Range<i64>) {
        self.tombstones.retain_mut(|span| {
            span.offsets = span.offsets.start.max(to.start)..span.offsets.end.min(to.end);
            !span.offsets.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_passes_keep_few_spans_and_delay_no_tombstone_much() {
        let mut cleaning = Cleaning::default();
        (0..1000).for_each(|pass| cleaning.note_pass(pass + 1, 0, Some(pass..pass + 1), pass));
        assert_eq!(cleaning.tombstones.len(), MAX_SPANS);
        for offset in 0..1000 {
            let span = cleaning.tombstones.iter().find(|span| span.offsets.contains(&offset)).unwrap();
            assert!((offset..offset + 70).contains(&span.compacted_ms.1), "{span:?}");
        }
    }
}
