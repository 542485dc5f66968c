//! The queue of all that is to happen, and the network that feeds it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::history::History;
use super::log::Batch;
use super::plan::Plan;
use super::transfers::{self, Bank};
use crate::cluster::{Message, Peer};
use crate::partition::Incarnation;
use crate::partition::replica::{FromFollower, FromLeader};

/// How long a link between brokers takes to notice that it is broken.
const LINK_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub enum Event {
    Tick,
    Round,
    Control(Peer, Box<Message>),
    Follower {
        broker: i32,
        incarnation: Incarnation,
        partition: i32,
        message: FromFollower,
    },
    Leader {
        partition: i32,
        message: FromLeader,
        batches: Vec<Batch>,
    },
    Reconnect {
        partition: i32,
    },
    Cut {
        partition: i32,
        offset: i64,
        replica: u64,
    },
    /// For a partition, or at the clients' address for a teller.
    Transfer(i32, transfers::Message),
    Alarm(usize, u64),
}

/// A node, and the life of it that an event is meant for, if it matters.
pub type Address = (i32, Option<u64>);

/// All that the nodes share.
pub struct Surroundings {
    pub plan: Plan,
    pub now: Duration,
    pub history: History,
    pub bank: Bank,
    pub is_faulty: bool,
    pub is_producing: bool,
    /// From which node to which nothing gets through.
    pub cuts: BTreeSet<(i32, i32)>,
    queue: BTreeMap<(Duration, u64), (Address, Event)>,
    /// When the last message between two nodes arrives.
    arrivals: BTreeMap<(i32, i32), Duration>,
    /// When each follower will next notice a broken link, by partition.
    reconnects: BTreeMap<(i32, i32), Duration>,
    numbers: u64,
}

impl Surroundings {
    pub fn new(plan: Plan) -> Self {
        let (now, history, bank, cuts, queue, arrivals, reconnects, numbers) = Default::default();
        Self {
            plan,
            now,
            history,
            bank,
            is_faulty: true,
            is_producing: true,
            cuts,
            queue,
            arrivals,
            reconnects,
            numbers,
        }
    }

    pub fn unique(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub fn chance(&mut self, share: f64) -> bool {
        self.plan.random.f64() < share
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.plan.random.u64(1..=longest.as_micros() as u64))
    }

    pub fn after(&mut self, delay: Duration, to: Address, event: Event) {
        let place = (self.now + delay, self.unique());
        self.queue.insert(place, (to, event));
    }

    pub fn next_before(&mut self, end: Duration) -> Option<(Address, Event)> {
        let next = self.queue.first_entry().filter(|next| next.key().0 < end);
        self.now = next.as_ref().map_or(end, |next| next.key().0);
        next.map(|next| next.remove())
    }

    /// Returns whether the message will arrive in its turn.
    pub fn send(&mut self, from: i32, to: Address, event: Event) -> bool {
        let (loss, repeats, stragglers) = (self.plan.loss, self.plan.repeats, self.plan.stragglers);
        if self.cuts.contains(&(from, to.0)) || (self.is_faulty && self.chance(loss)) {
            return false;
        }
        let is_late = self.is_faulty && self.chance(stragglers);
        if is_late || (self.is_faulty && self.chance(repeats)) {
            let delay = self.up_to(Duration::from_secs(3));
            self.after(delay, to, event.clone());
        }
        if !is_late {
            let earliest = self.now + self.up_to(Duration::from_millis(5));
            let arrival = self.arrivals.entry((from, to.0)).or_default();
            *arrival = earliest.max(*arrival);
            let delay = *arrival - self.now;
            self.after(delay, to, event);
        }
        !is_late
    }

    /// Links between brokers are TCP connections, so the follower gets to know when one has failed.
    pub fn break_link(&mut self, follower: i32, partition: i32) {
        let delay = self.up_to(LINK_TIMEOUT);
        let noticed = self.reconnects.entry((follower, partition)).or_default();
        if *noticed <= self.now {
            *noticed = self.now + delay;
            self.after(delay, (follower, None), Event::Reconnect { partition });
        }
    }
}
