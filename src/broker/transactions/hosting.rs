//! How a host runs the transactions of its partition.

use std::rc::Rc;
use std::time::Duration;

use super::deliver::deliver;
use crate::cluster::TRANSACTIONS_TOPIC;
use crate::config::BrokerConfig;
use crate::coordinator::{Basis, Hosted, Now, Surroundings};
use crate::runtime::spawn;
use crate::txn::{Coordinator, Decision, Loader, Output, Transactions};

/// Lives as long as one coordinator. Its deliveries end with it, since the next one makes its own.
#[derive(Default)]
pub struct Tenure;

impl Hosted for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Coordinator = Coordinator;
    type Loader = Loader;
    type Effect = Decision;
    type Outlet = Rc<Tenure>;

    fn commit_timeout(_: &BrokerConfig) -> Duration {
        Duration::from_secs(5)
    }

    fn start(loader: Loader, around: Surroundings<'_>, now: Now) -> (Coordinator, Output) {
        let mut config = around.config.transactions.clone();
        config.max_state_bytes = around.share(Self::TOPIC, config.max_state_bytes);
        loader.finish(config, around.max_batch_bytes, around.leader_epoch, now)
    }

    fn step<T>(coordinator: &mut Coordinator, now: Now, input: impl FnOnce(&mut Self) -> T) -> (T, Output) {
        coordinator.step(now, input)
    }

    fn next_deadline(coordinator: &Coordinator) -> Option<Duration> {
        coordinator.next_deadline()
    }

    fn on_deadline(&mut self) {
        self.run_timers();
    }

    fn adapt(&mut self, around: Surroundings<'_>) {
        self.set_max_batch_bytes(around.max_batch_bytes);
    }

    fn emit(tenure: &mut Rc<Tenure>, home: i32, decision: Decision, basis: Basis) {
        spawn(deliver(Rc::downgrade(tenure), home, decision, basis));
    }
}
