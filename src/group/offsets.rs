//! The committed offsets of one group.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::env::Env;
use super::name::Name;
use super::records::{Key, Malformed, Reader, Record, Writer};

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
            (None, Some(id)) => value.end_with_tag(id.as_bytes()),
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
pub struct Offsets(BTreeMap<Name, BTreeMap<i32, Committed>>);

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.0.get(topic)?.get(&partition)
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Name, &BTreeMap<i32, Committed>)> {
        self.0.iter()
    }

    pub fn insert(&mut self, topic: &str, partition: i32, committed: Committed) {
        match self.0.get_mut(topic) {
            Some(partitions) => drop(partitions.insert(partition, committed)),
            None => drop(self.0.insert(Name::new(topic), BTreeMap::from([(partition, committed)]))),
        }
    }

    /// Whether there was such an offset.
    pub fn remove(&mut self, topic: &str, partition: i32) -> bool {
        let Some(partitions) = self.0.get_mut(topic) else { return false };
        let found = partitions.remove(&partition).is_some();
        if partitions.is_empty() {
            self.0.remove(topic);
        }
        found
    }

    /// Removes offsets from memory and from the log.
    pub fn delete_if(&mut self, group: &str, env: &mut Env, doomed: impl Fn(&str, &Committed) -> bool) {
        self.0.retain(|topic, partitions| {
            partitions.retain(|&partition, committed| {
                let delete = doomed(topic, committed);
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
