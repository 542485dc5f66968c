//! A broker's calls to the active controller, each repeated until it is answered or has taken too long.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use kafka_protocol::ResponseError::RequestTimedOut;

use crate::cluster::error::Refusal;
use crate::cluster::member::Time;
use crate::cluster::member::context::Context;
use crate::cluster::message::{Body, Call, CallId, Peer};
use crate::cluster::request::{Change, Outcome, Reply, Request};
use crate::partition::Incarnation;

/// A connection waits for its answer, so this is reached only when that many ask at once.
const MAX_OPEN: usize = 4096;
/// A call's patience, in session timeouts.
const PATIENCE: u32 = 5;

struct Open {
    request: Request,
    deadline: Time,
    /// In which term, and when.
    sent: Option<(u64, Time)>,
    /// Held until this node has the metadata up to that index.
    answer: Option<(u64, Outcome)>,
}

pub struct Calls {
    incarnation: Incarnation,
    next_number: u64,
    open: BTreeMap<u64, Open>,
    finished: VecDeque<(u64, Outcome)>,
    /// Committed as this broker's, and not yet handed out. A restart abandons them.
    producer_ids: Range<i64>,
}

impl Calls {
    pub fn new(incarnation: Incarnation) -> Self {
        Self { incarnation, next_number: 0, open: BTreeMap::new(), finished: VecDeque::new(), producer_ids: 0..0 }
    }

    pub fn add(&mut self, cx: &Context, request: Request) -> u64 {
        let number = self.next_number;
        self.next_number += 1;
        if self.open.len() < MAX_OPEN {
            let deadline = cx.now + cx.config.quorum.session_timeout * PATIENCE;
            self.open.insert(number, Open { request, deadline, sent: None, answer: None });
        } else {
            let refusal = Refusal::new(RequestTimedOut, "Too many requests wait for the controller.");
            self.finished.push_back((number, Err(refusal)));
        }
        number
    }

    pub fn answered(&mut self, id: CallId, index: u64, outcome: Outcome) {
        let Some(call) = self.open.get_mut(&id.number).filter(|_| id.incarnation == self.incarnation) else { return };
        match outcome {
            // The call ends here and now, so a second copy of this answer cannot bring the block back.
            Ok(Reply::ProducerIds(block)) => {
                self.open.remove(&id.number);
                self.finished.push_back((id.number, Ok(Reply::ProducerIds(block.start..block.start + 1))));
                self.producer_ids = block.start + 1..block.end;
            }
            outcome => drop(call.answer.get_or_insert((index, outcome))),
        }
    }

    /// `active` is the controller's link and term.
    pub fn advance(&mut self, cx: &mut Context, active: Option<(Peer, u64)>) {
        let first_open = self.open.keys().next().copied().unwrap_or_default();
        let mut awaits_block = false;
        self.open.retain(|&number, call| {
            let wants_id = matches!(call.request, Request::Change(Change::AllocateProducerIds));
            let at_hand = wants_id.then(|| self.producer_ids.next()).flatten();
            let outcome = (at_hand.map(|id| Ok(Reply::ProducerIds(id..id + 1))))
                .or_else(|| call.answer.take_if(|(index, _)| *index <= cx.applied).map(|(_, outcome)| outcome))
                .or_else(|| (cx.now >= call.deadline && !cx.config.quorum.is_lone()).then(|| Err(timed_out())));
            if let Some(outcome) = outcome {
                self.finished.push_back((number, outcome));
                return false;
            }
            let rides_along = wants_id && std::mem::replace(&mut awaits_block, true);
            let retry = cx.config.quorum.heartbeat_interval * 2;
            if let Some((peer, term)) = active.filter(|_| call.answer.is_none() && !rides_along)
                && call.sent.is_none_or(|(sent_in, at)| sent_in != term || cx.now >= at + retry)
            {
                call.sent = Some((term, cx.now));
                let id = CallId { incarnation: self.incarnation, number };
                cx.send(peer, Body::Call(Call { id, term, first_open, request: call.request.clone() }));
            }
            true
        });
    }

    pub fn poll_answer(&mut self) -> Option<(u64, Outcome)> {
        self.finished.pop_front()
    }
}

fn timed_out() -> Refusal {
    Refusal::new(RequestTimedOut, "No active controller answered in time. A change may still take effect.")
}
