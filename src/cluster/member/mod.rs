//! One process's part in the control plane, without I/O: a controller, a broker's agent, or both.
//!
//! Events enter through `handle_*`. `advance` then does the work, and `poll_*` hands out what it has brought about.

mod agent;
mod context;
mod controller;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use self::agent::Agent;
use self::context::Context;
use self::controller::Controller;
use super::error::Fatal;
use super::image::{Image, id_text};
use super::message::{Body, Message, Peer};
use super::operations::Registration;
use super::quorum::StoredLog;
use super::request::{Outcome, Request};
use crate::config::BrokerConfig;
use crate::partition::{Incarnation, IsrChange};

/// Since any fixed moment.
pub type Time = Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It has not yet caught up with an active controller. A node that is no broker can come back to this.
    Joining,
    /// The image is recent. A broker may now register.
    Current,
    /// The image holds this incarnation's registration.
    Registered,
    Stopping,
    /// What it led has been handed over, as far as that was possible.
    Stopped,
}

pub struct Member {
    cx: Context,
    incarnation: Incarnation,
    controller: Option<Controller>,
    agent: Option<Agent>,
    /// The cluster of each configured controller, as it last said.
    clusters_heard: Vec<Option<Uuid>>,
    /// How long the process has been held up in all.
    time_lost: Duration,
    is_stopping: bool,
    messages: VecDeque<(Peer, Message)>,
}

impl Member {
    /// A controller brings its `log`. `cluster` is the one that the data directories belong to. Each life needs a
    /// `seed` of its own.
    pub fn new(
        config: Arc<BrokerConfig>,
        log: Option<StoredLog>,
        cluster: Option<Uuid>,
        seed: u64,
        now: Time,
    ) -> Result<Self, Fatal> {
        let mut cx = Context::new(config.clone(), now, fastrand::Rng::with_seed(seed), cluster);
        let incarnation = Incarnation(cx.random.u64(..));
        let local_broker = config.quorum.is_broker.then_some(incarnation);
        Ok(Self {
            controller: log.map(|log| Controller::new(&mut cx, log, local_broker)).transpose()?,
            agent: local_broker.map(|incarnation| Agent::new(&cx, incarnation)),
            cx,
            incarnation,
            clusters_heard: vec![None; config.quorum.controllers.len()],
            time_lost: Duration::ZERO,
            is_stopping: false,
            messages: VecDeque::new(),
        })
    }

    pub fn handle_message(&mut self, now: Time, from: Peer, message: Message) {
        self.set_time(now);
        let Message { cluster, node, body } = message;
        if let Peer::Configured(index) = from {
            self.clusters_heard[index] = cluster;
            self.check_own_cluster();
        }
        let foreign = cluster.zip(self.claimed_cluster()).filter(|(theirs, own)| theirs != own);
        if let Some((theirs, own)) = foreign {
            let (theirs, own) = (id_text(theirs), id_text(own));
            let problem = format_args!("ignoring node {node}: it belongs to cluster {theirs}, and this node to {own}");
            self.cx.complain("foreign", problem);
        }
        match body {
            Body::Heartbeat(_) if foreign.is_some() => self.cx.send(from, Body::Foreign),
            Body::Probe { .. } | Body::Standing(_) => self.dispatch(from, node, cluster, body),
            _ if foreign.is_some() => {}
            _ => self.dispatch(from, node, cluster, body),
        }
    }

    /// Returns the number under which `poll_answer` will give the outcome.
    pub fn handle_call(&mut self, now: Time, request: Request) -> u64 {
        self.set_time(now);
        self.agent.as_mut().expect("only a broker calls").calls.add(&self.cx, request)
    }

    pub fn handle_isr_changes(&mut self, changes: Vec<IsrChange>) {
        self.agent.iter().for_each(|agent| agent.send_isr_changes(&mut self.cx, changes.clone()));
    }

    /// Once the stage is `Current`.
    pub fn handle_registration(&mut self, registration: Registration) {
        self.agent.as_mut().expect("only a broker registers").register(&self.cx, registration);
    }

    /// Begins to hand over what this node leads.
    pub fn handle_stop(&mut self, now: Time) {
        self.set_time(now);
        self.is_stopping = true;
        self.agent.iter_mut().for_each(|agent| agent.stop(&self.cx));
    }

    /// Runs the timers, and syncs what Raft asks for. After an error the process must end.
    pub fn advance(&mut self, now: Time) -> Result<(), Fatal> {
        self.set_time(now);
        let mut has_work = true;
        while std::mem::take(&mut has_work) && self.cx.fatal.is_none() {
            if let Some(controller) = &mut self.controller {
                if self.is_stopping && self.agent.as_ref().is_none_or(Agent::has_stopped) {
                    controller.leave(&self.cx);
                }
                controller.advance(&mut self.cx);
            }
            if let Some(agent) = &mut self.agent {
                let had_stopped = agent.has_stopped();
                agent.advance(&mut self.cx);
                has_work = agent.has_stopped() != had_stopped;
            }
            let (cluster, node) = (self.claimed_cluster(), self.cx.config.node_id);
            for (to, body) in std::mem::take(&mut self.cx.outbox) {
                has_work |= to == Peer::Local;
                match to {
                    Peer::Local => self.dispatch(to, node, cluster, body),
                    _ => self.messages.push_back((to, Message { cluster, node, body })),
                }
            }
        }
        self.cx.fatal.take().map_or(Ok(()), Err)
    }

    pub fn poll_message(&mut self) -> Option<(Peer, Message)> {
        self.messages.pop_front()
    }

    /// `image` already shows the outcome.
    pub fn poll_answer(&mut self) -> Option<(u64, Outcome)> {
        self.agent.as_mut()?.calls.poll_answer()
    }

    /// When `advance` is due even if nothing happens.
    pub fn poll_timeout(&self) -> Option<Time> {
        self.next_timer().map(|due| due + self.time_lost)
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.cx.image
    }

    pub fn incarnation(&self) -> Incarnation {
        self.incarnation
    }

    pub fn is_active_controller(&self) -> bool {
        self.controller.as_ref().is_some_and(Controller::is_active)
    }

    pub fn stage(&self) -> Stage {
        let has_left = self.controller.as_ref().is_none_or(|controller| controller.has_left(&self.cx));
        match &self.agent {
            agent if self.is_stopping && has_left && agent.as_ref().is_none_or(Agent::has_stopped) => Stage::Stopped,
            _ if self.is_stopping => Stage::Stopping,
            Some(agent) => agent.stage(),
            None if self.controller.as_ref().is_some_and(Controller::is_current) => Stage::Current,
            None => Stage::Joining,
        }
    }

    /// In words that follow "waiting for", what keeps the node from starting.
    pub fn awaited(&self) -> Option<String> {
        let is_starting = self.stage() < if self.agent.is_some() { Stage::Registered } else { Stage::Current };
        let by_controller = || self.controller.as_ref()?.awaited(&self.cx);
        is_starting.then(|| by_controller().or_else(|| self.agent.as_ref()?.awaited(&self.cx)))?
    }

    /// Shortens the log before its size asks for that. Call it right after `advance`.
    pub fn compact_log(&mut self) {
        self.controller.iter_mut().for_each(|controller| controller.compact_early(&mut self.cx));
    }

    fn dispatch(&mut self, from: Peer, node: i32, cluster: Option<Uuid>, body: Body) {
        match (&body, &mut self.agent, &mut self.controller) {
            (Body::Welcome(_) | Body::Answer { .. } | Body::Updates(_), Some(agent), _) => {
                agent.handle(&mut self.cx, from, cluster, body);
            }
            (_, _, Some(controller)) => controller.handle(&mut self.cx, from, node, body),
            _ => {}
        }
    }

    fn claimed_cluster(&self) -> Option<Uuid> {
        self.cx.cluster.or_else(|| self.controller.as_ref()?.founded_cluster())
    }

    /// It takes a majority, so that one misplaced controller cannot stop the nodes of a sound cluster.
    fn check_own_cluster(&mut self) {
        let Some(own) = self.cx.cluster else { return };
        let heard = &self.clusters_heard;
        let has_majority = |id: &&Uuid| heard.iter().filter(|one| **one == Some(**id)).count() > heard.len() / 2;
        if let Some(&other) = heard.iter().flatten().filter(|&&id| id != own).find(has_majority) {
            self.cx.fail(Fatal::Foreign { own: id_text(own), other: id_text(other) });
        }
    }

    fn next_timer(&self) -> Option<Time> {
        let controller = self.controller.as_ref().and_then(Controller::next_timer);
        controller.into_iter().chain(self.agent.as_ref().and_then(Agent::next_timer)).min()
    }

    /// Time by which a timer is overdue does not count. A process that was paused has heard nobody meanwhile, and
    /// must not take that for the others' silence.
    fn set_time(&mut self, now: Time) {
        let tolerance = self.cx.config.quorum.session_timeout / 20;
        let latest = self.next_timer().map_or(Time::MAX, |due| due + tolerance);
        let now = now.saturating_sub(self.time_lost);
        self.time_lost += now.saturating_sub(latest.max(self.cx.now));
        self.cx.now = self.cx.now.max(now.min(latest));
    }
}
