//! What a replica does with a transaction's writes and markers, and what it shows a `read_committed` consumer.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, *};

use super::ledger::{Content, Leg};
use super::{Answer, Caller, Message, Request, STATES};
use crate::partition::PartitionError;
use crate::partition::replica::LogView;
use crate::record::Marker;
use crate::simulation::history::Check;
use crate::simulation::log::Batch;
use crate::simulation::partition::Partition;

/// The requests that a replica has not answered yet.
#[derive(Default)]
pub struct Desk {
    /// By the number of the question to the coordinator.
    verifying: BTreeMap<u64, (Caller, Leg, Position)>,
    uncommitted: Vec<(Caller, Answer, Position)>,
    read_below: i64,
}

/// A leader epoch, and the log's end at some time in it.
pub(super) type Position = (i32, i64);

impl Partition<'_> {
    pub(super) fn write(&mut self, caller: Caller, id: u8, leg: Leg, adds: bool) {
        let is_open = self.log.state().ledger.open_epoch(leg.producer.id) == Some(leg.producer.epoch);
        if is_open || !self.running.replica.is_leader() {
            let stored = self.store(Content::Leg(leg));
            return self.conclude(caller, stored);
        }
        let (asker, guard) = (self.caller(), self.position());
        self.running.desk.verifying.insert(asker.number, (caller, leg, guard));
        let request =
            if adds { Request::Add(leg.producer, self.index) } else { Request::Verify(leg.producer, self.index) };
        self.around.tell_leader(self.broker, STATES, Message::Ask(asker, id, request));
    }

    pub(super) fn hear_of_verification(&mut self, number: u64, answer: Answer) {
        let Some((caller, leg, (epoch, end))) = self.running.desk.verifying.remove(&number) else { return };
        let last_marker = self.log.state().ledger.producers.last_marker(leg.producer.id);
        let stored = match answer {
            Err(error) => Err(error),
            Ok(_) if epoch != self.position().0 => Err(NotLeaderOrFollower),
            Ok(_) if last_marker.is_some_and(|at| at >= end) => Err(InvalidTxnState),
            Ok(_) => self.store(Content::Leg(leg)),
        };
        self.conclude(caller, stored);
    }

    pub(super) fn mark(&mut self, caller: Caller, marker: Marker, bumped_epoch: bool) {
        let ledger = &self.log.state().ledger;
        let stored = match ledger.producers.check_coordinator(&marker) {
            _ if bumped_epoch && ledger.open_epoch(marker.producer_id) == Some(marker.producer_epoch) => {
                Err(InvalidProducerEpoch)
            }
            Err(error) => Err(PartitionError::from(error).code()),
            Ok(()) => self.store(Content::Marker(marker)),
        };
        self.conclude(caller, stored);
    }

    fn store(&mut self, content: Content) -> Result<(), ResponseError> {
        self.running.replica.check_append(true).map_err(|_| NotLeaderOrFollower)?;
        let ledger = &self.log.state().ledger;
        let repeated = ledger.producers.check(&content.header(0), ledger.transactions.open());
        if repeated.map_err(|error| PartitionError::from(error).code())?.is_none() {
            self.append(content, None);
        }
        Ok(())
    }

    /// Returns the batch's id.
    pub(super) fn append(&mut self, content: Content, key: Option<u8>) -> u64 {
        let ((epoch, base), id) = (self.position(), self.around.unique());
        self.log.append(Batch { base, next: base + 1, epoch, id, key, is_tombstone: false, content });
        id
    }

    pub(super) fn position(&self) -> Position {
        (self.running.replica.info().leader_epoch, self.log.end())
    }

    fn conclude(&mut self, caller: Caller, stored: Result<(), ResponseError>) {
        match stored {
            Ok(()) => self.answer_once_committed(caller, Ok(None), self.position()),
            Err(error) => self.answer(caller, Err(error)),
        }
    }

    pub(super) fn answer_once_committed(&mut self, caller: Caller, answer: Answer, basis: Position) {
        self.running.desk.uncommitted.push((caller, answer, basis));
    }

    pub fn settle_transfers(&mut self) -> Check {
        for (caller, answer, (epoch, end)) in std::mem::take(&mut self.running.desk.uncommitted) {
            match self.running.replica.verdict(epoch, end) {
                Some(verdict) => self.answer(caller, verdict.map_err(|_| NotLeaderOrFollower).and(answer)),
                None => self.answer_once_committed(caller, answer, (epoch, end)),
            }
        }
        if self.index == STATES {
            self.send_markers();
            return Ok(());
        }
        self.read_committed()
    }

    fn read_committed(&mut self) -> Check {
        let (transactions, high_watermark) =
            (&self.log.state().ledger.transactions, self.running.replica.high_watermark());
        let stable = transactions.first_unstable(high_watermark).map_or(high_watermark, |it| it.min(high_watermark));
        let from = std::mem::replace(&mut self.running.desk.read_below, stable);
        if from >= stable {
            return Ok(());
        }
        for batch in self.log.read(from, (stable - from) as usize).iter().take_while(|batch| batch.base < stable) {
            if let Content::Leg(leg) = batch.content {
                let is_shown = !transactions.aborted.includes(&batch.content.header(batch.base));
                self.around.bank.audit.read(leg.transfer, self.index, batch.base, is_shown)?;
            }
        }
        Ok(())
    }
}
