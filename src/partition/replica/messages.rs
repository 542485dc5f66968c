//! What a follower and its leader say to each other about one partition.
//!
//! Postcard numbers variants by position and names no field: add variants at the end, and change none.

use serde::{Deserialize, Serialize};

/// Names a standing fetch. A follower's numbers only rise, so whatever is about an older fetch can be ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FetchNumber(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromFollower {
    /// Asks for everything from `offset` on, as it comes. `last_epoch` is that of the record before it.
    Fetch {
        fetch: FetchNumber,
        leader_epoch: i32,
        offset: i64,
        last_epoch: Option<i32>,
    },
    Report {
        fetch: FetchNumber,
        report: Report,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The latest that the follower knew of. A report lets it into the ISR only while that is current.
    pub partition_epoch: i32,
    pub written: i64,
    pub synced: i64,
    pub log_start: i64,
    pub clean_below: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromLeader {
    /// The two disagree about who leads, or the leader cannot read its log.
    Refused {
        fetch: FetchNumber,
    },
    /// The newest epoch that both logs may share ends at `end` in the leader's.
    Diverged {
        fetch: FetchNumber,
        epoch: i32,
        end: i64,
    },
    Records {
        fetch: FetchNumber,
        delivery: Delivery,
    },
}

/// Comes with all the batches in `from..next`, which may be none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub from: i64,
    pub next: i64,
    /// Each epoch that begins in that range, and where. Compaction may have removed the batches that would tell.
    pub epochs: Vec<(i32, i64)>,
    pub marks: Marks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub high_watermark: i64,
    pub log_start: i64,
    /// See [`super::LogView::horizon`].
    pub horizon: i64,
    /// Every replica has compacted below this.
    pub all_clean_below: i64,
}
