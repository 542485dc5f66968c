//! The offsets of one group: those that are committed, and those that wait for a transaction to end.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::env::Env;
use super::pending::Pending;
use super::records::Key;
use super::weight;
use crate::coordinator::{Malformed, Name, Reader, Record, Writer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Name,
    pub committed_at: i64,
    /// Set by old clients that name their own retention.
    pub expires_at: Option<i64>,
    /// Tells a topic from a later one of the same name. Only the newest record version has room for it.
    pub topic_id: Option<Uuid>,
}

impl Committed {
    pub fn record(&self, group: &str, topic: &str, partition: i32) -> Record {
        let mut value = if self.expires_at.is_some() { Writer::fixed(1) } else { Writer::flexible(4) };
        value.i64(self.offset);
        if self.expires_at.is_none() {
            value.i32(self.leader_epoch);
        }
        value.string(&self.metadata);
        value.i64(self.committed_at);
        match (self.expires_at, self.topic_id) {
            (Some(expires_at), _) => value.i64(expires_at),
            (None, Some(id)) => value.end_with_tags(&[Some(id.as_bytes())]),
            (None, None) => value.end(),
        }
        Key::Offset { topic, partition }.record(group, value)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut value = Reader::value(bytes, 4)?;
        Ok(Self {
            offset: value.i64()?,
            leader_epoch: if value.version >= 3 { value.i32()? } else { -1 },
            metadata: Name::new(value.string()?),
            committed_at: value.i64()?,
            expires_at: if value.version == 1 { Some(value.i64()?).filter(|at| *at != -1) } else { None },
            topic_id: value.end()?.and_then(|id| Uuid::from_slice(id).ok()).filter(|id| !id.is_nil()),
        })
    }
}

#[derive(Default)]
pub struct Offsets {
    stable: BTreeMap<Name, BTreeMap<i32, Committed>>,
    pub pending: Pending,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.stable.is_empty() && self.pending.is_empty()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.stable.get(topic)?.get(&partition)
    }

    pub fn of_topic(&self, topic: &str) -> Option<&BTreeMap<i32, Committed>> {
        self.stable.get(topic)
    }

    pub fn weight(&self) -> usize {
        let topics = self.stable.keys().map(|topic| weight::of_topic(topic));
        let offsets = self.stable.values().flat_map(BTreeMap::values).map(weight::of_offset);
        topics.chain(offsets).sum::<usize>() + self.pending.weight()
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Name, &BTreeMap<i32, Committed>)> {
        self.stable.iter()
    }

    /// The last record of a key is the one that compaction keeps, so this also overrides open transactions.
    pub fn insert(&mut self, topic: &str, partition: i32, committed: Committed) {
        self.pending.remove(topic, partition);
        self.set_stable(topic, partition, committed);
    }

    fn set_stable(&mut self, topic: &str, partition: i32, committed: Committed) {
        match self.stable.get_mut(topic) {
            Some(partitions) => drop(partitions.insert(partition, committed)),
            None => drop(self.stable.insert(Name::new(topic), BTreeMap::from([(partition, committed)]))),
        }
    }

    pub fn end_transaction(&mut self, producer_id: i64, commit: bool) {
        for (topic, partition, committed) in self.pending.end(producer_id, commit) {
            self.set_stable(&topic, partition, committed);
        }
    }

    /// Whether there was such an offset.
    pub fn remove(&mut self, topic: &str, partition: i32) -> bool {
        let was_pending = self.pending.remove(topic, partition);
        let Some(partitions) = self.stable.get_mut(topic) else { return was_pending };
        let found = partitions.remove(&partition).is_some();
        if partitions.is_empty() {
            self.stable.remove(topic);
        }
        found || was_pending
    }

    /// Removes offsets from memory and from the log.
    pub fn delete_if(&mut self, group: &str, env: &mut Env, doomed: impl Fn(&str, &Committed) -> bool) {
        let pending = self.pending.latest().filter(|(topic, _, committed)| doomed(topic, committed));
        for (topic, partition) in pending.map(|(topic, partition, _)| (topic.clone(), partition)).collect::<Vec<_>>() {
            self.remove(&topic, partition);
            env.write(Key::Offset { topic: &topic, partition }.tombstone(group));
            env.may_split_batch();
        }
        self.delete_settled_if(group, env, doomed);
    }

    /// As `delete_if`, but spares the partitions of open transactions.
    pub fn delete_settled_if(&mut self, group: &str, env: &mut Env, doomed: impl Fn(&str, &Committed) -> bool) {
        self.stable.retain(|topic, partitions| {
            partitions.retain(|&partition, committed| {
                let delete = doomed(topic, committed) && !self.pending.contains(topic, partition);
                if delete {
                    env.write(Key::Offset { topic, partition }.tombstone(group));
                    env.may_split_batch();
                }
                !delete
            });
            !partitions.is_empty()
        });
    }
}
