//! The keys of `__consumer_offsets`. Each value is encoded beside the state that it holds.

use crate::coordinator::{Malformed, Reader, Record, Writer};

/// What a record says about its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    Offset { topic: &'a str, partition: i32 },
    ClassicGroup,
    GroupEpoch,
    Subscription { member: &'a str },
    TargetEpoch,
    Target { member: &'a str },
    Progress { member: &'a str },
}

impl<'a> Key<'a> {
    pub fn record(self, group: &str, value: Writer) -> Record {
        Record { key: self.encode(group), value: Some(value.finish()) }
    }

    pub fn tombstone(self, group: &str) -> Record {
        Record { key: self.encode(group), value: None }
    }

    fn encode(self, group: &str) -> Vec<u8> {
        let mut key = Writer::fixed(match self {
            Self::Offset { .. } => 1,
            Self::ClassicGroup => 2,
            Self::GroupEpoch => 3,
            Self::Subscription { .. } => 5,
            Self::TargetEpoch => 6,
            Self::Target { .. } => 7,
            Self::Progress { .. } => 8,
        });
        key.string(group);
        match self {
            Self::Offset { topic, partition } => {
                key.string(topic);
                key.i32(partition);
            }
            Self::Subscription { member } | Self::Target { member } | Self::Progress { member } => key.string(member),
            Self::ClassicGroup | Self::GroupEpoch | Self::TargetEpoch => {}
        }
        key.finish()
    }

    /// The group and the key; `None` for a kind of record that Kafka writes and this coordinator has no use for.
    pub fn decode(bytes: &'a [u8]) -> Result<Option<(&'a str, Self)>, Malformed> {
        let mut reader = Reader::key(bytes)?;
        let group = reader.string()?;
        let key = match reader.version {
            0 | 1 => Self::Offset { topic: reader.string()?, partition: reader.i32()? },
            2 => Self::ClassicGroup,
            3 => Self::GroupEpoch,
            5 => Self::Subscription { member: reader.string()? },
            6 => Self::TargetEpoch,
            7 => Self::Target { member: reader.string()? },
            8 => Self::Progress { member: reader.string()? },
            _ => return Ok(None),
        };
        Ok(Some((group, key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_key_is_version_group_topic_and_partition() {
        let key = Key::Offset { topic: "t", partition: 7 };
        let bytes = key.encode("g");
        assert_eq!(bytes, b"\0\x01\0\x01g\0\x01t\0\0\0\x07");
        assert_eq!(Key::decode(&bytes), Ok(Some(("g", key))));
        assert_eq!(Key::decode(&bytes[..9]), Err(Malformed::Truncated));
    }
}
