//! Answering brokers' calls: once what they rest on is committed, and the same way however often they are repeated.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::Controller;
use crate::cluster::error::{LogError, Refusal};
use crate::cluster::member::context::Context;
use crate::cluster::message::{Body, Call, CallId, Peer};
use crate::cluster::quorum::RaftId;
use crate::cluster::request::{Outcome, QuorumMember, QuorumStatus, Reply, Request};

const MAX_OUTCOMES: usize = 4096;
const MAX_OUTCOME_BYTES: usize = 16 << 20;

/// An answer that waits for the entry at `index`.
pub struct Held {
    peer: Peer,
    id: CallId,
    index: u64,
    outcome: Outcome,
}

/// The latest replies. Each travels as the note of its entry, so that the next active controller has it too.
#[derive(Default)]
pub struct Outcomes {
    notes: BTreeMap<CallId, (u64, Bytes)>,
    oldest_first: VecDeque<CallId>,
    bytes: usize,
}

impl Outcomes {
    fn note(id: CallId, reply: &Reply) -> Vec<u8> {
        postcard::to_stdvec(&(id, reply)).expect("a reply holds nothing that postcard cannot encode")
    }

    pub fn remember(&mut self, index: u64, note: Bytes) {
        let Some(id) = postcard::from_bytes(&note).ok().filter(|id| !self.notes.contains_key(id)) else { return };
        self.bytes += note.len();
        self.notes.insert(id, (index, note));
        self.oldest_first.push_back(id);
        while (self.notes.len() > MAX_OUTCOMES || self.bytes > MAX_OUTCOME_BYTES)
            && let Some((_, note)) = self.oldest_first.pop_front().and_then(|id| self.notes.remove(&id))
        {
            self.bytes -= note.len();
        }
    }

    fn recall(&self, id: CallId) -> Option<(u64, Reply)> {
        let (index, note) = self.notes.get(&id)?;
        postcard::from_bytes::<(CallId, Reply)>(note).ok().map(|(_, reply)| (*index, reply))
    }
}

impl Controller {
    pub(super) fn call(&mut self, cx: &mut Context, peer: Peer, node: i32, call: Call) {
        let Call { id, term, first_open, request } = call;
        if self.deciding().is_none() || term != self.quorum.term() {
            return;
        }
        let Some((active, contact)) = self.active.as_mut().zip(self.contacts.0.get_mut(&(node, id.incarnation))) else {
            return;
        };
        contact.first_open_call = contact.first_open_call.max(first_open);
        if id.number < contact.first_open_call {
            return;
        }
        if let Some(held) = active.held.iter_mut().find(|held| held.id == id) {
            held.peer = peer;
        } else if let Some((index, reply)) = self.outcomes.recall(id) {
            cx.send(peer, Body::Answer { id, index, outcome: Ok(reply) });
        } else if let Some(outcome) = self.carry_out(cx, peer, id, request) {
            let active = self.active.as_mut().expect("it has just decided");
            // Even a refusal may rest on what is only proposed.
            let index = if self.failure.is_some() { cx.applied } else { active.pending_index };
            active.held.push(Held { peer, id, index, outcome });
            self.answer_held_calls(cx);
        }
    }

    fn carry_out(&mut self, cx: &mut Context, peer: Peer, id: CallId, request: Request) -> Option<Outcome> {
        let change = match request {
            Request::DescribeQuorum => return Some(Ok(Reply::Quorum(self.describe(cx)))),
            Request::Validate(change) => return self.draft(cx, |draft| change.run(draft)).map(|(reply, _)| Ok(reply)),
            Request::Change(change) => change,
        };
        let urgency = change.urgency();
        let (reply, change) = self.draft(cx, |draft| change.run(draft))?;
        let note = if may_be_repeated(cx, peer) { Outcomes::note(id, &reply) } else { Vec::new() };
        let proposed = self.propose(change, note, urgency).inspect_err(|error| {
            if !matches!(error, LogError::Failed { .. }) {
                tracing::error!("a change of metadata failed: {error}");
            }
        });
        Some(proposed.map(|()| reply).map_err(Refusal::from))
    }

    pub(super) fn answer_held_calls(&mut self, cx: &mut Context) {
        let (Some(active), applied) = (&mut self.active, cx.applied) else { return };
        for Held { peer, id, index, outcome } in active.held.extract_if(.., |held| held.index <= applied) {
            // A call that changed nothing has no entry, and might change something if it were carried out again.
            if let Some(reply) = outcome.as_ref().ok().filter(|_| may_be_repeated(cx, peer)) {
                self.outcomes.remember(index, Outcomes::note(id, reply).into());
            }
            cx.send(peer, Body::Answer { id, index, outcome });
        }
    }

    pub(super) fn refuse_held_calls(&mut self, cx: &mut Context, refusal: Refusal) {
        let Some(active) = &mut self.active else { return };
        (active.pending, active.pending_index) = ((*cx.image).clone(), cx.applied);
        for Held { peer, id, .. } in active.held.drain(..) {
            cx.send(peer, Body::Answer { id, index: cx.applied, outcome: Err(refusal.clone()) });
        }
    }

    fn describe(&self, cx: &Context) -> QuorumStatus {
        let own_listener =
            cx.config.controller_listener.as_ref().map(|it| (it.advertised_host.clone(), it.advertised_port));
        let controller = |id: RaftId| {
            let is_leader = id == self.quorum.raft_id();
            let address = self.roster.index_of(cx, id.node()).map(|index| &cx.config.quorum.controllers[index]);
            QuorumMember {
                node_id: id.node(),
                raft_id: Some(id.0),
                last_index: self.quorum.matched(id),
                silent_for: if is_leader { Some(cx.now) } else { self.heard.get(&id).copied() }.map(|at| cx.now - at),
                address: address.map(|it| (it.host.clone(), it.port)).or(own_listener.clone().filter(|_| is_leader)),
            }
        };
        let brokers = cx.image.brokers().filter_map(|broker| {
            let contact = self.contacts.0.get(&(broker.id, broker.incarnation)).filter(|it| it.wants_updates)?;
            let (last_index, silent_for) = (contact.applied, Some(cx.now - contact.heard));
            Some(QuorumMember { node_id: broker.id, raft_id: None, last_index, silent_for, address: None })
        });
        QuorumStatus {
            leader: cx.config.node_id,
            term: self.quorum.term(),
            commit_index: cx.applied,
            voters: self.quorum.voters().into_iter().map(controller).collect(),
            observers: self.quorum.learners().into_iter().map(controller).chain(brokers).collect(),
        }
    }
}

fn may_be_repeated(cx: &Context, caller: Peer) -> bool {
    caller != Peer::Local || !cx.config.quorum.is_lone()
}
