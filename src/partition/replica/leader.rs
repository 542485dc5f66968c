//! The leader's rules: what each follower is sent, the high watermark, and who belongs in the ISR.

use std::time::Duration;

use super::messages::{Delivery, FetchNumber, FromFollower, FromLeader, Marks, Report};
use super::{LogView, Replica, Role, Terms};
use crate::partition::{Incarnation, Wish};

pub(super) struct Leading {
    /// It has led without a break since this epoch.
    pub(super) first_epoch: i32,
    /// Where that epoch begins. The last leader may have committed all before it.
    epoch_start: i64,
    followers: Vec<Follower>,
    proposal: Option<Proposal>,
}

/// The controller may grant it at any moment, so its members count as in sync until the partition's epoch moves on.
struct Proposal {
    partition_epoch: i32,
    members: Vec<(i32, Incarnation)>,
}

#[derive(Default)]
struct Follower {
    broker: i32,
    fetch: Option<(Incarnation, FetchNumber)>,
    /// Where the next delivery begins, if the fetch was accepted.
    next: Option<i64>,
    told: Option<Marks>,
    report: Option<Report>,
    /// An end of the log that it has yet to reach, and when that was noted.
    chasing: Option<(i64, Duration)>,
}

/// A follower is owed the batches from `offset` on, or at least new marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub fetch: FetchNumber,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotLeader,
    NotEnoughReplicas,
}

impl Terms {
    fn safe(&self, written: i64, synced: i64) -> i64 {
        if self.write_caching { written } else { synced }
    }

    fn has_min_isr(&self) -> bool {
        self.info.isr.len() >= self.info.min_isr(self.min_insync_replicas)
    }
}

impl Follower {
    fn reached(&self, terms: &Terms) -> i64 {
        self.report.map_or(-1, |report| terms.safe(report.written, report.synced))
    }

    fn is_on(&self, fetch: FetchNumber) -> bool {
        self.next.is_some() && self.fetch.is_some_and(|(_, current)| current == fetch)
    }

    fn keeps_up(&mut self, terms: &Terms, log_end: i64, now: Duration) -> bool {
        let reached = self.reached(terms);
        if self.chasing.is_none_or(|(end, _)| reached >= end) {
            self.chasing = (reached < log_end).then_some((log_end, now));
        }
        self.chasing.is_none_or(|(_, since)| now.saturating_sub(since) <= terms.lag_time_max)
    }

    fn applies(&self, terms: &Terms) -> bool {
        self.report.is_some_and(|report| report.partition_epoch == terms.info.partition_epoch)
    }
}

impl Leading {
    pub(super) fn new(terms: &Terms, epoch_start: i64) -> Self {
        let mut leading =
            Self { first_epoch: terms.info.leader_epoch, epoch_start, followers: Vec::new(), proposal: None };
        leading.reassign(terms, true);
        leading
    }

    pub(super) fn reassign(&mut self, terms: &Terms, is_new_epoch: bool) {
        self.proposal.take_if(|proposal| proposal.partition_epoch != terms.info.partition_epoch);
        self.followers.retain(|follower| !is_new_epoch && terms.info.replicas.contains(&follower.broker));
        for &broker in terms.info.replicas.iter().filter(|&&broker| broker != terms.broker) {
            if self.follower(broker).is_none() {
                self.followers.push(Follower { broker, ..Follower::default() });
            }
        }
    }

    fn follower(&mut self, broker: i32) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|follower| follower.broker == broker)
    }

    fn in_sync(&self, terms: &Terms) -> impl Iterator<Item = &Follower> {
        let proposed = |broker| self.proposal.iter().flat_map(|it| &it.members).any(|&(member, _)| member == broker);
        self.followers
            .iter()
            .filter(move |follower| terms.info.isr.contains(&follower.broker) || proposed(follower.broker))
    }

    pub(super) fn review_isr(
        &mut self,
        terms: &Terms,
        high_watermark: i64,
        now: Duration,
        live: impl Fn(i32) -> Option<Incarnation>,
        log: &impl LogView,
    ) -> Option<Wish> {
        let (info, needed) = (&terms.info, high_watermark.max(self.epoch_start));
        if self.proposal.is_none() {
            let mut members = vec![(terms.broker, live(terms.broker)?)];
            for follower in &mut self.followers {
                let (keeps_up, incarnation) = (follower.keeps_up(terms, log.end(), now), live(follower.broker));
                let may_join = follower.applies(terms)
                    && follower.reached(terms) >= needed
                    && follower.fetch.map(|(incarnation, _)| incarnation) == incarnation;
                if keeps_up && (may_join || info.isr.contains(&follower.broker)) {
                    members.extend(incarnation.map(|incarnation| (follower.broker, incarnation)));
                }
            }
            members.sort_by_key(|(member, _)| info.replicas.iter().position(|replica| replica == member));
            let is_same = members.len() == info.isr.len() && members.iter().all(|(id, _)| info.isr.contains(id));
            // Proposing the same ISR has the controller drop eligible replicas that are no longer needed.
            if !is_same || (terms.has_min_isr() && !info.eligible.is_empty()) {
                self.proposal = Some(Proposal { partition_epoch: info.partition_epoch, members });
            }
        }
        Some(Wish::Isr { members: self.proposal.as_ref()?.members.clone(), min_isr: terms.min_insync_replicas })
    }

    pub(super) fn is_at_rest(&self, terms: &Terms, log: &impl LogView) -> bool {
        let rests = |follower: &Follower| match terms.info.isr.contains(&follower.broker) {
            true => follower.reached(terms) >= log.end(),
            false => !follower.applies(terms) || follower.reached(terms) < log.end(),
        };
        self.proposal.is_none() && self.followers.iter().all(rests)
    }
}

impl Replica {
    /// Call it when more of the log is written or synced.
    pub fn advance(&mut self, log: &impl LogView) {
        let (Role::Leading(leading), terms) = (&self.role, &self.terms) else { return };
        if terms.has_min_isr() && terms.info.eligible.is_empty() {
            let own = terms.safe(log.written(), log.synced());
            let everywhere = leading.in_sync(terms).map(|follower| follower.reached(terms)).fold(own, i64::min);
            self.high_watermark = self.high_watermark.max(everywhere);
        }
        if !leading.followers.is_empty() {
            let clean = |follower: &Follower| follower.report.map_or(0, |report| report.clean_below);
            self.all_clean_below = leading.followers.iter().map(clean).fold(log.clean_below(), i64::min);
        }
    }

    /// Whether an append may begin. `needs_isr` is for `acks=all`.
    pub fn check_append(&self, needs_isr: bool) -> Result<(), Refusal> {
        match self.role {
            Role::Leading(_) if needs_isr && !self.terms.has_min_isr() => Err(Refusal::NotEnoughReplicas),
            Role::Leading(_) => Ok(()),
            _ => Err(Refusal::NotLeader),
        }
    }

    /// How the wait for records that it appended below `end`, in `leader_epoch`, ends. `None` while it goes on.
    pub fn verdict(&self, leader_epoch: i32, end: i64) -> Option<Result<(), Refusal>> {
        if !matches!(&self.role, Role::Leading(leading) if leading.first_epoch <= leader_epoch) {
            let was_committed =
                self.led.as_ref().is_some_and(|(epochs, below)| epochs.contains(&leader_epoch) && *below >= end);
            return Some(if was_committed { Ok(()) } else { Err(Refusal::NotLeader) });
        }
        if self.high_watermark >= end { Some(Ok(())) } else { self.check_append(true).err().map(Err) }
    }

    /// False while a new leader's high watermark may still be below what its predecessor showed (KIP-207).
    pub fn knows_high_watermark(&self) -> bool {
        matches!(&self.role, Role::Leading(leading) if self.high_watermark >= leading.epoch_start)
    }

    /// Whether every follower in the ISR has dropped the records below `offset`.
    pub fn followers_start_at(&self, offset: i64) -> bool {
        let Role::Leading(leading) = &self.role else { return false };
        leading.in_sync(&self.terms).all(|follower| follower.report.is_some_and(|report| report.log_start >= offset))
    }

    /// Whether a consumer could read from `offset` on at that follower.
    pub fn follower_serves(&self, broker: i32, offset: i64) -> bool {
        let Role::Leading(leading) = &self.role else { return false };
        let report = leading.in_sync(&self.terms).find(|follower| follower.broker == broker).and_then(|it| it.report);
        report.is_some_and(|report| (report.log_start..=report.written).contains(&offset))
    }

    /// `incarnation` is the sender's, unless the metadata has another or has it fenced. Returns what to answer.
    pub fn handle_follower(
        &mut self,
        broker: i32,
        incarnation: Option<Incarnation>,
        message: FromFollower,
        log: &impl LogView,
    ) -> Option<FromLeader> {
        let follower = match &mut self.role {
            Role::Leading(leading) => leading.follower(broker).zip(incarnation),
            _ => None,
        };
        match (message, follower) {
            (FromFollower::Fetch { fetch, leader_epoch, offset, last_epoch }, Some((follower, incarnation)))
                if leader_epoch == self.terms.info.leader_epoch =>
            {
                if follower.fetch.is_some_and(|(known, latest)| known == incarnation && latest >= fetch) {
                    return None;
                }
                let (epoch, end) = last_epoch.map_or((-1, log.end()), |epoch| log.end_of_epoch(epoch));
                let agrees = epoch == last_epoch.unwrap_or(-1) && offset <= end;
                (follower.fetch, follower.next) = (Some((incarnation, fetch)), agrees.then_some(offset));
                (follower.told, follower.report) = (None, None);
                (!agrees).then_some(FromLeader::Diverged { fetch, epoch, end })
            }
            (FromFollower::Report { fetch, report }, Some((follower, incarnation)))
                if follower.is_on(fetch) && follower.fetch == Some((incarnation, fetch)) =>
            {
                let order = |it: Report| (it.partition_epoch, it.written, it.synced, it.log_start, it.clean_below);
                if follower.report.is_none_or(|known| order(known) < order(report)) {
                    follower.report = Some(report);
                }
                self.advance(log);
                None
            }
            (FromFollower::Fetch { fetch, .. } | FromFollower::Report { fetch, .. }, _) => {
                Some(FromLeader::Refused { fetch })
            }
        }
    }

    fn marks(&self, log: &impl LogView) -> Marks {
        let Self { high_watermark, all_clean_below, .. } = *self;
        Marks { high_watermark, log_start: log.start(), horizon: log.horizon(), all_clean_below }
    }

    pub fn wanted_by(&self, broker: i32, log: &impl LogView) -> Option<Wanted> {
        let Role::Leading(leading) = &self.role else { return None };
        let follower = leading.followers.iter().find(|follower| follower.broker == broker)?;
        let ((_, fetch), next) = follower.fetch.zip(follower.next)?;
        let has_news = next < log.end() || follower.told != Some(self.marks(log));
        has_news.then(|| Wanted { fetch, offset: next.max(log.start()) })
    }

    /// The message to go with the batches that were read for `wanted` and end at `next`, unless the fetch has ended
    /// meanwhile. Its horizon is taken after the read, so it covers any tombstone that the read missed.
    pub fn deliver(&mut self, broker: i32, wanted: Wanted, next: i64, log: &impl LogView) -> Option<FromLeader> {
        let marks = self.marks(log);
        let Role::Leading(leading) = &mut self.role else { return None };
        let follower = leading.follower(broker).filter(|follower| follower.is_on(wanted.fetch))?;
        // If the log start has passed what was read, the epochs of those records are forgotten.
        let from = follower.next.filter(|&from| from.max(log.start()) == wanted.offset)?;
        (follower.next, follower.told) = (Some(next), Some(marks));
        let delivery = Delivery { from, next, epochs: log.epochs_between(from, next), marks };
        Some(FromLeader::Records { fetch: wanted.fetch, delivery })
    }

    /// Ends a fetch whose records cannot be read.
    pub fn give_up(&mut self, broker: i32, Wanted { fetch, .. }: Wanted) -> FromLeader {
        if let Role::Leading(leading) = &mut self.role
            && let Some(follower) = leading.follower(broker).filter(|follower| follower.is_on(fetch))
        {
            follower.next = None;
        }
        FromLeader::Refused { fetch }
    }
}
