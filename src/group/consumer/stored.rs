//! A consumer-protocol group in the log: two records for the group and three for each member.

use super::reconcile::{Progress, Stage};
use super::{ConsumerGroup, Member, Partitions, Subscription, by_topic};
use crate::coordinator::{Malformed, Name, Reader, Record, Writer};
use crate::group::env::Env;
use crate::group::records::Key;
use crate::group::timers::{Timeout, from_millis, to_millis};

pub fn subscription(group: &str, member: &str, subscription: &Subscription) -> Record {
    let mut value = Writer::flexible(0);
    value.nullable_string(subscription.instance_id.as_deref());
    value.nullable_string(subscription.rack_id.as_deref());
    value.string(&subscription.client_id);
    value.string(&subscription.host);
    value.count(subscription.topics.len());
    subscription.topics.iter().for_each(|topic| value.string(topic));
    value.string(subscription.pattern.as_deref().unwrap_or_default());
    value.i32(to_millis(subscription.rebalance_timeout));
    value.nullable_string(subscription.assignor.as_deref());
    value.end();
    Key::Subscription { member }.record(group, value)
}

pub(super) fn read_subscription(value: &mut Reader) -> Result<Subscription, Malformed> {
    Ok(Subscription {
        instance_id: value.nullable_string()?.map(Name::new),
        rack_id: value.nullable_string()?.map(Name::new),
        client_id: Name::new(value.string()?),
        host: Name::new(value.string()?),
        topics: (0..value.count()?).map(|_| value.string().map(Name::new)).collect::<Result<_, _>>()?,
        pattern: value.nullable_string()?.filter(|text| !text.is_empty()).map(Name::new),
        rebalance_timeout: from_millis(value.i32()?),
        assignor: value.nullable_string()?.map(Name::new),
    })
}

pub fn target(group: &str, member: &str, target: &Partitions) -> Record {
    let mut value = Writer::flexible(0);
    write_partitions(&mut value, target);
    value.end();
    Key::Target { member }.record(group, value)
}

pub fn progress(group: &str, member: &str, progress: &Progress) -> Record {
    let mut value = Writer::flexible(0);
    value.i32(progress.epoch);
    value.i32(progress.previous_epoch);
    value.i8(progress.stage as i8);
    write_partitions(&mut value, &progress.assigned);
    write_partitions(&mut value, &progress.revoking);
    value.end();
    Key::Progress { member }.record(group, value)
}

pub(super) fn read_progress(value: &mut Reader) -> Result<Progress, Malformed> {
    Ok(Progress {
        epoch: value.i32()?,
        previous_epoch: value.i32()?,
        stage: match value.i8()? {
            0 => Stage::Stable,
            1 => Stage::Revoking,
            _ => Stage::Waiting,
        },
        assigned: read_partitions(value)?,
        revoking: read_partitions(value)?,
    })
}

fn write_partitions(value: &mut Writer, partitions: &Partitions) {
    let topics = by_topic(partitions);
    value.count(topics.len());
    for (id, numbers) in topics {
        value.uuid(id);
        value.count(numbers.len());
        numbers.into_iter().for_each(|number| value.i32(number));
        value.end();
    }
}

pub(super) fn read_partitions(value: &mut Reader) -> Result<Partitions, Malformed> {
    let mut partitions = Partitions::new();
    for _ in 0..value.count()? {
        let id = value.uuid()?;
        for _ in 0..value.count()? {
            partitions.insert((id, value.i32()?));
        }
        value.end()?;
    }
    Ok(partitions)
}

/// In the order that Kafka insists on when it loads them.
pub fn erase_member(group: &str, member: &str, env: &mut Env) {
    for key in [Key::Progress { member }, Key::Target { member }, Key::Subscription { member }] {
        env.write(key.tombstone(group));
    }
}

impl ConsumerGroup {
    pub(super) fn epoch_record(&self) -> Record {
        let mut value = Writer::flexible(0);
        value.i32(self.epoch);
        value.end_with_tags(&[Some(&self.topics_hash.to_be_bytes())]);
        Key::GroupEpoch.record(&self.id, value)
    }

    pub(super) fn target_epoch_record(&self) -> Record {
        let mut value = Writer::flexible(0);
        value.i32(self.target_epoch);
        value.end();
        Key::TargetEpoch.record(&self.id, value)
    }

    pub fn erase(&self, env: &mut Env) {
        env.write(Key::TargetEpoch.tombstone(&self.id));
        env.write(Key::GroupEpoch.tombstone(&self.id));
    }

    /// After compaction a member's records may come in any order, so any of them brings it into being.
    pub fn replay(&mut self, key: Key, value: Option<&[u8]>) -> Result<(), Malformed> {
        let Some(value) = value else {
            // A member's three records are only ever deleted together.
            if let Key::Subscription { member } | Key::Target { member } | Key::Progress { member } = key {
                self.members.remove(member);
            }
            return Ok(());
        };
        let value = &mut Reader::value(value, 0)?;
        match key {
            Key::GroupEpoch => {
                self.epoch = value.i32()?;
                self.topics_hash = value.end()?.and_then(|hash| hash.try_into().ok()).map_or(0, i64::from_be_bytes);
            }
            Key::TargetEpoch => self.target_epoch = value.i32()?,
            Key::Subscription { member } => self.replayed(member).subscription = read_subscription(value)?,
            Key::Target { member } => self.replayed(member).target = read_partitions(value)?,
            Key::Progress { member } => self.replayed(member).progress = read_progress(value)?,
            Key::Offset { .. } | Key::ClassicGroup => {}
        }
        Ok(())
    }

    fn replayed(&mut self, member: &str) -> &mut Member {
        self.members.entry(Name::new(member)).or_default()
    }

    pub fn resume(&mut self, env: &mut Env) {
        for (id, member) in std::mem::take(&mut self.members) {
            env.start_timer(&self.id, Timeout::Session(id.clone()), env.consumer_session_timeout(&self.id));
            if member.progress.stage == Stage::Revoking {
                env.start_timer(&self.id, Timeout::Revocation(id.clone()), member.subscription.rebalance_timeout);
            }
            self.insert(id, member);
        }
    }
}
