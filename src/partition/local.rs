//! This broker's replica of one partition, on the shard that owns it: its log, and the rules that govern it.

use std::cell::{Cell, Ref, RefCell};
use std::cmp::Ordering;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::agenda::Entry;
use super::replica::{FetchNumber, Replica, Terms};
use super::watchers::Watchers;
use super::{Alarm, Isolation, PartitionError, Partitions};
use crate::config::TopicConfig;
use crate::metrics::Replicating;
use crate::runtime::{Event, timeout};
use crate::storage::{Log, LogId, Observer, Progress, ReadError, ReadLimits, Records, StorageError};

/// Places above the high watermark whose bytes are remembered. Further ones are merged into the last.
const MAX_UNCOMMITTED: usize = 64;

/// What the cluster's metadata says of a partition.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub id: LogId,
    pub topic: Arc<str>,
    pub config: Arc<TopicConfig>,
    pub terms: Terms,
    /// Whether clients can hear of it from other brokers, and so before this one does.
    pub has_peers: bool,
}

pub struct Partition {
    pub(super) log: Rc<Log>,
    pub(super) assignment: RefCell<Assignment>,
    pub(super) replica: RefCell<Replica>,
    uncommitted: RefCell<VecDeque<Progress>>,
    pub(super) replicating: RefCell<Replicating>,
    /// Of the high watermark, and of the last stable offset.
    watchers: Watchers,
    stable_watchers: Watchers,
    /// The log start, last stable offset and high watermark that they last heard of.
    shown: Cell<[i64; 3]>,
    /// Told whenever the replica may have changed.
    pub(super) changed: Event,
    /// The links to its followers, by broker, or to its leader.
    pub(super) links: RefCell<Vec<(i32, Rc<Entry>)>>,
    pub(super) upkeep: Rc<Entry>,
    repair: Rc<Entry>,
    /// Records appended since `flush.messages` last asked for a sync.
    pub(super) unflushed: Cell<u64>,
    /// When a batch was last turned away, or may have been.
    pub(super) refused_at: Cell<Option<Instant>>,
    /// When it last got another leader, or may have.
    pub(super) leader_changed_at: Cell<Option<Instant>>,
    /// Picks this partition's part of `segment.jitter.ms`.
    jitter_seed: u64,
    /// So that a client which retries a failing read does not flood the broker's log.
    last_read_failure: RefCell<Option<StorageError>>,
}

impl Partition {
    pub(super) fn new(log: Rc<Log>, assignment: Assignment, fetches: FetchNumber, table: &Partitions) -> Rc<Self> {
        let replica = Replica::new(assignment.terms.clone(), log.committed(), fetches, &*log);
        let visible = Progress { offset: replica.high_watermark(), ..log.synced() };
        let partition = Rc::new_cyclic(|this| Self {
            replica: RefCell::new(replica),
            log,
            refused_at: Cell::new(assignment.has_peers.then(Instant::now)),
            leader_changed_at: Cell::new(assignment.has_peers.then(Instant::now)),
            assignment: RefCell::new(assignment),
            uncommitted: RefCell::default(),
            replicating: RefCell::default(),
            watchers: Watchers::new(visible),
            stable_watchers: Watchers::new(visible),
            shown: Cell::default(),
            changed: Event::default(),
            links: RefCell::default(),
            upkeep: Entry::new(&table.upkeep, this.clone()),
            repair: Entry::new(&table.repairs, this.clone()),
            unflushed: Cell::new(0),
            jitter_seed: fastrand::u64(..),
            last_read_failure: RefCell::new(None),
        });
        partition.log.observe(Rc::downgrade(&partition) as _);
        partition.check_health();
        partition
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn config(&self) -> Ref<'_, TopicConfig> {
        Ref::map(self.assignment.borrow(), |assignment| &*assignment.config)
    }

    pub fn replica(&self) -> Ref<'_, Replica> {
        self.replica.borrow()
    }

    pub fn leader_epoch(&self) -> i32 {
        self.replica().info().leader_epoch
    }

    pub fn is_leader(&self) -> bool {
        self.replica().is_leader()
    }

    /// Consumers see the records below this.
    pub fn high_watermark(&self) -> i64 {
        self.replica().high_watermark()
    }

    pub(super) fn reassign(&self, assignment: Assignment) {
        let role = || (self.leader_epoch(), self.is_leader(), self.replica().is_readable_follower());
        let before = role();
        self.count_changes(&assignment.terms.info);
        // A producer's first batch may still be on its way to the last leader.
        if assignment.has_peers && assignment.terms.info.leader != self.replica().info().leader {
            self.refused_at.set(Some(Instant::now()));
            self.leader_changed_at.set(self.refused_at.get());
        }
        self.replica.borrow_mut().assign(assignment.terms.clone(), &*self.log);
        self.assignment.replace(assignment);
        if role() != before {
            self.wake_watchers();
        }
        self.settle();
    }

    /// Ends its part in the cluster, and every wait on it. The log is left as it is.
    pub(super) fn retire(&self) {
        let mut assignment = self.assignment.borrow().clone();
        assignment.terms.is_live = false;
        self.reassign(assignment);
        self.wake_watchers();
    }

    /// Compares the leader epoch that a client believes current with ours. A negative one is not checked.
    pub fn check_epoch(&self, believed: i32) -> Result<(), PartitionError> {
        match believed.cmp(&self.leader_epoch()) {
            Ordering::Less if believed >= 0 => Err(PartitionError::FencedEpoch),
            Ordering::Greater => Err(PartitionError::UnknownEpoch),
            _ => Ok(()),
        }
    }

    pub fn check_leader(&self, believed_epoch: i32) -> Result<(), PartitionError> {
        self.check_epoch(believed_epoch)?;
        if self.is_leader() { Ok(()) } else { Err(PartitionError::NotLeader) }
    }

    /// How old the active segment may get.
    pub fn roll_age_ms(&self, config: &TopicConfig) -> i64 {
        match config.segment_jitter_ms.min(config.segment_ms) {
            ..=0 => config.segment_ms,
            jitter => config.segment_ms - (self.jitter_seed % jitter.unsigned_abs()) as i64,
        }
    }

    /// Reads from the batch that holds `offset`, or the next after it, within one segment.
    pub async fn read(&self, offset: i64, limits: ReadLimits) -> Result<Records, PartitionError> {
        let result = self.log.read(offset, limits).await;
        if let Err(ReadError::Storage(error)) = &result {
            self.note_read_failure(error);
        }
        Ok(result?)
    }

    pub(super) fn note_read_failure(&self, error: &StorageError) {
        if *error != StorageError::Closed && self.last_read_failure.replace(Some(error.clone())).as_ref() != Some(error)
        {
            tracing::error!("cannot read {}: {error}", self.log);
        }
        self.note_damage(error);
    }

    /// If `error` is about damage to one of its segments, has the replica repaired from another.
    pub fn note_damage(&self, error: &StorageError) {
        self.log.note_damage(error);
        self.check_health();
    }

    pub(super) fn check_health(&self) {
        let mut replica = self.replica.borrow_mut();
        // With nobody to hand over to or copy from, it serves what it can.
        let is_replicated = replica.info().replicas.len() > 1;
        let failure = self.log.store().check_writable().err().filter(|error| *error != StorageError::Closed);
        replica.set_unwritable(is_replicated && failure.is_some());
        if let Some(from) = self.log.damaged_from().filter(|_| is_replicated) {
            replica.note_damage(from);
            self.repair.raise();
        }
        drop(replica);
        self.settle();
    }

    /// Durably drops the records below `offset`, or below the high watermark if it is -1. Returns the new log start
    /// once the in-sync followers have it too.
    pub async fn delete_records(&self, offset: i64, patience: Duration) -> Result<i64, PartitionError> {
        self.check_leader(-1)?;
        let offset = if offset == -1 { self.high_watermark() } else { offset };
        if !(0..=self.high_watermark()).contains(&offset) {
            return Err(PartitionError::OutOfRange);
        }
        self.log.store().synced(self.log.advance_start(offset)?).await?;
        let everywhere = self.changed.wait_for(|| match self.check_leader(-1) {
            Ok(()) => self.replica().followers_start_at(offset).then(|| Ok(self.log.start())),
            Err(error) => Some(Err(error)),
        });
        timeout(patience, everywhere).await.unwrap_or(Err(PartitionError::TimedOut))
    }

    pub(super) fn watch(&self, alarm: &Arc<Alarm>, slot: usize, isolation: Isolation) {
        match isolation {
            Isolation::Uncommitted => self.watchers.add(alarm, slot),
            Isolation::Committed => self.stable_watchers.add(alarm, slot),
        }
    }

    pub(super) fn wake_watchers(&self) {
        self.watchers.wake(u32::MAX);
        self.stable_watchers.wake(u32::MAX);
    }

    /// Tells all who wait on the replica that it may have changed.
    pub(super) fn settle(&self) {
        let high_watermark = self.high_watermark();
        self.log.settle_transactions(high_watermark);
        self.replicating.borrow_mut().committed_below(high_watermark);
        let last_stable = self.last_stable_offset();
        let offsets = [self.log.start(), last_stable, high_watermark];
        let has_news = self.shown.replace(offsets) != offsets;
        self.watchers.show(high_watermark, has_news, || self.bytes_below(high_watermark));
        // The bytes of transactions that are still open count too, so a fetch may end a little early.
        self.stable_watchers.show(last_stable, has_news, || self.watchers.visible().bytes);
        self.changed.notify();
        if self.replica().info().replicas.len() > 1 || !self.replica().info().eligible.is_empty() {
            self.alert_links();
            self.upkeep.raise();
        }
    }

    pub(super) fn alert_links(&self) {
        self.links.borrow().iter().for_each(|(_, link)| link.raise());
    }

    fn bytes_below(&self, offset: i64) -> u64 {
        let mut uncommitted = self.uncommitted.borrow_mut();
        let passed = std::iter::from_fn(|| uncommitted.pop_front_if(|place| place.offset <= offset));
        let known = passed.chain([self.log.synced(), self.log.written(), self.log.appended()]);
        known.filter(|place| place.offset <= offset).map(|place| place.bytes).max().unwrap_or(0)
    }
}

impl Observer for Partition {
    fn progressed(&self) {
        self.replica.borrow_mut().advance(&*self.log);
        let synced = self.log.synced();
        let stored = if self.config().write_caching { self.log.written() } else { synced };
        self.replicating.borrow_mut().stored_below(stored.offset);
        if synced.offset > self.high_watermark() {
            let mut uncommitted = self.uncommitted.borrow_mut();
            uncommitted.truncate(MAX_UNCOMMITTED - 1);
            uncommitted.push_back(synced);
        }
        if self.log.damaged_from().is_some() { self.check_health() } else { self.settle() }
    }
}
