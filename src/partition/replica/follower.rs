//! The follower's rules: when to fetch, what to cut from its log, and what to report.

use std::time::Duration;

use super::messages::{Delivery, FetchNumber, FromFollower, FromLeader, Report};
use super::{LogView, Replica, Role};

/// The leader usually hears of its role within milliseconds of its followers.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Following {
    fetch: Option<Fetch>,
    pause: Duration,
    paused_until: Duration,
}

struct Fetch {
    number: FetchNumber,
    /// Where the next delivery must begin.
    next: i64,
    /// Whether the leader has found that the log agrees with its own.
    is_accepted: bool,
    reported: Option<Report>,
}

/// What the owner of the log has to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Durably drop every batch that holds this offset or a later one, and then call `cut_done`.
    Cut(i64),
    /// Carry it out at once, and then call `copied`, or `pause` if it failed.
    Copy(Copying),
}

/// In this order: move the log start to `skip_to`, set the horizon, append the batches, noting each of `epochs`
/// before the first batch at or after its offset, and move the log start to `log_start`.
#[derive(Clone, Debug, PartialEq)]
pub struct Copying {
    pub skip_to: i64,
    pub horizon: i64,
    pub epochs: Vec<(i32, i64)>,
    pub log_start: i64,
    pub high_watermark: i64,
}

impl Following {
    pub(super) fn is_at_rest(&self) -> bool {
        self.fetch.is_some() || self.pause.is_zero()
    }
}

impl Replica {
    /// Whether consumers may read from it, though it does not lead.
    pub fn is_readable_follower(&self) -> bool {
        let is_accepted =
            matches!(&self.role, Role::Following(Following { fetch: Some(fetch), .. }) if fetch.is_accepted);
        is_accepted && self.terms.info.isr.contains(&self.terms.broker)
    }

    /// For when messages may have been lost.
    pub fn fetch_anew(&mut self) {
        if let Role::Following(following) = &mut self.role {
            following.fetch = None;
        }
    }

    /// Ends the fetch, and waits longer each time before the next.
    pub fn pause(&mut self, now: Duration) {
        if let Role::Following(following) = &mut self.role {
            let pause = (following.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            *following = Following { fetch: None, pause, paused_until: now + pause };
        }
    }

    /// Where a cut would take the damage away, once nobody counts on this replica and it has a leader.
    pub fn repair_offset(&self) -> Option<i64> {
        let (damage, info) = (self.damage?, &self.terms.info);
        let is_free = info.partition_epoch != damage.partition_epoch && !info.is_trusted(self.terms.broker);
        (is_free && !self.is_cutting && matches!(self.role, Role::Following(_))).then_some(damage.from)
    }

    pub fn poll_repair(&mut self) -> Option<Step> {
        let offset = self.repair_offset()?;
        self.damage = None;
        Some(self.cut(offset))
    }

    pub fn poll_message(&mut self, now: Duration, log: &impl LogView) -> Option<FromFollower> {
        let Role::Following(following) = &mut self.role else { return None };
        if self.is_cutting || self.is_unwritable || self.damage.is_some() {
            return None;
        }
        match &mut following.fetch {
            None if now < following.paused_until => None,
            None => {
                self.last_fetch.0 += 1;
                let (fetch, offset, leader_epoch) = (self.last_fetch, log.end(), self.terms.info.leader_epoch);
                following.fetch = Some(Fetch { number: fetch, next: offset, is_accepted: false, reported: None });
                Some(FromFollower::Fetch { fetch, leader_epoch, offset, last_epoch: log.last_epoch() })
            }
            Some(Fetch { is_accepted: false, .. }) => None,
            Some(fetch) => {
                // The leader's log may end in a gap, which no batch takes this one across.
                let across_gap = |offset| if offset == log.end() { fetch.next } else { offset };
                let report = Report {
                    partition_epoch: self.terms.info.partition_epoch,
                    written: across_gap(log.written()),
                    synced: across_gap(log.synced()),
                    log_start: log.start(),
                    clean_below: log.clean_below(),
                };
                let is_news = fetch.reported.replace(report) != Some(report);
                is_news.then_some(FromFollower::Report { fetch: fetch.number, report })
            }
        }
    }

    /// `first_batch` is the base offset of the first batch that came with the message.
    pub fn handle_leader(
        &mut self,
        message: FromLeader,
        first_batch: Option<i64>,
        now: Duration,
        log: &impl LogView,
    ) -> Option<Step> {
        let Role::Following(following) = &mut self.role else { return None };
        let current = following.fetch.as_mut().filter(|_| self.damage.is_none())?;
        match message {
            FromLeader::Refused { fetch } if fetch == current.number => self.pause(now),
            FromLeader::Diverged { fetch, epoch, end } if fetch == current.number => {
                let own_end = if epoch < 0 { log.end() } else { log.end_of_epoch(epoch).1 };
                // Nothing to cut means that the logs share no record which could show where they part.
                return Some(self.cut(Some(end.min(own_end)).filter(|&end| end < log.end()).unwrap_or(0)));
            }
            FromLeader::Records { fetch, delivery } if fetch == current.number && delivery.from == current.next => {
                (current.next, current.is_accepted, following.pause) = (delivery.next, true, Duration::ZERO);
                return Some(self.accept(delivery, first_batch, log));
            }
            FromLeader::Records { fetch, delivery } if fetch == current.number && delivery.from > current.next => {
                self.pause(now);
            }
            _ => {}
        }
        None
    }

    fn accept(
        &mut self,
        Delivery { next, epochs, marks, .. }: Delivery,
        first: Option<i64>,
        log: &impl LogView,
    ) -> Step {
        let is_empty = log.start() == log.end() || log.end() <= marks.log_start;
        let missed_a_tombstone = !is_empty && log.end().max(log.horizon()) < marks.horizon;
        if missed_a_tombstone || first.is_some_and(|base| base < log.end()) {
            return self.cut(0);
        }
        // What it copies from now on is only as clean as this leader's log.
        let horizon = if is_empty { marks.horizon } else { log.horizon().min(marks.horizon.max(log.end())) };
        self.all_clean_below = marks.all_clean_below;
        Step::Copy(Copying {
            skip_to: marks.log_start.min(first.unwrap_or(next)),
            horizon,
            epochs,
            log_start: marks.log_start.min(next),
            high_watermark: marks.high_watermark,
        })
    }

    pub fn copied(&mut self, copying: &Copying, log: &impl LogView) {
        self.high_watermark = self.high_watermark.max(copying.high_watermark.min(log.end()));
    }

    fn cut(&mut self, offset: i64) -> Step {
        self.is_cutting = true;
        self.high_watermark = self.high_watermark.min(offset);
        self.fetch_anew();
        Step::Cut(offset)
    }

    /// Also if the cut failed.
    pub fn cut_done(&mut self, log: &impl LogView) {
        self.is_cutting = false;
        self.high_watermark = self.high_watermark.clamp(log.start(), log.end());
        if let Some(terms) = self.deferred.take() {
            self.assign(terms, log);
        }
    }
}
