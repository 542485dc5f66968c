//! A transactional producer that makes one transfer after another.

use std::collections::VecDeque;
use std::time::Duration;

use kafka_protocol::ResponseError::*;

use super::audit::Outcome;
use super::ledger::Leg;
use super::{ACCOUNTS, Answer, CLIENTS, Caller, Message, Request, STATES};
use crate::simulation::network::{Event, Surroundings};
use crate::txn::Producer;

/// A transactional id is also the key of its records. Keys end at 63, and other batches have those below this.
const FIRST_ID: u8 = 56;
const IDS_EACH: u8 = 2;
const REQUEST_TIMEOUT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Init,
    Add(i32),
    Write(i32),
    End {
        commit: bool,
    },
    /// Leaves the transaction to its timeout, and goes on under another id.
    Desert,
    /// Starts a successor, after which the old producer still tries to write and commit.
    Succeed,
}

pub struct Teller {
    index: u8,
    id: u8,
    /// It leaves adding partitions to their leaders, and each end bumps its epoch (KIP-890). The other kind asks for a
    /// new epoch after each transaction: within one epoch, nothing tells a late request from a current one.
    is_modern: bool,
    producer: Option<Producer>,
    zombie: Option<Leg>,
    transfer: u64,
    steps: VecDeque<Step>,
    /// The number of the first step's request, which stays the same in retries.
    call: u64,
    /// Only the latest alarm counts.
    alarm: u64,
}

impl Teller {
    pub fn hire(index: u8, around: &mut Surroundings) -> Self {
        let (id, is_modern, call) = (FIRST_ID + index * IDS_EACH, around.chance(0.6), around.unique());
        let steps = [Step::Init].into();
        let mut teller =
            Self { index, id, is_modern, producer: None, zombie: None, transfer: 0, steps, call, alarm: 0 };
        teller.wake_after(REQUEST_TIMEOUT, around);
        teller
    }

    pub fn wake(&mut self, alarm: u64, around: &mut Surroundings) {
        if alarm == self.alarm {
            self.act(around);
        }
    }

    pub fn hear(&mut self, number: u64, answer: Answer, around: &mut Surroundings) {
        let Some(&step) = self.steps.front().filter(|_| number == self.call) else { return };
        match answer {
            Err(NotLeaderOrFollower | NotCoordinator | ConcurrentTransactions) => {
                return self.wake_after(around.up_to(LONGEST_BACKOFF), around);
            }
            Err(_) => {
                self.producer.take_if(|_| step == Step::Init);
                self.steps = [Step::Init].into();
            }
            Ok(producer) => {
                self.producer = producer.or(self.producer);
                self.steps.pop_front();
                if step == (Step::End { commit: true }) {
                    around.bank.audit.note(self.transfer, Outcome::Committed);
                }
                self.zombie.take().into_iter().for_each(|leg| self.haunt(leg, around));
            }
        }
        self.call = around.unique();
        self.act(around);
    }

    fn act(&mut self, around: &mut Surroundings) {
        if !around.is_producing {
            return;
        }
        let Some(&step) = self.steps.front() else {
            self.plan_transfer(around);
            return self.wake_after(around.up_to(LONGEST_BACKOFF), around);
        };
        let leg = self.producer.map(|producer| Leg { transfer: self.transfer, producer });
        if let Step::Desert | Step::Succeed = step {
            match step {
                Step::Desert => self.id = self.id - self.id % IDS_EACH + (self.id + 1) % IDS_EACH,
                _ => self.zombie = leg,
            }
            (self.producer, self.steps) = (None, [Step::Init].into());
            return self.act(around);
        }
        if step == (Step::End { commit: true }) {
            around.bank.audit.note(self.transfer, Outcome::Doubtful);
        }
        self.send(step, leg, self.call, around);
        self.wake_after(REQUEST_TIMEOUT, around);
    }

    fn plan_transfer(&mut self, around: &mut Surroundings) {
        self.transfer = around.unique();
        for account in ACCOUNTS {
            self.steps.extend((!self.is_modern).then_some(Step::Add(account)));
            self.steps.push_back(Step::Write(account));
        }
        let random = &mut around.plan.random;
        match random.u8(..12) {
            0 => self.steps.insert(random.usize(1..=self.steps.len()), Step::Desert),
            1 => self.steps.insert(random.usize(1..=self.steps.len()), Step::Succeed),
            fate => self.steps.push_back(Step::End { commit: fate > 3 }),
        }
        self.steps.extend((!self.is_modern).then_some(Step::Init));
    }

    fn haunt(&self, leg: Leg, around: &mut Surroundings) {
        for step in ACCOUNTS.map(Step::Write).into_iter().chain([Step::End { commit: true }]) {
            self.send(step, Some(leg), around.unique(), around);
        }
    }

    fn send(&self, step: Step, leg: Option<Leg>, number: u64, around: &mut Surroundings) {
        let (caller, id) = (Caller { node: CLIENTS, index: self.index.into(), number }, self.id);
        let request = match (step, leg) {
            (Step::Write(account), Some(leg)) => {
                return around.tell_leader(CLIENTS, account, Message::Write { caller, id, leg, adds: self.is_modern });
            }
            (Step::Add(account), Some(leg)) => Request::Add(leg.producer, account),
            (Step::End { commit }, Some(Leg { producer, .. })) => {
                Request::End { producer, commit, bump_epoch: self.is_modern }
            }
            _ => Request::Init(leg.map(|leg| leg.producer)),
        };
        around.tell_leader(CLIENTS, STATES, Message::Ask(caller, id, request));
    }

    fn wake_after(&mut self, delay: Duration, around: &mut Surroundings) {
        self.alarm = around.unique();
        around.after(delay, (CLIENTS, None), Event::Alarm(self.index.into(), self.alarm));
    }
}
