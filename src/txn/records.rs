//! The records of `__transaction_state`, in Kafka's format: the key is a transactional id, and the value all that is
//! known about it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::coordinator::{Malformed, Reader, Record, Writer};

const KEY_VERSION: i16 = 0;
const VALUE_VERSION: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// The names are Kafka's, and so are the numbers, which records hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    Empty = 0,
    Ongoing = 1,
    /// The outcome is decided, and its markers are on their way.
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl State {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
        }
    }

    /// Whether the last transaction committed, if it has ended.
    pub fn outcome(self) -> Option<bool> {
        match self {
            Self::Empty | Self::Ongoing => None,
            Self::PrepareCommit | Self::CompleteCommit => Some(true),
            Self::PrepareAbort | Self::CompleteAbort => Some(false),
        }
    }

    pub fn awaits_markers(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Transaction {
    pub producer: Producer,
    /// The id whose epochs ran out.
    pub previous_producer_id: Option<i64>,
    /// The id that takes over once the markers, which carry the last epoch, are written.
    pub next_producer_id: Option<i64>,
    pub timeout_ms: i32,
    pub state: State,
    pub partitions: BTreeMap<Arc<str>, BTreeSet<i32>>,
    pub updated_at: i64,
    /// -1 before the producer's first transaction.
    pub started_at: i64,
    /// Whether the last transaction's end raised the epoch. Kafka calls that transaction version 2.
    pub end_bumped_epoch: bool,
}

/// The transactional id and its state, which is `None` in a tombstone. `None` for a kind of record that is newer
/// than this broker.
pub fn decode<'a>(key: &'a [u8], value: Option<&[u8]>) -> Result<Option<(&'a str, Option<Transaction>)>, Malformed> {
    let mut key = Reader::key(key)?;
    if key.version != KEY_VERSION {
        return Ok(None);
    }
    Ok(Some((key.string()?, value.map(Transaction::decode).transpose()?)))
}

pub(super) fn tombstone(id: &str) -> Record {
    let mut key = Writer::fixed(KEY_VERSION);
    key.string(id);
    Record { key: key.finish(), value: None }
}

impl Transaction {
    /// The most that the tagged fields add to a record.
    pub(super) const TAG_BYTES: usize = 24;

    pub(super) fn record(&self, id: &str) -> Record {
        let mut value = Writer::flexible(VALUE_VERSION);
        value.i64(self.producer.id);
        value.i16(self.producer.epoch);
        value.i32(self.timeout_ms);
        value.i8(self.state as i8);
        match self.state {
            State::Empty => value.null_array(),
            _ => value.count(self.partitions.len()),
        }
        for (topic, partitions) in &self.partitions {
            value.string(topic);
            value.count(partitions.len());
            partitions.iter().for_each(|partition| value.i32(*partition));
            value.end();
        }
        value.i64(self.updated_at);
        value.i64(self.started_at);
        let (previous, next) =
            (self.previous_producer_id.map(i64::to_be_bytes), self.next_producer_id.map(i64::to_be_bytes));
        let version = self.end_bumped_epoch.then_some(&[0, 2][..]);
        value.end_with_tags(&[previous.as_ref().map(|id| &id[..]), next.as_ref().map(|id| &id[..]), version]);
        Record { value: Some(value.finish()), ..tombstone(id) }
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut value = Reader::value(bytes, VALUE_VERSION)?;
        let (producer, timeout_ms) = (Producer { id: value.i64()?, epoch: value.i16()? }, value.i32()?);
        let code = value.i8()?;
        let state = State::ALL.into_iter().find(|state| *state as i8 == code).ok_or(Malformed::State(code))?;
        let mut partitions = BTreeMap::new();
        for _ in 0..value.nullable_count()?.unwrap_or(0) {
            let topic = value.string()?.into();
            partitions.insert(topic, (0..value.count()?).map(|_| value.i32()).collect::<Result<_, _>>()?);
            value.end()?;
        }
        let (updated_at, started_at) = (value.i64()?, value.i64()?);
        let [previous, next, version] = value.end_with_tags()?;
        let producer_id =
            |field: Option<&[u8]>| Some(i64::from_be_bytes(field?.try_into().ok()?)).filter(|id| *id >= 0);
        Ok(Self {
            producer,
            previous_producer_id: producer_id(previous),
            next_producer_id: producer_id(next),
            timeout_ms,
            state,
            partitions,
            updated_at,
            started_at,
            end_bumped_epoch: version.is_some_and(|version| version >= &[0, 2][..]),
        })
    }

    pub(super) fn contains(&self, topic: &str, partition: i32) -> bool {
        self.partitions.get(topic).is_some_and(|partitions| partitions.contains(&partition))
    }
}
