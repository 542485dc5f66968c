//! Brokers' sessions: registering, fencing the silent and the stopping, and letting the former back in.

use super::Controller;
use super::active::Active;
use crate::cluster::member::Time;
use crate::cluster::member::context::Context;
use crate::cluster::message::{Body, Heartbeat, Peer, Welcome};
use crate::cluster::operations::Registration;
use crate::cluster::quorum::Urgency;
use crate::partition::Incarnation;

impl Controller {
    pub(super) fn heartbeat(&mut self, cx: &mut Context, from: Peer, node: i32, heartbeat: Heartbeat) {
        let incarnation = heartbeat.incarnation;
        // The broker of this process sends to every address, this controller's too.
        if from != Peer::Local && self.local_broker == Some(incarnation) {
            return;
        }
        if self.contacts.record(cx, from, node, heartbeat).is_some() {
            self.review_session(cx, node, incarnation);
        }
    }

    pub(super) fn welcome_all(&mut self, cx: &mut Context) {
        let recent = self.contacts.0.iter().filter(|(_, contact)| contact.is_recent(cx));
        for (node, incarnation) in Vec::from_iter(recent.map(|(&key, _)| key)) {
            self.review_session(cx, node, incarnation);
        }
    }

    fn review_session(&mut self, cx: &mut Context, node: i32, incarnation: Incarnation) {
        let (Some(active), Some(contact)) = (self.deciding(), self.contacts.0.get(&(node, incarnation))) else {
            return;
        };
        let rival_heard = self.rival(active, node, incarnation).map(|rival| self.last_heard(cx, node, rival));
        let welcome = Welcome { incarnation, term: self.quorum.term(), committed: cx.applied, rival_heard };
        cx.send(contact.peer, Body::Welcome(welcome));

        let Some(broker) = active.pending.broker(node).filter(|broker| broker.incarnation == incarnation) else {
            return;
        };
        // Having seen its fencing also proves that the heartbeat is not an old one.
        let has_caught_up = contact.applied >= active.fenced_at.get(&node).copied().unwrap_or(active.first_index);
        match (broker.fenced, contact.is_stopping) {
            (false, true) => self.fence(cx, node, "is stopping"),
            (true, false) if has_caught_up => self.unfence(cx, node),
            _ => {}
        }
    }

    /// The process whose session keeps `incarnation` from registering. A controller's own broker has none, since the
    /// lock on its directories shows that its last life is over.
    fn rival(&self, active: &Active, node: i32, incarnation: Incarnation) -> Option<Incarnation> {
        active
            .pending
            .live_incarnation(node)
            .filter(|&live| live != incarnation && self.local_broker != Some(incarnation))
    }

    fn last_heard(&self, cx: &Context, node: i32, incarnation: Incarnation) -> Time {
        match self.contacts.0.get(&(node, incarnation)) {
            _ if self.local_broker == Some(incarnation) => cx.now,
            Some(contact) => contact.heard,
            None => self.active.as_ref().map_or(cx.now, |active| active.since),
        }
    }

    pub(super) fn register(&mut self, cx: &mut Context, replaces: Option<Incarnation>, mut registration: Registration) {
        let (node, incarnation) = (registration.broker.id, registration.broker.incarnation);
        let (Some(active), Some(contact)) = (self.deciding(), self.contacts.0.get(&(node, incarnation))) else {
            return;
        };
        let former = active.pending.broker(node);
        let is_stale = former.map(|former| former.incarnation) != replaces || replaces == Some(incarnation);
        if is_stale || contact.is_stopping || self.rival(active, node, incarnation).is_some() {
            return;
        }
        // Logs on disks that the last life did not use are older than what it was trusted with.
        if former.is_some_and(|former| former.directories.is_disjoint(&registration.broker.directories)) {
            registration.present.clear();
        }
        let Some(((), change)) = self.draft(cx, |draft| draft.register_broker(registration)) else { return };
        match self.propose(change, Vec::new(), Urgency::Essential) {
            Err(error) if self.local_broker == Some(incarnation) => cx.fail(error),
            Err(error) => cx.complain("registration", format_args!("cannot register broker {node}: {error}")),
            Ok(()) if self.has_brokers_to_watch(cx) => tracing::info!("registering broker {node}"),
            Ok(()) => {}
        }
    }

    /// A lone node has none, and so needs no timer.
    pub(super) fn has_brokers_to_watch(&self, cx: &Context) -> bool {
        let is_elsewhere = |id| id != cx.config.node_id || self.local_broker.is_none();
        !cx.config.quorum.is_lone() || cx.image.brokers().any(|broker| is_elsewhere(broker.id))
    }

    pub(super) fn fence_the_silent(&mut self, cx: &mut Context) {
        let Some(active) = self.deciding() else { return };
        let timeout = cx.config.quorum.session_timeout;
        let is_silent = |node, incarnation| {
            let heard = self.last_heard(cx, node, incarnation);
            // The election may be due to that node's death, so its broker's silence began before.
            let deadline = match active.predecessor {
                Some((former, led)) if former == node => (heard.max(led) + timeout).max(active.since + timeout / 2),
                _ => heard.max(active.since) + timeout,
            };
            cx.now >= deadline
        };
        let silent =
            active.pending.brokers().filter(|broker| !broker.fenced && is_silent(broker.id, broker.incarnation));
        for node in Vec::from_iter(silent.map(|broker| broker.id)) {
            self.fence(cx, node, "has been silent for broker.session.timeout.ms");
        }
    }

    fn unfence(&mut self, cx: &mut Context, node: i32) {
        if self.decide(cx, Urgency::Essential, |draft| draft.unfence_broker(node)) {
            tracing::info!("broker {node} is back, and no longer fenced");
        }
    }

    fn fence(&mut self, cx: &mut Context, node: i32, why: &str) {
        if self.decide(cx, Urgency::Essential, |draft| draft.fence_broker(node))
            && let Some(active) = &mut self.active
        {
            active.fenced_at.insert(node, active.pending_index);
            tracing::info!("fencing broker {node}, which {why}");
        }
    }
}
