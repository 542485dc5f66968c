//! The rules of replication for one replica of one partition. Nothing here does I/O or reads a clock, so a
//! simulation drives the same code.

mod follower;
mod leader;
mod messages;

use std::ops::RangeInclusive;
use std::time::Duration;

use self::follower::Following;
pub use self::follower::{Copying, Step};
use self::leader::Leading;
pub use self::leader::{Refusal, Wanted};
pub use self::messages::{FetchNumber, FromFollower, FromLeader};
use super::{Incarnation, NO_LEADER, PartitionInfo, Wish};

/// A wish that the controller has not acted on by then is sent again.
const WISH_INTERVAL: Duration = Duration::from_millis(500);

/// What the rules need to know of the replica's log.
pub trait LogView {
    fn start(&self) -> i64;
    fn end(&self) -> i64;
    fn written(&self) -> i64;
    fn synced(&self) -> i64;
    fn last_epoch(&self) -> Option<i32>;
    /// The newest epoch that is not above `epoch`, and the offset at which it ends.
    fn end_of_epoch(&self, epoch: i32) -> (i32, i64);
    /// The epochs that begin in `from..to`, and where.
    fn epochs_between(&self, from: i64, to: i64) -> Vec<(i32, i64)>;
    /// Tombstones below this may have been removed, and the log holds nothing that they delete.
    fn horizon(&self) -> i64;
    fn clean_below(&self) -> i64;
}

/// What the metadata says to this replica.
#[derive(Clone, Debug)]
pub struct Terms {
    pub info: PartitionInfo,
    pub broker: i32,
    /// Whether this process is that broker, and is not fenced. Otherwise it neither leads nor follows.
    pub is_live: bool,
    pub min_insync_replicas: usize,
    pub write_caching: bool,
    pub lag_time_max: Duration,
}

enum Role {
    Idle,
    Leading(Leading),
    Following(Following),
}

#[derive(Clone, Copy)]
struct Damage {
    from: i64,
    /// Until the partition has left this epoch, a report from before the damage could still get it into the ISR.
    partition_epoch: i32,
}

pub struct Replica {
    terms: Terms,
    role: Role,
    high_watermark: i64,
    /// The epochs in which it last led, and the high watermark that it had reached then.
    led: Option<(RangeInclusive<i32>, i64)>,
    all_clean_below: i64,
    last_fetch: FetchNumber,
    /// While the log is being cut, new terms wait.
    is_cutting: bool,
    deferred: Option<Terms>,
    damage: Option<Damage>,
    is_unwritable: bool,
    wish_due: Duration,
}

impl Replica {
    /// `committed` is a high watermark that was stored. `fetches_above` exceeds the numbers of any earlier replica of
    /// this partition in this process.
    pub fn new(terms: Terms, committed: i64, fetches_above: FetchNumber, log: &impl LogView) -> Self {
        let mut replica = Self {
            terms,
            role: Role::Idle,
            high_watermark: committed.clamp(log.start(), log.end()),
            led: None,
            all_clean_below: 0,
            last_fetch: fetches_above,
            is_cutting: false,
            deferred: None,
            damage: None,
            is_unwritable: false,
            wish_due: Duration::ZERO,
        };
        replica.take_role(log);
        replica
    }

    pub fn assign(&mut self, terms: Terms, log: &impl LogView) {
        if self.is_cutting {
            return self.deferred = Some(terms);
        }
        let before = std::mem::replace(&mut self.terms, terms);
        if before.info.partition_epoch != self.terms.info.partition_epoch {
            self.wish_due = Duration::ZERO;
        }
        let Terms { info, broker, is_live, .. } = &self.terms;
        // With no epoch in between, nobody else has led, and nothing was cut from this log.
        let still_leads = *is_live && info.leader == *broker && info.leader_epoch <= before.info.leader_epoch + 1;
        match &mut self.role {
            Role::Leading(leading) if still_leads => {
                leading.reassign(&self.terms, info.leader_epoch != before.info.leader_epoch);
                self.advance(log);
            }
            Role::Leading(leading) => {
                self.led = Some((leading.first_epoch..=before.info.leader_epoch, self.high_watermark));
                self.take_role(log);
            }
            _ if (before.info.leader_epoch, before.is_live) != (info.leader_epoch, *is_live) => self.take_role(log),
            _ => {}
        }
    }

    fn take_role(&mut self, log: &impl LogView) {
        self.role = match self.terms.info.leader {
            leader if leader == NO_LEADER || !self.terms.is_live => Role::Idle,
            leader if leader == self.terms.broker => Role::Leading(Leading::new(&self.terms, log.end())),
            _ => Role::Following(Following::default()),
        };
        self.advance(log);
    }

    pub fn info(&self) -> &PartitionInfo {
        &self.terms.info
    }

    pub fn is_leader(&self) -> bool {
        matches!(self.role, Role::Leading(_))
    }

    pub fn is_cutting(&self) -> bool {
        self.is_cutting
    }

    /// All below this is committed.
    pub fn high_watermark(&self) -> i64 {
        self.high_watermark
    }

    /// A tombstone at or above this is still needed by some replica.
    pub fn all_clean_below(&self) -> i64 {
        if self.terms.info.replicas.len() == 1 { i64::MAX } else { self.all_clean_below }
    }

    /// The log cannot be trusted from `from` on. The replica resigns, until that part is mended or cut off.
    pub fn note_damage(&mut self, from: i64) {
        let partition_epoch = self.terms.info.partition_epoch;
        let damage = self.damage.get_or_insert(Damage { from, partition_epoch });
        damage.from = damage.from.min(from);
    }

    pub fn is_damaged(&self) -> bool {
        self.damage.is_some()
    }

    /// The log is again what it was.
    pub fn forget_damage(&mut self) {
        self.damage = None;
        self.fetch_anew();
    }

    /// While its log takes no writes, the replica stays out of the ISR, unless it is the last in it.
    pub fn set_unwritable(&mut self, is_unwritable: bool) {
        if std::mem::replace(&mut self.is_unwritable, is_unwritable) != is_unwritable {
            self.fetch_anew();
        }
    }

    /// What to ask of the controller now. `live` gives a broker's incarnation unless it is fenced.
    pub fn poll_wish(
        &mut self,
        now: Duration,
        live: impl Fn(i32) -> Option<Incarnation>,
        log: &impl LogView,
    ) -> Option<Wish> {
        let wish = match (self.must_resign(), &mut self.role) {
            (true, _) => Wish::Resign,
            (false, Role::Leading(leading)) => leading.review_isr(&self.terms, self.high_watermark, now, live, log)?,
            (false, _) => return None,
        };
        (now >= self.wish_due).then(|| {
            self.wish_due = now + WISH_INTERVAL;
            wish
        })
    }

    fn must_resign(&self) -> bool {
        let Terms { info, broker, is_live, .. } = &self.terms;
        let is_awaited = self.damage.is_some_and(|damage| damage.partition_epoch == info.partition_epoch);
        let is_faulty = self.damage.is_some() || self.is_unwritable;
        *is_live && (is_awaited || (is_faulty && info.is_trusted(*broker))) && info.isr.iter().any(|id| id != broker)
    }

    /// Whether the passing of time alone can give it nothing to do.
    pub fn is_at_rest(&self, log: &impl LogView) -> bool {
        let role_rests = match &self.role {
            Role::Idle => true,
            Role::Leading(leading) => leading.is_at_rest(&self.terms, log),
            Role::Following(following) => following.is_at_rest(),
        };
        role_rests && !self.must_resign() && !self.is_unwritable
    }
}
