//! What a group can see and do beyond its own state.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use uuid::Uuid;

use super::timers::{Timeout, Timer, Timers};
use crate::config::{BrokerConfig, GroupConfig, Overrides};
use crate::coordinator::{Name, Now, Record, Room};
use crate::security::acl;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    pub id: Uuid,
    pub partitions: i32,
}

/// The topics of the cluster, and the settings of its groups, at one moment.
pub trait Topics {
    fn find(&self, name: &str) -> Option<TopicInfo>;
    fn name_of(&self, id: Uuid) -> Option<&str>;
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;
    fn overrides_of_group(&self, group: &str) -> &Overrides;

    fn is_shown_to(&self, _: &Viewer, _name: &str) -> bool {
        true
    }
}

/// Somebody from whom ACLs may hide topics.
#[derive(Clone)]
pub struct Viewer {
    pub config: Arc<BrokerConfig>,
    pub caller: acl::Caller,
}

/// Who sent a request.
#[derive(Clone, Default)]
pub struct Caller {
    pub client_id: Name,
    pub host: Name,
    pub version: i16,
    /// `None` without an authorizer.
    pub viewer: Option<Viewer>,
}

/// Stands for a request that is answered by a later [`Output`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Debug)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

pub type Output = crate::coordinator::Output<(Ticket, Reply)>;

pub struct Env {
    pub config: GroupConfig,
    /// The most that one request may ask to have stored.
    pub max_batch_bytes: usize,
    pub topics: Arc<dyn Topics>,
    /// Rises with each new `topics`.
    pub topics_version: u64,
    pub now: Now,
    pub room: Room,
    pub timers: Timers,
    pub random: fastrand::Rng,
    pub output: Output,
}

impl Env {
    pub fn write(&mut self, record: Record) {
        self.output.write(record);
    }

    pub fn may_split_batch(&mut self) {
        self.output.may_split_batch();
    }

    pub fn reply(&mut self, ticket: Ticket, reply: Reply) {
        self.output.effects.push((ticket, reply));
    }

    pub fn start_timer(&mut self, group: &Name, timeout: Timeout, after: Duration) {
        self.timers.set(Timer::Group(group.clone(), timeout), self.now.steady.saturating_add(after));
    }

    pub fn cancel_timer(&mut self, group: &Name, timeout: Timeout) {
        self.timers.cancel(Timer::Group(group.clone(), timeout));
    }

    pub fn consumer_session_timeout(&self, group: &str) -> Duration {
        self.config.consumer_session_timeout_with(self.topics.overrides_of_group(group))
    }

    pub fn consumer_heartbeat_interval(&self, group: &str) -> Duration {
        self.config.consumer_heartbeat_interval_with(self.topics.overrides_of_group(group))
    }

    pub fn random_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes()).into_uuid()
    }
}
