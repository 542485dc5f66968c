//! The transactional ids of one partition of `__transaction_state`, as a state machine without I/O.
//!
//! A step changes memory at once and leaves the records that say so in its [`Output`]. Should they fail to be
//! stored, the coordinator is ahead of its log: drop it, and load a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::entry::Entry;
use super::records::{self, Producer, State, Transaction};
use super::weight;
use crate::config::TransactionConfig;
use crate::coordinator::{Malformed, Name, Now, Replay, Room};

pub type Output = crate::coordinator::Output<Decision>;

/// An outcome that every partition of its transaction must be told. [`Transactions::markers_written`] reports that
/// done, to the coordinator that decided and to no later one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub transactional_id: Name,
    pub producer: Producer,
    pub commit: bool,
    pub coordinator_epoch: i32,
    /// Whether the epoch is above that of the transaction's records.
    pub bumped_epoch: bool,
    pub partitions: Vec<(Arc<str>, i32)>,
}

/// Why a request was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    Refused(ResponseError),
    /// Ask again once the id's markers are written.
    AwaitsMarkers,
    /// Ask again after [`Transactions::supply_producer_id`].
    NeedsProducerId,
}

impl From<ResponseError> for Setback {
    fn from(error: ResponseError) -> Self {
        Self::Refused(error)
    }
}

pub struct Coordinator(Transactions);

/// The requests that a coordinator serves. It is lent only by [`Coordinator::step`], so that no caller can change
/// it and overlook the records.
pub struct Transactions {
    pub(super) ids: BTreeMap<Name, Entry>,
    /// So that looking for timeouts need not visit idle ids.
    ongoing: BTreeSet<Name>,
    pub(super) config: TransactionConfig,
    pub(super) max_batch_bytes: usize,
    /// The leader epoch of the partition, by which markers of earlier coordinators are refused.
    epoch: i32,
    pub(super) spare_producer_id: Option<i64>,
    pub(super) room: Room,
    pub(super) now: Now,
    timeout_check: Option<Duration>,
    expiry_check: Option<Duration>,
    output: Output,
}

impl Coordinator {
    pub fn step<T>(&mut self, now: Now, input: impl FnOnce(&mut Transactions) -> T) -> (T, Output) {
        let this = &mut self.0;
        this.now = now;
        let answer = input(this);
        let after = |interval| now.steady.saturating_add(interval);
        if !this.ongoing.is_empty() {
            this.timeout_check.get_or_insert(after(this.config.timeout_check_interval));
        }
        if !this.ids.is_empty() {
            this.expiry_check.get_or_insert(after(this.config.expiry_check_interval));
        }
        (answer, std::mem::take(&mut this.output))
    }

    /// When [`Transactions::run_timers`] next has work, on the steady clock.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.0.timeout_check.into_iter().chain(self.0.expiry_check).min()
    }
}

impl Transactions {
    pub fn run_timers(&mut self) {
        let now = self.now.steady;
        if self.timeout_check.take_if(|due| *due <= now).is_some() {
            self.abort_timed_out();
        }
        if self.expiry_check.take_if(|due| *due <= now).is_some() {
            self.expire_idle();
        }
    }

    pub fn set_max_batch_bytes(&mut self, bytes: usize) {
        self.max_batch_bytes = bytes;
    }

    /// Takes an id that the cluster has never handed out.
    pub fn supply_producer_id(&mut self, id: i64) {
        self.spare_producer_id = Some(id);
    }

    pub fn markers_written(&mut self, decision: &Decision) {
        let id = &decision.transactional_id;
        if let Some(entry) = self.ids.get_mut(id).filter(|entry| entry.stored.state.awaits_markers()) {
            entry.complete();
            self.store(id);
        }
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.ids.get(id).map(|entry| &entry.stored)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Name, &Transaction)> {
        self.ids.iter().map(|(id, entry)| (id, &entry.stored))
    }

    /// How many transactions are open, and when the oldest began.
    pub fn open_since(&self) -> (usize, Option<i64>) {
        (self.ongoing.len(), self.ongoing.iter().filter_map(|id| self.get(id)).map(|it| it.started_at).min())
    }

    /// Writes down an entry that has changed, and starts what follows from its state.
    pub(super) fn store(&mut self, id: &str) {
        let Some(entry) = self.ids.get_mut(id) else { return };
        entry.stored.updated_at = self.now.unix_ms;
        let record = entry.stored.record(id);
        self.output.write(record);
        self.output.may_split_batch();
        self.follow_up(id);
    }

    fn follow_up(&mut self, id: &str) {
        let Some((id, Entry { stored, .. })) = self.ids.get_key_value(id) else { return };
        match stored.state {
            State::Ongoing => self.ongoing.insert(id.clone()),
            _ => self.ongoing.remove(id),
        };
        if stored.state.awaits_markers() {
            let partitions = stored.partitions.iter();
            let partitions = partitions.flat_map(|(topic, all)| all.iter().map(|number| (topic.clone(), *number)));
            self.output.effects.push(Decision {
                transactional_id: id.clone(),
                producer: stored.producer,
                commit: stored.state == State::PrepareCommit,
                coordinator_epoch: self.epoch,
                bumped_epoch: stored.end_bumped_epoch,
                partitions: partitions.collect(),
            });
        }
    }

    fn abort_timed_out(&mut self) {
        for id in self.ongoing.clone() {
            let Some(entry) = self.ids.get_mut(&id) else { continue };
            // The clock of an earlier coordinator may have been ahead, and readers must not wait for ours to catch up.
            entry.stored.started_at = entry.stored.started_at.min(self.now.unix_ms);
            let Transaction { started_at, timeout_ms, .. } = entry.stored;
            if started_at.saturating_add(timeout_ms.into()) < self.now.unix_ms {
                tracing::info!("the transaction of {id:?} is aborted: it was open for more than {timeout_ms} ms");
                entry.decide(false, true);
                self.store(&id);
            }
        }
    }

    fn expire_idle(&mut self) {
        let idle_since = self.now.unix_ms.saturating_sub(self.config.id_expiration_ms);
        self.ids.retain(|id, Entry { stored, .. }| {
            let is_busy = stored.state == State::Ongoing || stored.state.awaits_markers();
            let expired = !is_busy && stored.updated_at <= idle_since;
            if expired {
                self.output.write(records::tombstone(id));
                self.output.may_split_batch();
            }
            !expired
        });
    }
}

/// Rebuilds a coordinator from its log, which compaction may have thinned.
#[derive(Default)]
pub struct Loader {
    ids: BTreeMap<Name, Entry>,
}

impl Replay for Loader {
    fn record(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        match records::decode(key, value)? {
            Some((id, Some(stored))) => drop(self.ids.insert(Name::new(id), Entry::loaded(stored))),
            Some((id, None)) => drop(self.ids.remove(id)),
            None => {}
        }
        Ok(())
    }
}

impl Loader {
    /// The output repeats each decision whose markers an earlier coordinator may not have written.
    pub fn finish(
        self,
        config: TransactionConfig,
        max_batch_bytes: usize,
        epoch: i32,
        now: Now,
    ) -> (Coordinator, Output) {
        let ids: Vec<Name> = self.ids.keys().cloned().collect();
        let mut coordinator = Coordinator(Transactions {
            room: Room::new(config.max_state_bytes, weight::of_ids(&self.ids), now.steady),
            ids: self.ids,
            ongoing: BTreeSet::new(),
            config,
            max_batch_bytes,
            epoch,
            spare_producer_id: None,
            now,
            timeout_check: None,
            expiry_check: None,
            output: Output::default(),
        });
        let ((), output) = coordinator.step(now, |transactions| ids.iter().for_each(|id| transactions.follow_up(id)));
        (coordinator, output)
    }
}
