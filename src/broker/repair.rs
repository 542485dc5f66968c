//! Repairing damaged replicas from other brokers, without giving up a record that none of them can supply.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::Shard;
use super::questions::Ask;
use crate::partition::{LogId, Partition, ReadLimits};
use crate::runtime::{Budget, in_background, sleep, spawn};
use crate::storage::{Lender, MendError, StorageError};

/// On one shard. Each holds a few megabytes.
const CONCURRENT_REPAIRS: usize = 2;
const LOAN_BYTES: usize = 1 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// An attempt can read and write a whole segment.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Earlier attempts often fail only because the cluster has yet to hear of the damage.
const PAUSE_WORTH_TELLING: Duration = Duration::from_secs(1);

/// Asks a replica, in sync or not, for its first batches among `offsets`.
#[derive(Serialize, Deserialize)]
pub struct Lend {
    id: LogId,
    topic: Arc<str>,
    offsets: Range<i64>,
}

impl Ask for Lend {
    /// Checked batches, and the offset at which to go on. That is not above the one asked for where its log ends.
    type Answer = Option<(Vec<u8>, i64)>;

    async fn answer(self, here: Rc<Shard>) -> Self::Answer {
        let Self { id, topic, offsets } = self;
        let read = async move |shard: Rc<Shard>| {
            let partition = shard.partitions.get(id).ok()?;
            let (from, below) = (offsets.start.max(partition.log().start()), offsets.end.min(partition.log().end()));
            if from >= below {
                return Some((Vec::new(), below));
            }
            let limits = ReadLimits { below, max_bytes: LOAN_BYTES, at_least_one: true, splice: false };
            match in_background(async move { partition.read(from, limits).await }).await.ok()? {
                records if !records.is_empty() => Some((records.pieces.concat(), records.next)),
                nothing => (!nothing.more).then(|| (Vec::new(), below)),
            }
        };
        here.node.on_shard(here.node.owner(&topic, id.partition), read).await
    }
}

struct OtherReplica<'a> {
    shard: &'a Rc<Shard>,
    partition: &'a Partition,
    broker: i32,
    has_failed: Cell<bool>,
}

impl Lender for OtherReplica<'_> {
    async fn lend(&self, offsets: Range<i64>) -> Option<(Bytes, i64)> {
        let log = self.partition.log();
        let answer = self.shard.ask_peer(self.broker, Lend { id: log.id, topic: log.topic.clone(), offsets }).await;
        let loan = answer.ok().flatten().map(|(bytes, next)| (bytes.into(), next));
        self.has_failed.set(self.has_failed.get() || loan.is_none());
        loan
    }
}

impl OtherReplica<'_> {
    /// Whether it can read all that it has of `offsets`.
    async fn can_supply(&self, mut offsets: Range<i64>) -> bool {
        while !offsets.is_empty() {
            match self.lend(offsets.clone()).await {
                Some((_, next)) if next > offsets.start => offsets.start = next,
                at_its_end => return at_its_end.is_some(),
            }
        }
        true
    }
}

impl Shard {
    pub(super) async fn repair_replicas(self: Rc<Self>) {
        let (agenda, turns) = (self.partitions.repairs.clone(), Budget::new(CONCURRENT_REPAIRS));
        let under_way = Rc::<RefCell<FxHashSet<LogId>>>::default();
        loop {
            let id = agenda.changed.wait_for(|| agenda.take_next()).await.log().id;
            if under_way.borrow_mut().insert(id) {
                let (shard, turns, under_way) = (self.clone(), turns.clone(), under_way.clone());
                spawn(in_background(async move {
                    shard.repair(id, &turns).await;
                    under_way.borrow_mut().remove(&id);
                }));
            }
        }
    }

    async fn repair(self: &Rc<Self>, id: LogId, turns: &Rc<Budget>) {
        let damaged = || self.partitions.get(id).ok().filter(|partition| partition.needs_repair());
        let (mut pause, mut told) = (FIRST_PAUSE, None);
        damaged().inspect(|partition| tracing::warn!("repairing {} from its other replicas", partition.log()));
        while let Some(partition) = damaged() {
            let turn = turns.reserve(1).await;
            let outcome = self.try_to_repair(&partition).await;
            drop(turn);
            match outcome {
                Ok(()) => self.claims.cancel(id),
                Err(MendError::Storage(StorageError::Closed)) => {}
                Err(error) if pause >= PAUSE_WORTH_TELLING && told.as_ref() != Some(&error) => {
                    tracing::error!("cannot repair {} yet, so it keeps all that it has: {error}", partition.log());
                    told = Some(error);
                }
                Err(_) => {}
            }
            if partition.needs_repair() {
                drop(partition);
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }

    async fn try_to_repair(self: &Rc<Self>, partition: &Rc<Partition>) -> Result<(), MendError> {
        let (info, log) = (partition.replica().info().clone(), partition.log());
        let is_lender = |&broker: &i32| {
            broker != self.node.config.node_id && self.with_image(|image| image.live_incarnation(broker).is_some())
        };
        let lender = |broker| OtherReplica { shard: self, partition, broker, has_failed: Cell::new(false) };
        let mut lenders: Vec<_> = info.replicas.iter().copied().filter(is_lender).map(lender).collect();
        lenders.sort_by_key(|lender| !info.is_trusted(lender.broker));
        let lack = match log.mend(&lenders).await {
            Ok(()) => {
                partition.note_mended();
                return Ok(());
            }
            Err(lack @ MendError::Lacking(_)) => lack,
            Err(error) => return Err(error),
        };
        // If the leader answered, and its batches did not fit, the two logs differ there.
        let discard = partition.possible_discard().ok_or(lack.clone())?;
        match lenders.iter().find(|lender| lender.broker == discard.leader && !lender.has_failed.get()) {
            Some(leader) if leader.can_supply(discard.from..log.end()).await => {
                partition.discard(discard, self.replication.now()).await;
                Ok(())
            }
            _ => Err(lack),
        }
    }
}
