//! Transactions that move an amount between the first two partitions. The last one stands for `__transaction_state`.

mod account;
mod audit;
mod host;
mod ledger;
mod teller;

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

pub use self::account::Desk;
pub use self::audit::Audit;
pub use self::host::Host;
use self::ledger::Leg;
pub use self::ledger::{Content, Ledger};
pub use self::teller::Teller;
use super::network::{Event, Surroundings};
use super::partition::Partition;
use super::plan::PARTITIONS;
use crate::coordinator::Record;
use crate::record::Marker;
use crate::txn::Producer;

/// Stands for a node in the address of all tellers.
pub const CLIENTS: i32 = -1;
pub const STATES: i32 = PARTITIONS - 1;
const ACCOUNTS: [i32; 2] = [0, 1];

/// What the nodes and the tellers share.
#[derive(Default)]
pub struct Bank {
    pub audit: Audit,
    /// Who last claimed to lead each partition. While a deposed leader does not know it, both get requests.
    leaders: [i32; PARTITIONS as usize],
    /// What the batches of the state log hold, by their ids.
    records: BTreeMap<u64, Record>,
}

/// Where an answer is to go.
#[derive(Clone, Copy)]
pub struct Caller {
    node: i32,
    /// The replica that asks, or the teller.
    index: i32,
    number: u64,
}

#[derive(Clone, Copy)]
pub enum Message {
    /// For the coordinator of a transactional id.
    Ask(Caller, u8, Request),
    /// `adds` as in Produce from version 12 on.
    Write {
        caller: Caller,
        id: u8,
        leg: Leg,
        adds: bool,
    },
    Mark {
        caller: Caller,
        marker: Marker,
        bumped_epoch: bool,
    },
    Answer(u64, Answer),
}

#[derive(Clone, Copy)]
pub enum Request {
    Init(Option<Producer>),
    Add(Producer, i32),
    Verify(Producer, i32),
    End { producer: Producer, commit: bool, bump_epoch: bool },
}

/// Init and End say who the producer is from now on.
type Answer = Result<Option<Producer>, ResponseError>;

impl Surroundings {
    fn tell_leader(&mut self, from: i32, partition: i32, message: Message) {
        let leader = self.bank.leaders[partition as usize];
        self.send(from, (leader, None), Event::Transfer(partition, message));
    }
}

impl Partition<'_> {
    pub fn hear_of_transfer(&mut self, message: Message) {
        match message {
            Message::Ask(caller, id, request) => self.ask_coordinator(caller, id, request),
            Message::Write { caller, id, leg, adds } => self.write(caller, id, leg, adds),
            Message::Mark { caller, marker, bumped_epoch } => self.mark(caller, marker, bumped_epoch),
            Message::Answer(number, answer) if self.index == STATES => self.hear_of_marker(number, answer),
            Message::Answer(number, answer) => self.hear_of_verification(number, answer),
        }
    }

    pub fn keep_up_transfers(&mut self) {
        if self.running.replica.is_leader() {
            self.around.bank.leaders[self.index as usize] = self.broker;
        }
        if self.index == STATES {
            self.keep_up_coordinator();
        }
    }

    fn caller(&mut self) -> Caller {
        Caller { node: self.broker, index: self.index, number: self.around.unique() }
    }

    fn answer(&mut self, Caller { node, index, number }: Caller, answer: Answer) {
        self.around.send(self.broker, (node, None), Event::Transfer(index, Message::Answer(number, answer)));
    }
}
