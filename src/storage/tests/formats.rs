//! What no fixture holds all of.

use crate::storage::cleaning::TombstoneSpan;
use crate::storage::state::{Change, KeptPart};
use crate::storage::transactions::OpenTransaction;
use crate::storage::{Cleaning, SegmentInfo};

#[test]
fn the_stored_form_of_a_change_does_not_change() {
    let info = SegmentInfo { base: 1, end: 2, size: 3, max_timestamp: 4, created_ms: 5, generation: 6, sealed: true };
    let kept = Some(KeptPart { info, last_block: vec![9] });
    let reopened = [(1, OpenTransaction { first_offset: 2, epoch: 3 })].into();
    let cleaning = Cleaning {
        clean_below: 1,
        last_cleaned_ms: Some(2),
        tombstones: vec![TombstoneSpan { offsets: 3..4, compacted_ms: (5, 6) }],
        expired_below: 7,
        markers_from: Some(8),
        surveyed_below: 9,
        dirty_tombstone_ms: Some(10),
        truncations: 11,
    };
    let forms: [(Change, &[u8]); 16] = [
        (Change::Create { topic: "t".into() }, &[0, 1, b't']),
        (Change::Begin { base: 1, created_ms: 2 }, &[1, 2, 4]),
        (Change::Seal, &[2]),
        (Change::Prefix { base: 1, position: 3, bytes: vec![9] }, &[3, 2, 3, 1, 9]),
        (Change::Start { offset: 1 }, &[4, 2]),
        (Change::Truncate { end: 1, kept, reopened }, &[5, 2, 1, 2, 4, 3, 8, 10, 6, 1, 1, 9, 1, 2, 4, 6]),
        (Change::Delete, &[6]),
        (Change::Swept { staged: 1, dropped: 2 }, &[7, 1, 2]),
        (Change::Removed, &[8]),
        (Change::Replace { count: 1, info, token: 2 }, &[9, 1, 2, 4, 3, 8, 10, 6, 1, 2]),
        (Change::Cleaned(cleaning), &[10, 2, 1, 4, 1, 6, 8, 10, 12, 14, 1, 16, 18, 1, 20, 11]),
        (Change::DropEmpty, &[11]),
        (Change::Committed { offset: 1 }, &[12, 2]),
        (Change::Horizon { offset: 1 }, &[13, 2]),
        (Change::Epoch { epoch: 1, offset: 2 }, &[14, 2, 4]),
        (Change::Rank(1), &[15, 2]),
    ];
    for (change, form) in forms {
        assert_eq!(postcard::to_stdvec(&change).unwrap(), form, "{change:?}");
    }
}
