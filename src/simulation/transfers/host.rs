//! The transaction coordinator that ships, on whichever node leads its partition, and the way of its markers.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::*;

use super::account::Position;
use super::ledger::Content;
use super::{Answer, Caller, Message, Request};
use crate::config::TransactionConfig;
use crate::coordinator::{Now, Replay};
use crate::partition::replica::LogView;
use crate::record::Marker;
use crate::simulation::partition::Partition;
use crate::simulation::plan::{Sabotage, TOPIC};
use crate::txn::{Coordinator, Decision, Loader, Output, Producer, Setback, State, Transactions, records};

/// Shorter than many faults, so that timeouts race with commits.
const TRANSACTION_TIMEOUT_MS: i32 = 2000;
const TIMEOUT_CHECK_INTERVAL: Duration = Duration::from_millis(200);
const MARKER_RETRY: Duration = Duration::from_millis(400);
const MAX_BATCH_BYTES: usize = 1000;

/// Lasts for one leader epoch.
pub struct Host {
    /// `None` until what earlier leaders appended is committed.
    coordinator: Option<Coordinator>,
    /// All that the coordinator has loaded or written is below this.
    basis: Position,
    deliveries: Vec<Delivery>,
}

struct Delivery {
    decision: Decision,
    basis: Position,
    /// The partitions that have not taken the marker, and the call to each.
    unmarked: Vec<(i32, Caller)>,
    due: Duration,
}

impl Host {
    /// Whether it has loaded, and has ended every transaction.
    pub fn is_idle(&mut self) -> bool {
        let is_idle =
            |all: &mut Transactions| all.all().all(|(_, it)| it.state != State::Ongoing && !it.state.awaits_markers());
        self.coordinator.as_mut().is_some_and(|it| it.step(clocks(Duration::ZERO), is_idle).0)
    }
}

impl Partition<'_> {
    pub(super) fn keep_up_coordinator(&mut self) {
        self.resign_if_deposed();
        if !self.running.replica.is_leader() {
            return;
        }
        let basis = self.position();
        let host = self.running.host.get_or_insert(Host { coordinator: None, basis, deliveries: Vec::new() });
        match &host.coordinator {
            None if self.running.replica.high_watermark() >= host.basis.1 => self.load(),
            Some(it) if it.next_deadline().is_some_and(|due| due <= self.now) => {
                _ = self.step(Transactions::run_timers)
            }
            _ => {}
        }
    }

    fn resign_if_deposed(&mut self) {
        let (epoch, leads) = (self.position().0, self.running.replica.is_leader());
        self.running.host.take_if(|host| !leads || host.basis.0 != epoch);
    }

    fn load(&mut self) {
        let mut loader = Loader::default();
        for batch in self.log.state().batches.iter().filter(|batch| batch.key.is_some()) {
            if let Some(record) = self.around.bank.records.get(&batch.id) {
                loader.record(&record.key, record.value.as_deref()).expect("a coordinator wrote it");
            }
        }
        let config = self.around.plan.configs[self.broker as usize].transactions.clone();
        let config = TransactionConfig { timeout_check_interval: TIMEOUT_CHECK_INTERVAL, ..config };
        let (coordinator, mut output) = loader.finish(config, MAX_BATCH_BYTES, self.position().0, clocks(self.now));
        if self.around.plan.sabotage == Some(Sabotage::SkipResumption) {
            output.effects.clear();
        }
        self.host().coordinator = Some(coordinator);
        self.carry_out(output);
    }

    fn host(&mut self) -> &mut Host {
        self.running.host.as_mut().expect("it leads")
    }

    /// `None` if no coordinator runs here, or its records cannot be stored.
    fn step<T>(&mut self, input: impl FnOnce(&mut Transactions) -> T) -> Option<T> {
        self.resign_if_deposed();
        let (answer, output) = self.running.host.as_mut()?.coordinator.as_mut()?.step(clocks(self.now), input);
        if !output.batches.is_empty() && self.running.replica.check_append(true).is_err() {
            self.running.host = None;
            return None;
        }
        self.carry_out(output);
        Some(answer)
    }

    fn carry_out(&mut self, output: Output) {
        for record in output.batches.into_iter().flatten() {
            let (id, _) = records::decode(&record.key, None).ok().flatten().expect("a coordinator wrote it");
            let batch = self.append(Content::Plain, id.parse().ok());
            self.around.bank.records.insert(batch, record);
            if self.around.plan.sabotage != Some(Sabotage::SkipCommitWait) {
                self.host().basis.1 = self.log.end();
            }
        }
        for decision in output.effects {
            let unmarked = decision.partitions.iter().map(|&(_, partition)| (partition, self.caller())).collect();
            let host = self.host();
            host.deliveries.push(Delivery { decision, basis: host.basis, unmarked, due: Duration::ZERO });
        }
    }

    pub(super) fn ask_coordinator(&mut self, caller: Caller, id: u8, request: Request) {
        let (producer_id, has_room) = (self.around.unique() as i64, self.running.replica.check_append(true).is_ok());
        let input = |all: &mut Transactions| {
            all.supply_producer_id(producer_id);
            serve(all, &id.to_string(), request)
        };
        let answer = match has_room.then(|| self.step(input)).flatten() {
            None => return self.answer(caller, Err(NotCoordinator)),
            Some(Ok(producer)) => Ok(producer),
            Some(Err(Setback::Refused(error))) => Err(error),
            Some(Err(_)) => Err(ConcurrentTransactions),
        };
        let basis = self.host().basis;
        self.answer_once_committed(caller, answer, basis);
    }

    pub(super) fn send_markers(&mut self) {
        self.resign_if_deposed();
        let Some(host) = &mut self.running.host else { return };
        let is_decided = |it: &Delivery| self.running.replica.verdict(it.basis.0, it.basis.1) == Some(Ok(()));
        for delivery in host.deliveries.iter_mut().filter(|it| it.due <= self.now && is_decided(it)) {
            let Decision { producer, commit, coordinator_epoch, bumped_epoch, .. } = delivery.decision;
            let marker = Marker { producer_id: producer.id, producer_epoch: producer.epoch, coordinator_epoch, commit };
            for &(partition, caller) in &delivery.unmarked {
                self.around.tell_leader(self.broker, partition, Message::Mark { caller, marker, bumped_epoch });
            }
            delivery.due = self.now + MARKER_RETRY;
        }
        if let Some(at) = host.deliveries.iter().position(|it| it.unmarked.is_empty() && is_decided(it)) {
            let done = host.deliveries.remove(at);
            self.step(|all| all.markers_written(&done.decision));
        }
    }

    pub(super) fn hear_of_marker(&mut self, number: u64, answer: Answer) {
        if matches!(answer, Ok(_) | Err(InvalidProducerEpoch)) {
            let deliveries = self.running.host.iter_mut().flat_map(|host| &mut host.deliveries);
            deliveries.for_each(|it| it.unmarked.retain(|(_, caller)| caller.number != number));
        }
    }
}

fn serve(all: &mut Transactions, id: &str, request: Request) -> Result<Option<Producer>, Setback> {
    let named = |partition| [(Arc::from(TOPIC), partition)];
    match request {
        Request::Init(current) => all.init_producer(id, TRANSACTION_TIMEOUT_MS, current).map(Some),
        Request::Add(producer, partition) => all.add_partitions(id, producer, &named(partition)).map(|()| None),
        Request::Verify(producer, partition) if all.verify(id, producer, &named(partition))?[0] => Ok(None),
        Request::Verify(..) => Err(InvalidTxnState.into()),
        Request::End { producer, commit, bump_epoch } => all.end(id, producer, commit, bump_epoch).map(Some),
    }
}

fn clocks(now: Duration) -> Now {
    Now { steady: now, unix_ms: now.as_millis() as i64 }
}
