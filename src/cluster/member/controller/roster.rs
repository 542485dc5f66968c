//! Who answers at the configured addresses. Nobody else can found a cluster or take a voter's place.

use super::list;
use crate::cluster::member::context::Context;
use crate::cluster::message::{Body, Peer, Standing};
use crate::cluster::quorum::RaftId;

/// Ticks between probes, before and after the first election.
const EAGER_TICKS: u64 = 2;
const CALM_TICKS: u64 = 6;

pub struct Roster {
    /// One for each configured controller.
    answers: Vec<Option<Standing>>,
    /// Nonces count up from a random number, so that an answer to an earlier probe, or life, is known as such.
    first_nonce: u64,
    ticks: u64,
}

impl Roster {
    pub fn new(cx: &mut Context) -> Self {
        Self {
            answers: vec![None; cx.config.quorum.controllers.len()],
            first_nonce: cx.random.u64(..1 << 63),
            ticks: 0,
        }
    }

    pub fn tick(&mut self, cx: &mut Context, is_established: bool) {
        if self.ticks.is_multiple_of(if is_established { CALM_TICKS } else { EAGER_TICKS }) {
            let nonce = self.first_nonce + self.ticks;
            (0..self.answers.len()).for_each(|index| cx.send(Peer::Configured(index), Body::Probe { nonce }));
        }
        self.ticks += 1;
    }

    pub fn record(&mut self, cx: &mut Context, from: Peer, standing: Standing) {
        let Peer::Configured(index) = from else { return };
        let oldest = self.answers[index].as_ref().map_or(self.first_nonce, |last| last.nonce + 1);
        if !(oldest..self.first_nonce + self.ticks).contains(&standing.nonce) {
            return;
        }
        let (config, node) = (cx.config.clone(), standing.raft_id.node());
        let address = &config.quorum.controllers[index];
        if address.node_id.is_some_and(|expected| expected != node) {
            let problem = format_args!("controller.quorum.voters names {address}, but node {node} answers there");
            return cx.complain("misplaced", problem);
        }
        let is_ours = standing.founding.as_ref().zip(cx.cluster).is_none_or(|(theirs, own)| theirs.cluster == own);
        self.answers[index] = Some(standing).filter(|_| is_ours);
    }

    pub fn answers(&self) -> impl Iterator<Item = &Standing> {
        self.answers.iter().flatten()
    }

    pub fn is_complete(&self) -> bool {
        self.answers.iter().all(Option::is_some)
    }

    /// Those that alone answer for their node, in order of node.
    pub fn present(&self) -> Vec<RaftId> {
        let mut ids: Vec<_> = self.answers().map(|answer| answer.raft_id).collect();
        ids.sort_by_key(|id| id.node());
        ids.dedup();
        let by_node = ids.chunk_by(|one, next| one.node() == next.node());
        by_node.filter(|claimants| claimants.len() == 1).map(|claimants| claimants[0]).collect()
    }

    pub fn index_of(&self, cx: &Context, node: i32) -> Option<usize> {
        let configured = cx.config.quorum.controllers.iter().position(|address| address.node_id == Some(node));
        let answers_for_it = |answer: &Option<Standing>| answer.as_ref().is_some_and(|it| it.raft_id.node() == node);
        configured.or_else(|| self.answers.iter().position(answers_for_it))
    }

    pub fn link_to(&self, cx: &Context, node: i32) -> Option<Peer> {
        self.index_of(cx, node).map(Peer::Configured)
    }

    pub fn awaited_for_founding(&self, cx: &Context) -> String {
        let addresses = cx.config.quorum.controllers.iter().zip(&self.answers);
        let silent: Vec<_> = addresses.filter(|(_, answer)| answer.is_none()).map(|(address, _)| address).collect();
        match silent.is_empty() {
            true => "the controller with the lowest node.id to found the cluster".into(),
            false => format!("an answer from {}: a new cluster needs all of its controllers", list(silent)),
        }
    }
}
