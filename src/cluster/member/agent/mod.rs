//! A broker's side of the control plane: heartbeats, its registration, and its calls.

mod calls;

use uuid::Uuid;

use self::calls::Calls;
use super::context::Context;
use super::{Stage, Time};
use crate::cluster::error::{Fatal, LogError};
use crate::cluster::message::{Body, Heartbeat, Peer, Update, Welcome};
use crate::cluster::operations::Registration;
use crate::partition::{Incarnation, IsrChange};

/// For how many session timeouts another process must be heard under this id before this one gives up.
const RIVAL_SESSIONS: u32 = 2;
/// Heartbeats come this much more often while the broker waits for the controller.
const HURRY: u32 = 5;

enum Phase {
    /// With the index that makes the image current.
    Joining(Option<u64>),
    Current,
    /// With the time of the next attempt.
    Registering(Box<Registration>, Time),
    Registered,
    AwaitingFence,
    Stopped,
}

#[derive(Clone, Copy)]
struct ActiveController {
    peer: Peer,
    term: u64,
    heard: Time,
    /// When it had last heard another process under this id, as it first said.
    rival_since: Option<Time>,
}

pub struct Agent {
    incarnation: Incarnation,
    phase: Phase,
    asks_for_fence: bool,
    active: Option<ActiveController>,
    next_heartbeat: Option<Time>,
    reported: u64,
    pub calls: Calls,
}

impl Agent {
    pub fn new(cx: &Context, incarnation: Incarnation) -> Self {
        Self {
            incarnation,
            phase: Phase::Joining(None),
            asks_for_fence: false,
            active: None,
            next_heartbeat: Some(cx.now),
            reported: 0,
            calls: Calls::new(incarnation),
        }
    }

    pub fn register(&mut self, cx: &Context, registration: Registration) {
        if matches!(self.phase, Phase::Current) {
            self.phase = Phase::Registering(registration.into(), cx.now);
            self.next_heartbeat = Some(cx.now);
        }
    }

    pub fn stop(&mut self, cx: &Context) {
        let is_alone = cx.config.quorum.is_lone() && cx.image.brokers().count() <= 1;
        self.asks_for_fence = cx.config.quorum.controlled_shutdown && !is_alone;
        let waits = self.asks_for_fence && matches!(self.phase, Phase::Registered | Phase::AwaitingFence);
        self.phase = if waits { Phase::AwaitingFence } else { Phase::Stopped };
        self.next_heartbeat = Some(cx.now);
    }

    pub fn send_isr_changes(&self, cx: &mut Context, changes: Vec<IsrChange>) {
        if let Some(active) = self.active {
            cx.send(active.peer, Body::IsrChanges { incarnation: self.incarnation, changes });
        }
    }

    pub fn handle(&mut self, cx: &mut Context, from: Peer, cluster: Option<Uuid>, body: Body) {
        let is_observer = !cx.config.quorum.is_controller;
        if is_observer {
            cx.cluster = cx.cluster.or(cluster);
        }
        match body {
            Body::Welcome(welcome) if welcome.incarnation == self.incarnation => self.welcomed(cx, from, welcome),
            Body::Answer { id, index, outcome } => self.calls.answered(id, index, outcome),
            Body::Updates(updates) if is_observer => updates.into_iter().for_each(|update| apply(cx, update)),
            _ => {}
        }
    }

    fn welcomed(&mut self, cx: &mut Context, peer: Peer, Welcome { term, committed, rival_heard, .. }: Welcome) {
        if self.active.is_some_and(|active| active.term > term) {
            return;
        }
        let earlier = self.active.filter(|active| active.term == term).and_then(|active| active.rival_since);
        let rival_since = rival_heard.map(|heard| earlier.unwrap_or(heard));
        self.active = Some(ActiveController { peer, term, heard: cx.now, rival_since });
        let patience = cx.config.quorum.session_timeout * RIVAL_SESSIONS;
        let rival_lives = rival_since.zip(rival_heard).is_some_and(|(since, heard)| heard >= since + patience);
        match &mut self.phase {
            Phase::Joining(_) | Phase::Current | Phase::Registering(..) if rival_lives => {
                cx.fail(Fatal::IdInUse(cx.config.node_id));
            }
            Phase::Joining(needed) => *needed = needed.or(Some(committed)),
            Phase::Registering(registration, due) if rival_heard.is_none() && cx.now >= *due => {
                *due = cx.now + cx.config.quorum.heartbeat_interval;
                let replaces = cx.image.broker(cx.config.node_id).map(|broker| broker.incarnation);
                cx.send(peer, Body::Register { term, replaces, registration: registration.clone() });
            }
            _ => {}
        }
    }

    pub fn advance(&mut self, cx: &mut Context) {
        let id = cx.config.node_id;
        let registered = cx.image.broker(id).map(|broker| broker.incarnation);
        let is_live = cx.image.live_incarnation(id) == Some(self.incarnation);
        let is_cut_off = self.active.is_none_or(|active| cx.now >= active.heard + cx.config.quorum.session_timeout);
        match self.phase {
            Phase::Joining(Some(needed)) if cx.applied >= needed => self.phase = Phase::Current,
            Phase::Registering(..) if registered == Some(self.incarnation) => self.phase = Phase::Registered,
            // What it said of its logs when it registered is no longer true, so only a new start may say it again.
            Phase::Registered if registered.is_none() => cx.fail(Fatal::Unregistered(id)),
            Phase::Registered if registered != Some(self.incarnation) => cx.fail(Fatal::Replaced(id)),
            Phase::AwaitingFence if !is_live => self.phase = Phase::Stopped,
            Phase::AwaitingFence if is_cut_off && !cx.config.quorum.is_lone() => {
                tracing::warn!("no controller is active, so this broker stops without handing its partitions over");
                self.phase = Phase::Stopped;
            }
            _ => {}
        }
        let wants_unfencing = matches!(self.phase, Phase::Registered) && !is_live && cx.applied > self.reported;
        if wants_unfencing || self.next_heartbeat.is_some_and(|due| cx.now >= due) {
            self.send_heartbeats(cx);
        }
        self.calls.advance(cx, self.active.map(|active| (active.peer, active.term)));
    }

    fn send_heartbeats(&mut self, cx: &mut Context) {
        let config = cx.config.clone();
        let heartbeat = Heartbeat {
            incarnation: self.incarnation,
            applied: cx.applied,
            wants_updates: !config.quorum.is_controller,
            is_stopping: self.asks_for_fence,
        };
        let remote = if config.quorum.is_lone() { 0 } else { config.quorum.controllers.len() };
        for peer in (0..remote).map(Peer::Configured).chain(config.quorum.is_controller.then_some(Peer::Local)) {
            cx.send(peer, Body::Heartbeat(heartbeat));
        }
        let is_waiting = matches!(self.phase, Phase::Joining(_) | Phase::Registering(..) | Phase::AwaitingFence);
        let interval = config.quorum.heartbeat_interval / if is_waiting { HURRY } else { 1 };
        // Within one process nothing is lost, and nobody needs a sign of life.
        self.next_heartbeat = (remote > 0).then(|| cx.now + interval);
        self.reported = cx.applied;
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.next_heartbeat
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.phase, Phase::Stopped)
    }

    pub fn stage(&self) -> Stage {
        match self.phase {
            Phase::Joining(_) => Stage::Joining,
            Phase::Current | Phase::Registering(..) => Stage::Current,
            Phase::Registered => Stage::Registered,
            Phase::AwaitingFence => Stage::Stopping,
            Phase::Stopped => Stage::Stopped,
        }
    }

    pub fn awaited(&self, cx: &Context) -> Option<String> {
        let quorum = &cx.config.quorum;
        Some(match self.active.filter(|active| cx.now < active.heard + quorum.session_timeout) {
            _ if quorum.is_lone() || matches!(self.phase, Phase::Current) => return None,
            None => format!("an active controller among {}", super::controller::list(&quorum.controllers)),
            Some(ActiveController { rival_since: Some(_), .. }) => {
                format!("the session of the last process with node.id {} to end", cx.config.node_id)
            }
            Some(_) if matches!(self.phase, Phase::Joining(_)) => "the metadata from the active controller".into(),
            Some(_) => "the active controller to register this broker".into(),
        })
    }
}

/// What is out of turn is dropped; the next heartbeats make the controller send it again.
fn apply(cx: &mut Context, Update { index, is_snapshot, records }: Update) {
    let is_next = if is_snapshot { index > cx.applied } else { index == cx.applied + 1 };
    if is_next && cx.apply(index, is_snapshot, &records).is_none() {
        cx.fail(LogError::Unreadable { path: "the controller's log".into(), place: format!("entry {index}") });
    }
}
