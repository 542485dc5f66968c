//! Being the active controller: deciding on top of what is proposed, and the timers for elections.

use std::collections::BTreeMap;

use super::Controller;
use super::calls::Held;
use crate::cluster::error::LogError;
use crate::cluster::image::Image;
use crate::cluster::member::Time;
use crate::cluster::member::context::{Context, random_uuid};
use crate::cluster::operations::Draft;
use crate::cluster::quorum::Urgency;
use crate::cluster::records::{self, Record};

/// What lasts for one term as leader.
pub struct Active {
    term: u64,
    pub since: Time,
    /// The node that led before, and when it was last heard doing so.
    pub predecessor: Option<(i32, Time)>,
    /// What was committed when it began.
    pub first_index: u64,
    /// The metadata once all that is proposed has been committed.
    pub pending: Image,
    pub pending_index: u64,
    pub held: Vec<Held>,
    /// The entries that fenced brokers in this term.
    pub fenced_at: BTreeMap<i32, u64>,
    last_rebalance: Time,
    last_unclean_election: Time,
}

impl Controller {
    pub fn is_active(&self) -> bool {
        self.quorum.is_leader() && self.active.as_ref().is_some_and(|active| active.term == self.quorum.term())
    }

    pub(super) fn follow_leadership(&mut self, cx: &mut Context) {
        let (node, term) = (cx.config.node_id, self.quorum.term());
        if let Some(leader) = self.quorum.leader().filter(|_| !self.quorum.is_leader()) {
            self.followed = self.heard.get(&leader).map(|&heard| (leader.node(), heard));
        }
        if !self.is_active() && self.active.take().is_some() {
            tracing::info!("node {node} is no longer the active controller");
        }
        if self.active.is_none() && self.quorum.is_leader() && self.is_current() {
            if !cx.config.quorum.is_lone() {
                tracing::info!("node {node} is the active controller in term {term}");
            }
            self.active = Some(Active {
                term,
                since: cx.now,
                predecessor: self.followed.take(),
                first_index: cx.applied,
                pending: Image::clone(&cx.image),
                pending_index: cx.applied,
                held: Vec::new(),
                fenced_at: BTreeMap::new(),
                last_rebalance: cx.now,
                last_unclean_election: cx.now,
            });
            self.welcome_all(cx);
        }
    }

    /// Unless this is not the active controller, or is handing over.
    pub(super) fn deciding(&self) -> Option<&Active> {
        self.active.as_ref().filter(|_| self.is_active() && self.quorum.takes_proposals())
    }

    /// Tries an operation on the pending image, and returns its result, its records and the image after it.
    pub(super) fn draft<R>(
        &self,
        cx: &mut Context,
        operation: impl FnOnce(&mut Draft) -> R,
    ) -> Option<(R, (Vec<Record>, Image))> {
        let mut random = || random_uuid(&mut cx.random);
        let mut draft = Draft::new(&self.deciding()?.pending, &cx.config, &mut random);
        Some((operation(&mut draft), draft.finish()))
    }

    pub(super) fn propose(
        &mut self,
        (records, image): (Vec<Record>, Image),
        note: Vec<u8>,
        urgency: Urgency,
    ) -> Result<(), LogError> {
        let Some(active) = self.active.as_mut().filter(|_| !records.is_empty()) else { return Ok(()) };
        if let Some(cause) = self.failure.clone() {
            return Err(LogError::Failed { cause });
        }
        active.pending_index = self.quorum.propose(records::encode(&records), note, urgency)?;
        active.pending = image;
        Ok(())
    }

    /// Proposes a change for which no caller waits, and says whether it could.
    pub(super) fn decide(&mut self, cx: &mut Context, urgency: Urgency, operation: impl FnOnce(&mut Draft)) -> bool {
        let Some(((), change)) = self.draft(cx, operation) else { return false };
        let proposed = self.propose(change, Vec::new(), urgency);
        proposed
            .inspect_err(|error| cx.complain("change", format_args!("a change of metadata failed: {error}")))
            .is_ok()
    }

    pub(super) fn run_elections(&mut self, cx: &mut Context) {
        let (Some(active), now) = (&mut self.active, cx.now) else { return };
        let has_passed = |last: &mut Time, interval| {
            let has_passed = now - *last >= interval;
            *last = if has_passed { now } else { *last };
            has_passed
        };
        let timers = &cx.config.quorum;
        let rebalances =
            timers.leader_rebalance_interval.is_some_and(|every| has_passed(&mut active.last_rebalance, every));
        if has_passed(&mut active.last_unclean_election, timers.unclean_election_interval) {
            self.decide(cx, Urgency::Ordinary, |draft| draft.elect_for_leaderless());
        }
        if rebalances {
            self.decide(cx, Urgency::Ordinary, |draft| draft.restore_preferred_leaders());
        }
    }
}
