//! A partition's log in memory, with the states that a crash could leave of it.

use std::collections::VecDeque;
use std::rc::Rc;

use super::plan::Sabotage;
use super::transfers::{Content, Ledger};
use crate::partition::replica::{Copying, LogView};
use crate::storage::Epochs;

/// Stands for a batch. `id` is unique in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub base: i64,
    pub next: i64,
    pub epoch: i32,
    pub id: u64,
    /// Compaction takes it away.
    pub key: Option<u8>,
    pub is_tombstone: bool,
    pub content: Content,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub batches: Vec<Batch>,
    pub start: i64,
    pub end: i64,
    pub committed: i64,
    pub ledger: Rc<Ledger>,
    epochs: Epochs,
    horizon: i64,
    clean_below: i64,
}

pub struct Log {
    now: Rc<State>,
    /// The synced state, then each written one.
    stored: VecDeque<Rc<State>>,
    sabotage: Option<Sabotage>,
}

impl Log {
    pub fn new(sabotage: Option<Sabotage>) -> Self {
        let now = Rc::<State>::default();
        Self { stored: [now.clone()].into(), now, sabotage }
    }

    pub fn state(&self) -> &State {
        &self.now
    }

    pub fn change(&mut self) -> &mut State {
        Rc::make_mut(&mut self.now)
    }

    pub fn is_synced(&self) -> bool {
        Rc::ptr_eq(&self.stored[0], &self.now)
    }

    /// Syncs what is written, and writes the rest.
    pub fn turn_round(&mut self) {
        self.stored.drain(..self.stored.len() - 1);
        if !self.is_synced() {
            self.stored.push_back(self.now.clone());
        }
    }

    pub fn sync_all(&mut self) {
        self.stored = [self.now.clone()].into();
    }

    pub fn crash(&mut self, loses_power: bool, random: &mut fastrand::Rng) {
        self.stored.push_back(self.now.clone());
        let safe = if loses_power { 0 } else { self.stored.len() - 2 };
        self.now = self.stored[random.usize(safe..self.stored.len())].clone();
        // A start syncs what it recovers, but a power cut may come before the start.
        self.stored.truncate(1);
        match loses_power {
            true => self.sync_all(),
            false => self.stored.push_back(self.now.clone()),
        }
    }

    pub fn append(&mut self, batch: Batch) {
        assert!(batch.base >= self.end(), "offsets only go up");
        let state = self.change();
        state.epochs.observe(batch.epoch, batch.base);
        if batch.content != Content::Plain {
            Rc::make_mut(&mut state.ledger).observe(&batch);
        }
        state.batches.push(batch);
        state.end = batch.next;
    }

    pub fn read(&self, offset: i64, limit: usize) -> Vec<Batch> {
        let batches = &self.now.batches;
        batches[batches.partition_point(|batch| batch.next <= offset)..].iter().take(limit).copied().collect()
    }

    pub fn copy(&mut self, copying: &Copying, batches: &[Batch]) {
        self.advance_start(copying.skip_to);
        if copying.horizon != self.now.horizon {
            self.change().horizon = copying.horizon;
        }
        let mut epochs = copying.epochs.iter().peekable();
        for &batch in batches {
            while let Some(&(epoch, offset)) = epochs.next_if(|&&(_, offset)| offset < batch.base) {
                self.change().epochs.observe(epoch, offset);
            }
            self.append(batch);
        }
        self.advance_start(copying.log_start);
    }

    pub fn advance_start(&mut self, offset: i64) {
        if offset > self.start() {
            let state = self.change();
            if offset > state.end {
                (state.epochs, state.end) = (Epochs::default(), offset);
            }
            state.start = offset;
            state.epochs.forget_before(offset);
            state.batches.retain(|batch| batch.next > offset);
        }
    }

    pub fn truncate(&mut self, offset: i64) {
        if offset < self.end() {
            let end = self.read(offset, 1).first().map_or(offset, |dropped| dropped.base.min(offset));
            let state = self.change();
            state.batches.retain(|batch| batch.next <= end);
            state.epochs.truncate(end);
            Rc::make_mut(&mut state.ledger).truncate(end, &state.batches);
            state.end = end;
            for mark in [&mut state.start, &mut state.committed, &mut state.clean_below] {
                *mark = end.min(*mark);
            }
            self.sync_all();
        }
    }

    /// Keeps each key's last batch below `below`, but no tombstone that an earlier pass met below `expire_below`.
    pub fn compact(&mut self, below: i64, expire_below: i64) {
        let below = below.min(self.stored[0].end);
        let count = self.now.batches.partition_point(|batch| batch.next <= below);
        let Some(&last) = self.now.batches[..count].last() else { return };
        let state = self.change();
        let (expire_below, mut seen) = (expire_below.min(state.clean_below), 0_u64);
        for batch in state.batches[..count].iter_mut().rev() {
            let Some(key) = batch.key else { continue };
            let has_expired = batch.is_tombstone && batch.next <= expire_below;
            if has_expired {
                state.horizon = state.horizon.max(batch.next);
            }
            if has_expired || seen & 1 << key != 0 {
                batch.key = None;
            }
            seen |= 1 << key;
        }
        // The last header stays, so that readers reach the end.
        state.batches.retain(|batch| batch.key.is_some() || batch.base >= last.base);
        state.clean_below = state.clean_below.max(last.next);
    }
}

impl LogView for Log {
    fn start(&self) -> i64 {
        self.now.start
    }

    fn end(&self) -> i64 {
        self.now.end
    }

    fn written(&self) -> i64 {
        self.stored.back().unwrap().end
    }

    fn synced(&self) -> i64 {
        if self.sabotage == Some(Sabotage::SkipSync) { self.written() } else { self.stored[0].end }
    }

    fn last_epoch(&self) -> Option<i32> {
        self.now.epochs.latest().filter(|_| self.start() < self.end() && self.sabotage != Some(Sabotage::HideEpochs))
    }

    fn end_of_epoch(&self, epoch: i32) -> (i32, i64) {
        self.now.epochs.end_of(epoch, self.end())
    }

    fn epochs_between(&self, from: i64, to: i64) -> Vec<(i32, i64)> {
        self.now.epochs.between(from, to)
    }

    fn horizon(&self) -> i64 {
        if self.sabotage == Some(Sabotage::ForgetHorizon) { 0 } else { self.now.horizon }
    }

    fn clean_below(&self) -> i64 {
        self.now.clean_below.max(self.start())
    }
}
