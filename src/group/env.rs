//! What a group can see and do beyond its own state.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use uuid::Uuid;

use super::name::Name;
use super::records::Record;
use super::timers::{Now, Timeout, Timer, Timers};
use crate::config::GroupConfig;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    pub id: Uuid,
    pub partitions: i32,
}

/// The topics of the cluster at one moment.
pub trait Topics {
    fn find(&self, name: &str) -> Option<TopicInfo>;
    fn name_of(&self, id: Uuid) -> Option<&str>;
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;
}

/// Who sent a request.
#[derive(Clone, Default)]
pub struct Caller {
    pub client_id: Name,
    pub host: Name,
    pub version: i16,
}

/// Stands for a request that is answered by a later [`Output`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Debug)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

/// The work that one step leaves behind. No answer of that step, here or returned, may reach a client before
/// these records and all earlier ones are committed.
#[derive(Default)]
#[must_use]
pub struct Output {
    /// Each must be stored whole or not at all.
    pub batches: Vec<Vec<Record>>,
    pub replies: Vec<(Ticket, Reply)>,
    /// The size of the last batch.
    open_bytes: usize,
}

pub struct Env {
    pub config: GroupConfig,
    /// The most that one request may ask to have stored.
    pub max_batch_bytes: usize,
    pub topics: Arc<dyn Topics>,
    /// Rises with each new `topics`.
    pub topics_version: u64,
    pub now: Now,
    pub timers: Timers,
    pub random: fastrand::Rng,
    pub output: Output,
}

impl Env {
    /// Stores a record together with the others of this step.
    pub fn write(&mut self, record: Record) {
        self.output.open_bytes += record.size();
        match self.output.batches.last_mut() {
            Some(batch) => batch.push(record),
            None => self.output.batches.push(vec![record]),
        }
    }

    /// Says that the records so far make sense without those that follow.
    pub fn may_split_batch(&mut self) {
        // Readers of the topic fetch a batch whole, and none may outgrow a segment.
        const ENOUGH_BYTES: usize = 64 << 10;
        if self.output.open_bytes >= ENOUGH_BYTES {
            self.output.open_bytes = 0;
            self.output.batches.push(Vec::new());
        }
    }

    pub fn reply(&mut self, ticket: Ticket, reply: Reply) {
        self.output.replies.push((ticket, reply));
    }

    pub fn start_timer(&mut self, group: &Name, timeout: Timeout, after: Duration) {
        self.timers.set(Timer::Group(group.clone(), timeout), self.now.steady.saturating_add(after));
    }

    pub fn cancel_timer(&mut self, group: &Name, timeout: Timeout) {
        self.timers.cancel(Timer::Group(group.clone(), timeout));
    }

    pub fn random_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes()).into_uuid()
    }
}
