//! A running replica: what a shard does around `Replica`, on a log in memory, with producers and a cleaner.

use std::rc::Rc;
use std::time::Duration;

use super::history::{Check, is_compacted};
use super::log::{Batch, Log};
use super::network::{Event, Surroundings};
use super::transfers::{Content, Desk, Host};
use crate::partition::replica::{FetchNumber, FromLeader, LogView, Replica, Step, Terms};
use crate::partition::{Incarnation, NO_LEADER};

const KEYS: u8 = 6;

pub struct Running {
    pub replica: Replica,
    /// Tells it from earlier replicas of its partition on this node.
    pub number: u64,
    pub desk: Desk,
    pub host: Option<Host>,
    unanswered: Vec<Batch>,
    checked_below: i64,
}

/// A replica with all that it acts on.
pub struct Partition<'a> {
    pub index: i32,
    pub broker: i32,
    pub incarnation: Incarnation,
    pub now: Duration,
    pub running: &'a mut Running,
    pub log: &'a mut Log,
    pub around: &'a mut Surroundings,
}

impl Running {
    pub fn new(terms: Terms, log: &Log, number: u64) -> Self {
        let replica = Replica::new(terms, log.state().committed, FetchNumber(number << 32), log);
        Self { replica, number, desk: Desk::default(), host: None, unanswered: Vec::new(), checked_below: 0 }
    }
}

impl Partition<'_> {
    pub fn produce(&mut self) {
        let wants_answer = self.around.chance(0.8);
        if self.running.replica.check_append(wants_answer).is_ok() {
            let (base, id, random) = (self.log.end(), self.around.unique(), &mut self.around.plan.random);
            let epoch = self.running.replica.info().leader_epoch;
            let (next, key, is_tombstone) = (base + random.i64(1..4), Some(random.u8(..KEYS)), random.u8(..3) == 0);
            // Now and then a key comes that is deleted once and never used again.
            let key = if random.u8(..4) == 0 { Some(KEYS + (base / 32 % 50) as u8) } else { key };
            let batch = Batch { base, next, epoch, id, key, is_tombstone, content: Content::Plain };
            self.log.append(batch);
            self.running.unanswered.extend(wants_answer.then_some(batch));
        }
    }

    /// Stores the high watermark, and compacts or deletes below it.
    pub fn tidy(&mut self) {
        let replica = &self.running.replica;
        let high_watermark = replica.high_watermark();
        self.log.change().committed = high_watermark;
        if is_compacted(self.index) {
            let has_waited_enough = self.around.chance(0.3);
            self.log.compact(high_watermark, if has_waited_enough { i64::MAX } else { replica.all_clean_below() });
        } else if self.around.plan.has_transfers {
            Rc::make_mut(&mut self.log.change().ledger).transactions.settle(high_watermark);
        } else if replica.is_leader() && self.around.chance(0.1) {
            let offset = self.around.plan.random.i64(0..=high_watermark);
            self.around.history.delete_below(self.index, offset);
            self.log.advance_start(offset);
        }
    }

    pub fn hear_leader(&mut self, message: FromLeader, batches: &[Batch]) {
        let first = batches.first().map(|batch| batch.base);
        let step = self.running.replica.handle_leader(message, first, self.now, self.log);
        self.take(step, batches);
    }

    pub fn take(&mut self, step: Option<Step>, batches: &[Batch]) {
        match step {
            Some(Step::Copy(copying)) => {
                self.log.copy(&copying, batches);
                self.running.replica.copied(&copying, self.log);
            }
            Some(Step::Cut(offset)) => {
                let cut = Event::Cut { partition: self.index, offset, replica: self.running.number };
                let delay = self.around.up_to(self.around.plan.slowest_sync * 3);
                self.around.after(delay, (self.broker, None), cut);
            }
            None => {}
        }
    }

    pub fn tell_follower(&mut self, follower: i32, message: FromLeader, batches: Vec<Batch>) {
        let event = Event::Leader { partition: self.index, message, batches };
        if !self.around.send(self.broker, (follower, None), event) {
            self.around.break_link(follower, self.index);
        }
    }

    /// Sends what is due, answers producers, and checks what has become visible.
    pub fn settle(&mut self) -> Check {
        self.running.replica.advance(self.log);
        if self.around.plan.has_transfers {
            self.settle_transfers()?;
        }
        let (partition, broker, incarnation) = (self.index, self.broker, self.incarnation);
        if let Some(message) = self.running.replica.poll_message(self.now, self.log) {
            let leader = self.running.replica.info().leader;
            assert_ne!(leader, NO_LEADER);
            if !self.around.send(broker, (leader, None), Event::Follower { broker, incarnation, partition, message }) {
                self.around.break_link(broker, partition);
            }
        }
        for at in 0..self.running.replica.info().replicas.len() {
            self.feed(self.running.replica.info().replicas[at]);
        }
        let Running { replica, unanswered, checked_below, .. } = &mut *self.running;
        for batch in unanswered.extract_if(.., |batch| replica.verdict(batch.epoch, batch.next).is_some()) {
            if replica.verdict(batch.epoch, batch.next) == Some(Ok(())) {
                self.around.history.acknowledge(partition, batch)?;
            }
        }
        let (from, below) = (std::mem::replace(checked_below, replica.high_watermark()), replica.high_watermark());
        let visible = if from < below { self.log.read(from, usize::MAX) } else { Vec::new() };
        visible
            .into_iter()
            .take_while(|it| it.base < below)
            .try_for_each(|it| self.around.history.commit(partition, it))
    }

    fn feed(&mut self, follower: i32) {
        while let Some(wanted) = self.running.replica.wanted_by(follower, self.log) {
            let batches = self.log.read(wanted.offset, self.around.plan.random.usize(1..12));
            let next = batches.last().map_or(self.log.end(), |last| last.next);
            let message = self.running.replica.deliver(follower, wanted, next, self.log).expect("nothing has changed");
            self.tell_follower(follower, message, batches);
        }
    }
}
