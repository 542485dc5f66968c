//! Where a request's time goes. Each stage is timed where it ends, and not where its request is next looked at, which
//! on a pipelined connection can be much later.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Latency, turn_began};

/// For each partition. Further batches are not timed.
const MAX_REPLICATING: usize = 64;

#[derive(Clone, Copy)]
pub enum Stage {
    Queue,
    Journal,
    Sync,
    Replication,
    Send,
    SendFetched,
}

/// The API and the name of each `Stage`, in order.
const LABELS: [(&str, &str); 6] = [
    ("Produce", "queue"),
    ("Produce", "journal"),
    ("Produce", "sync"),
    ("Produce", "replication"),
    ("Produce", "send"),
    ("Fetch", "send"),
];

#[derive(Clone, Default)]
pub struct Stages([Latency; LABELS.len()]);

thread_local! {
    static STAGES: RefCell<Stages> = RefCell::default();
}

pub fn time_stage(stage: Stage, duration: Duration, times: u32) {
    STAGES.with_borrow_mut(|all| all.0[stage as usize].record(duration, times));
}

impl Stages {
    pub fn of_this_thread() -> Self {
        STAGES.with_borrow(Clone::clone)
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| own.add(other));
    }

    pub fn labelled(&self) -> impl Iterator<Item = ((&str, &str), &Latency)> {
        LABELS.into_iter().zip(&self.0)
    }
}

/// The requests that wait for one round of a journal.
#[derive(Default)]
pub struct RoundTimer {
    appended: Vec<Instant>,
    awaiting_sync: u32,
}

pub struct SyncTimer(Option<(Instant, u32)>);

impl RoundTimer {
    pub fn join(&mut self, appended: Instant, awaits_sync: bool) {
        self.appended.push(appended);
        self.awaiting_sync += u32::from(awaits_sync);
    }

    /// The time, unless nobody waits.
    pub fn now(&self) -> Option<Instant> {
        (!self.appended.is_empty()).then(Instant::now)
    }

    /// `synced_from` is when the write began, if it synced too. All of such a write counts as the sync.
    pub fn written(self, synced_from: Option<Instant>) -> SyncTimer {
        if self.appended.is_empty() {
            return SyncTimer(None);
        }
        let written = synced_from.unwrap_or_else(turn_began);
        self.appended.iter().for_each(|&appended| time_stage(Stage::Journal, written - appended, 1));
        SyncTimer((self.awaiting_sync > 0).then_some((written, self.awaiting_sync)))
    }
}

impl SyncTimer {
    pub fn synced(self) {
        if let Some((written, waiting)) = self.0 {
            time_stage(Stage::Sync, turn_began() - written, waiting);
        }
    }
}

/// A leader's batches that wait for followers: the offset after each, and when the leader itself had stored it.
#[derive(Default)]
pub struct Replicating(VecDeque<(i64, Option<Instant>)>);

impl Replicating {
    pub fn appended(&mut self, end: i64) {
        if self.0.len() < MAX_REPLICATING {
            self.0.push_back((end, None));
        }
    }

    pub fn stored_below(&mut self, offset: i64) {
        let waiting = self.0.iter_mut().rev().take_while(|(_, stored)| stored.is_none());
        waiting.filter(|(end, _)| *end <= offset).for_each(|(_, stored)| *stored = Some(turn_began()));
    }

    pub fn committed_below(&mut self, offset: i64) {
        while let Some((_, stored)) = self.0.pop_front_if(|(end, _)| *end <= offset) {
            time_stage(Stage::Replication, stored.map_or(Duration::ZERO, |stored| turn_began() - stored), 1);
        }
    }
}
