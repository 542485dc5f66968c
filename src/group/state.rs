//! One group: its members under either protocol, and its offsets.

use std::collections::BTreeSet;

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::env::Env;
use super::offsets::Offsets;
use crate::coordinator::Name;

/// The protocol type of groups whose members read topics, as opposed to Connect workers and the like.
pub const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

pub enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

pub struct Group {
    pub membership: Membership,
    pub offsets: Offsets,
}

/// The topics that a group's members are reading, whose offsets must stay.
pub enum InUse {
    Topics(BTreeSet<Name>),
    /// The members' subscriptions cannot be read, so it may be any.
    Unknown,
}

impl InUse {
    pub fn contains(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic),
            Self::Unknown => true,
        }
    }
}

impl Group {
    /// A group that nobody has joined yet counts as classic.
    pub fn new(id: Name) -> Self {
        Self { membership: Membership::Classic(ClassicGroup::new(id)), offsets: Offsets::default() }
    }

    pub fn id(&self) -> &Name {
        match &self.membership {
            Membership::Classic(group) => &group.id,
            Membership::Consumer(group) => &group.id,
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.membership {
            Membership::Classic(group) => group.is_empty(),
            Membership::Consumer(group) => group.is_empty(),
        }
    }

    /// Whether there is nothing to remember, in the log or here.
    pub fn is_blank(&self) -> bool {
        self.offsets.is_empty() && matches!(&self.membership, Membership::Classic(group) if group.is_blank())
    }

    pub fn in_use(&mut self, env: &Env) -> InUse {
        match &mut self.membership {
            Membership::Classic(group) => group.in_use(),
            Membership::Consumer(group) => group.in_use(env),
        }
    }

    /// Removes all that an empty group has stored except its offsets, so that either protocol can start afresh.
    pub fn reset_membership(&mut self, env: &mut Env) {
        match &mut self.membership {
            Membership::Classic(group) => group.erase(env),
            Membership::Consumer(group) => group.erase(env),
        }
        self.membership = Membership::Classic(ClassicGroup::new(self.id().clone()));
    }

    /// Leaves an empty group blank.
    pub fn erase(&mut self, env: &mut Env) {
        let id = self.id().clone();
        self.offsets.delete_if(&id, env, |_, _| true);
        self.reset_membership(env);
        env.may_split_batch();
    }

    pub fn expire_offsets(&mut self, env: &mut Env) {
        let (id, in_use, now) = (self.id().clone(), self.in_use(env), env.now.unix_ms);
        let retention = i64::try_from(env.config.offsets_retention.as_millis()).unwrap_or(i64::MAX);
        let empty_since = match &self.membership {
            Membership::Classic(group) => group.empty_since(),
            Membership::Consumer(_) => None,
        };
        self.offsets.delete_settled_if(&id, env, |topic, committed| {
            let last_used = committed.committed_at.max(empty_since.unwrap_or(i64::MIN));
            !in_use.contains(topic) && now >= committed.expires_at.unwrap_or(last_used.saturating_add(retention))
        });
    }
}
