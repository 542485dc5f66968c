//! What a host needs of the state machine that it runs.

use std::sync::Arc;
use std::time::Duration;

use super::{Basis, Now, Output, Replay};
use crate::cluster::Image;
use crate::config::BrokerConfig;

pub struct Surroundings<'a> {
    pub config: &'a BrokerConfig,
    pub image: Arc<Image>,
    /// The most that one request may ask to have stored.
    pub max_batch_bytes: usize,
    pub leader_epoch: i32,
}

impl Surroundings<'_> {
    /// One coordinator's part of what all those of `topic` may have.
    pub fn share(&self, topic: &str, total: usize) -> usize {
        total / self.image.topic(topic).map_or(1, |topic| topic.partitions.len().max(1))
    }
}

/// Implemented by the requests that a coordinator serves, which it lends for a step.
pub trait Hosted: Sized + 'static {
    const TOPIC: &str;
    type Coordinator;
    type Loader: Replay;
    type Effect;
    /// Where effects go. It is dropped with the coordinator whose effects it took.
    type Outlet: Default;

    /// How long an answer waits for its basis.
    fn commit_timeout(config: &BrokerConfig) -> Duration;

    fn start(loader: Self::Loader, around: Surroundings<'_>, now: Now) -> (Self::Coordinator, Output<Self::Effect>);

    fn step<T>(
        coordinator: &mut Self::Coordinator,
        now: Now,
        input: impl FnOnce(&mut Self) -> T,
    ) -> (T, Output<Self::Effect>);

    fn next_deadline(coordinator: &Self::Coordinator) -> Option<Duration>;

    fn on_deadline(&mut self);

    /// Called after each change of the metadata.
    fn adapt(&mut self, around: Surroundings<'_>);

    /// Takes an effect of the coordinator of partition `home`, and holds it back until `basis` is committed.
    fn emit(outlet: &mut Self::Outlet, home: i32, effect: Self::Effect, basis: Basis);
}
