//! A voter of the metadata quorum. While it leads, it is the active controller, which alone changes metadata.

mod active;
mod calls;
mod contacts;
mod founding;
mod roster;
mod sessions;

use std::collections::BTreeMap;
use std::fmt::Display;

use raft::eraftpb::Message as RaftMessage;
use uuid::Uuid;

use self::active::Active;
use self::calls::Outcomes;
use self::contacts::Contacts;
use self::roster::Roster;
use super::Time;
use super::context::Context;
use crate::cluster::error::{Fatal, LogError};
use crate::cluster::image::id_text;
use crate::cluster::message::{Body, Peer};
use crate::cluster::quorum::{Committed, ELECTION_TICKS, Protobuf, Quorum, RaftId, StoredLog, Urgency};
use crate::cluster::records;
use crate::partition::Incarnation;

/// How often in a session timeout the active controller looks at its timers.
const CHECKS_PER_SESSION: u32 = 40;

pub struct Controller {
    quorum: Quorum,
    roster: Roster,
    contacts: Contacts,
    outcomes: Outcomes,
    active: Option<Active>,
    /// The broker in this process.
    local_broker: Option<Incarnation>,
    applied_term: u64,
    /// When each member last sent a message of Raft's.
    heard: BTreeMap<RaftId, Time>,
    /// The node that this one has last followed, and when it was last heard as the leader.
    followed: Option<(i32, Time)>,
    next_tick: Option<Time>,
    next_check: Option<Time>,
    /// Until when it tries to hand the lead over.
    leaves_at: Option<Time>,
    /// A lone controller outlives a failed write, and refuses every change from then on.
    failure: Option<String>,
}

impl Controller {
    pub fn new(cx: &mut Context, log: StoredLog, local_broker: Option<Incarnation>) -> Result<Self, Fatal> {
        let mut controller = Self {
            quorum: Quorum::open(log, cx.config.node_id)?,
            roster: Roster::new(cx),
            contacts: Contacts::default(),
            outcomes: Outcomes::default(),
            active: None,
            local_broker,
            applied_term: 0,
            heard: BTreeMap::new(),
            followed: None,
            next_tick: (!cx.config.quorum.is_lone()).then_some(cx.now),
            next_check: None,
            leaves_at: None,
            failure: None,
        };
        if let Some((own, other)) = cx.cluster.zip(controller.founded_cluster()).filter(|(own, other)| own != other) {
            return Err(Fatal::Foreign { own: id_text(own), other: id_text(other) });
        }
        controller.run_raft(cx)?;
        if cx.config.quorum.is_lone() {
            controller.lead_alone(cx)?;
        }
        Ok(controller)
    }

    pub fn handle(&mut self, cx: &mut Context, from: Peer, node: i32, body: Body) {
        match body {
            Body::Probe { nonce } => self.answer_probe(cx, from, nonce),
            Body::Standing(standing) => self.roster.record(cx, from, standing),
            Body::Raft(message) if self.quorum.founding().is_some() => self.step(cx, message.0),
            Body::Heartbeat(heartbeat) => self.heartbeat(cx, from, node, heartbeat),
            Body::Register { term, replaces, registration } if term == self.quorum.term() => {
                self.register(cx, replaces, *registration);
            }
            Body::IsrChanges { incarnation, changes } => {
                self.decide(cx, Urgency::Essential, |draft| draft.change_isrs(node, incarnation, changes));
            }
            Body::Call(call) => self.call(cx, from, node, call),
            _ => {}
        }
    }

    fn step(&mut self, cx: &mut Context, message: RaftMessage) {
        self.heard.insert(RaftId(message.from), cx.now);
        if let Err(fatal) = self.quorum.step(message) {
            cx.fail(fatal);
        }
    }

    pub fn advance(&mut self, cx: &mut Context) {
        if self.failure.is_some() {
            return;
        }
        match self.try_advance(cx) {
            Err(Fatal::Log(error)) if cx.config.quorum.is_lone() && self.has_served(cx) => {
                tracing::error!("a change of metadata failed: {error}");
                (self.failure, self.next_check) = (Some(error.to_string()), None);
                self.refuse_held_calls(cx, error.into());
            }
            Err(fatal) => cx.fail(fatal),
            Ok(()) => {}
        }
    }

    fn has_served(&self, cx: &Context) -> bool {
        self.local_broker.is_some() && self.local_broker == cx.image.broker(cx.config.node_id).map(|it| it.incarnation)
    }

    fn try_advance(&mut self, cx: &mut Context) -> Result<(), Fatal> {
        self.seek_founding(cx)?;
        let tick = cx.config.quorum.election_timeout / ELECTION_TICKS;
        if is_due(&mut self.next_tick, cx.now, tick) {
            self.roster.tick(cx, self.quorum.is_established());
            // A node that is leaving must not stand for election.
            if self.leaves_at.is_none() || self.quorum.is_leader() {
                self.quorum.tick(&mut cx.random);
            }
        }
        if is_due(&mut self.next_check, cx.now, cx.config.quorum.session_timeout / CHECKS_PER_SESSION) {
            self.fence_the_silent(cx);
            self.run_elections(cx);
        }
        loop {
            self.run_raft(cx)?;
            self.follow_leadership(cx);
            if self.leaves_at.is_some() {
                self.hand_over(cx);
            } else if self.is_active() {
                self.quorum.admit(&self.roster.present())?;
            }
            if !self.quorum.has_work() {
                break;
            }
        }
        self.answer_held_calls(cx);
        self.send_updates(cx);
        if self.quorum.wants_snapshot() {
            self.compact(cx);
        }
        let watches = self.is_active() && self.has_brokers_to_watch(cx);
        self.next_check = watches.then(|| self.next_check.unwrap_or(cx.now));
        Ok(())
    }

    fn run_raft(&mut self, cx: &mut Context) -> Result<(), LogError> {
        let advance = self.quorum.advance()?;
        for Committed { index, term, is_snapshot, data, note } in advance.committed {
            if cx.apply(index, is_snapshot, &data).is_none() {
                return Err(LogError::Unreadable { path: self.quorum.path().into(), place: format!("entry {index}") });
            }
            self.outcomes.remember(index, note);
            self.applied_term = term;
        }
        for message in advance.messages {
            if let Some(peer) = self.roster.link_to(cx, RaftId(message.to).node()) {
                cx.send(peer, Body::Raft(Protobuf(message).into()));
            }
        }
        if self.quorum.is_established() {
            cx.cluster = self.founded_cluster();
        }
        Ok(())
    }

    pub fn compact_early(&mut self, cx: &mut Context) {
        // A start itself adds that many.
        if self.quorum.entries_to_compact() > 4 && self.failure.is_none() {
            self.compact(cx);
        }
    }

    fn compact(&mut self, cx: &mut Context) {
        if self.quorum.entries_to_compact() > 0
            && let Err(error) = self.quorum.snapshot(records::encode(&cx.image.to_records()))
        {
            cx.complain("compaction", format_args!("the metadata log was not compacted: {error}"));
        }
    }

    pub fn leave(&mut self, cx: &Context) {
        self.leaves_at.get_or_insert(cx.now + cx.config.quorum.election_timeout * 2);
    }

    fn hand_over(&mut self, cx: &Context) {
        let lately = cx.config.quorum.election_timeout;
        let is_alive = |voter| self.heard.get(&voter).is_some_and(|&heard| cx.now < heard + lately);
        if self.quorum.is_leader() && !self.quorum.hand_over(is_alive) {
            self.leaves_at = Some(cx.now);
        }
    }

    /// It stays until another leads, since that one may need its vote.
    pub fn has_left(&self, cx: &Context) -> bool {
        let is_replaced = self.quorum.leader().is_some() && !self.quorum.is_leader();
        let has_no_heir = cx.config.quorum.is_lone() || !self.quorum.is_established();
        self.leaves_at.is_some_and(|deadline| is_replaced || has_no_heir || cx.now >= deadline)
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.next_tick.into_iter().chain(self.next_check).min()
    }

    pub fn founded_cluster(&self) -> Option<Uuid> {
        self.quorum.founding().map(|founding| founding.cluster)
    }

    /// Whether it has applied an entry of the present leader's, and so all that earlier ones committed.
    pub fn is_current(&self) -> bool {
        self.quorum.leader().is_some() && self.applied_term == self.quorum.term()
    }

    pub fn awaited(&self, cx: &Context) -> Option<String> {
        match self.quorum.founding() {
            None => Some(self.roster.awaited_for_founding(cx)),
            Some(_) if self.is_current() || self.local_broker.is_some() => None,
            Some(_) => Some(format!("an active controller among {}", list(&cx.config.quorum.controllers))),
        }
    }
}

/// Missed periods are not made up for.
fn is_due(timer: &mut Option<Time>, now: Time, period: Time) -> bool {
    let Some(due) = timer.as_mut().filter(|due| now >= **due) else { return false };
    *due = (*due + period).max(now + period / 2);
    true
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
