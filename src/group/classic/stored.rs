//! A classic group in the log: one record, written when it becomes stable or empty.

use bytes::Bytes;

use super::{ClassicGroup, Member, Phase};
use crate::coordinator::{Malformed, Name, Reader, Record, Writer};
use crate::group::env::Env;
use crate::group::records::Key;
use crate::group::timers::{Timeout, from_millis, to_millis};

impl ClassicGroup {
    /// Whether the group was small enough to be stored.
    #[must_use]
    pub(super) fn store(&self, env: &mut Env) -> bool {
        let record = self.record();
        let fits = record.size() <= env.max_batch_bytes;
        if fits {
            env.write(record);
        } else {
            tracing::warn!(
                "group {:?} cannot settle: its members and assignments take {} bytes, and max.message.bytes of \
                 __consumer_offsets is {}; raise that setting",
                self.id,
                record.size(),
                env.max_batch_bytes
            );
        }
        fits
    }

    pub(super) fn record(&self) -> Record {
        let mut value = Writer::fixed(3);
        value.string(&self.protocol_type);
        value.i32(self.generation);
        value.nullable_string(self.protocol.as_deref());
        value.nullable_string(self.leader.as_deref());
        value.i64(self.phase_since.unwrap_or(-1));
        value.count(self.members.len());
        for (id, member) in &self.members {
            value.string(id);
            value.nullable_string(member.instance_id.as_deref());
            value.string(&member.client_id);
            value.string(&member.host);
            value.i32(to_millis(member.rebalance_timeout));
            value.i32(to_millis(member.session_timeout));
            value.bytes(self.metadata_of(member).map_or(&[], |metadata| metadata));
            value.bytes(&member.assignment);
        }
        Key::ClassicGroup.record(&self.id, value)
    }

    pub fn erase(&mut self, env: &mut Env) {
        for id in std::mem::take(&mut self.invited) {
            env.cancel_timer(&self.id, Timeout::Session(id));
        }
        if !self.is_blank() {
            env.write(Key::ClassicGroup.tombstone(&self.id));
        }
    }
}

pub fn decode(id: Name, bytes: &[u8]) -> Result<ClassicGroup, Malformed> {
    let mut value = Reader::value(bytes, 4)?;
    let mut group = ClassicGroup {
        protocol_type: Name::new(value.string()?),
        generation: value.i32()?,
        protocol: value.nullable_string()?.map(Name::new),
        leader: value.nullable_string()?.map(Name::new),
        phase_since: if value.version >= 2 { Some(value.i64()?).filter(|since| *since != -1) } else { None },
        ..ClassicGroup::new(id)
    };
    for _ in 0..value.count()? {
        let id = Name::new(value.string()?);
        let instance_id = if value.version >= 3 { value.nullable_string()?.map(Name::new) } else { None };
        let (client_id, host) = (Name::new(value.string()?), Name::new(value.string()?));
        let rebalance_timeout = if value.version >= 1 { Some(from_millis(value.i32()?)) } else { None };
        let session_timeout = from_millis(value.i32()?);
        let member = Member {
            instance_id,
            client_id,
            host,
            session_timeout,
            rebalance_timeout: rebalance_timeout.unwrap_or(session_timeout),
            protocols: vec![(group.protocol.clone().unwrap_or_default(), Bytes::copy_from_slice(value.bytes()?))],
            assignment: Bytes::copy_from_slice(value.bytes()?),
            ..Member::default()
        };
        value.end()?;
        group.insert(id, member);
        group.phase = Phase::Stable;
    }
    Ok(group)
}
