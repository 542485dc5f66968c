//! The changes that the metadata log holds. A snapshot is the records that build an image from nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Broker, PartitionInfo};
use crate::config::Overrides;
use crate::quota::{Entity, Rates};
use crate::security::Secret;
use crate::security::acl::Acl;
use crate::security::scram::Credential;

/// Postcard numbers variants by position and names no field. So that old logs stay readable, a variant is never
/// changed, moved or removed: a new one goes at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    ClusterId(Uuid),
    Broker(Broker),
    /// Raises the epochs of every partition that `leader` leads. It names none, so a full disk has room for it.
    NewLeaderEpochs {
        leader: i32,
    },
    Topic {
        id: Uuid,
        name: String,
        partitions: Vec<PartitionInfo>,
        overrides: Overrides,
    },
    RemoveTopic {
        id: Uuid,
    },
    AddPartitions {
        id: Uuid,
        partitions: Vec<PartitionInfo>,
    },
    TopicOverrides {
        id: Uuid,
        overrides: Overrides,
    },
    /// Without a broker, the defaults of all.
    BrokerOverrides {
        broker: Option<i32>,
        overrides: Overrides,
    },
    /// Every id below `next` may have been handed out.
    ProducerIds {
        next: i64,
    },
    /// New states of some of a topic's partitions.
    Partitions {
        id: Uuid,
        partitions: BTreeMap<i32, PartitionInfo>,
    },
    RemoveBroker {
        id: i32,
    },
    Acl(Acl),
    RemoveAcl(Acl),
    /// Without credentials, the user is removed.
    User {
        name: String,
        credentials: Vec<Credential>,
    },
    DecoyKey(Secret),
    /// Without any rate, the quota is removed.
    Quota {
        entity: Entity,
        rates: Rates,
    },
    GroupOverrides {
        group: String,
        overrides: Overrides,
    },
}

/// The records of one Raft entry take effect together or not at all.
pub fn encode(records: &[Record]) -> Vec<u8> {
    postcard::to_stdvec(records).expect("a record holds nothing that postcard cannot encode")
}

pub fn decode(bytes: &[u8]) -> Option<Vec<Record>> {
    postcard::from_bytes(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::image::Endpoint;
    use crate::partition::Incarnation;
    use crate::quota::Party;

    #[test]
    fn the_stored_form_does_not_change() {
        let id = Uuid::from_bytes(*b"0123456789abcdef");
        let endpoints = vec![Endpoint { listener: "L".into(), host: "h".into(), port: 9 }];
        let broker = Broker {
            id: 1,
            rack: None,
            endpoints,
            incarnation: Incarnation(7),
            shards: 2,
            directories: ["d".into()].into(),
            boot_id: "b".into(),
            fenced: true,
        };
        let partition = PartitionInfo {
            leader: 1,
            leader_epoch: 2,
            partition_epoch: 4,
            replicas: vec![1, 3],
            isr: vec![1],
            eligible: vec![],
            adding: vec![3],
            removing: vec![],
        };
        let partitions = || vec![partition.clone()];
        let overrides = || Overrides::from([("k".into(), "v".into())]);
        let forms: [(Record, &[u8]); 13] = [
            (Record::ClusterId(id), b"\x00\x100123456789abcdef"),
            (Record::Broker(broker), b"\x01\x02\x00\x01\x01L\x01h\x09\x07\x02\x01\x01d\x01b\x01"),
            (Record::NewLeaderEpochs { leader: 1 }, b"\x02\x02"),
            (
                Record::Topic { id, name: "t".into(), partitions: partitions(), overrides: overrides() },
                b"\x03\x100123456789abcdef\x01t\x01\x02\x04\x08\x02\x02\x06\x01\x02\x00\x01\x06\x00\x01\x01k\x01v",
            ),
            (Record::RemoveTopic { id }, b"\x04\x100123456789abcdef"),
            (
                Record::AddPartitions { id, partitions: partitions() },
                b"\x05\x100123456789abcdef\x01\x02\x04\x08\x02\x02\x06\x01\x02\x00\x01\x06\x00",
            ),
            (Record::TopicOverrides { id, overrides: overrides() }, b"\x06\x100123456789abcdef\x01\x01k\x01v"),
            (Record::BrokerOverrides { broker: Some(1), overrides: overrides() }, b"\x07\x01\x02\x01\x01k\x01v"),
            (Record::ProducerIds { next: 5 }, b"\x08\x0a"),
            (
                Record::Partitions { id, partitions: [(1, partition.clone())].into() },
                b"\x09\x100123456789abcdef\x01\x02\x02\x04\x08\x02\x02\x06\x01\x02\x00\x01\x06\x00",
            ),
            (Record::RemoveBroker { id: 1 }, b"\x0a\x02"),
            (
                Record::Quota {
                    entity: Entity { user: Party::Named("u".into()), client_id: Party::Default },
                    rates: [Some(5), None],
                },
                b"\x0f\x02\x01u\x01\x01\x05\x00",
            ),
            (Record::GroupOverrides { group: "g".into(), overrides: overrides() }, b"\x10\x01g\x01\x01k\x01v"),
        ];
        for (record, form) in forms {
            let (records, form) = (vec![record], [b"\x01", form].concat());
            assert_eq!(encode(&records), form, "{records:?}");
            assert_eq!(decode(&form), Some(records));
        }
    }
}
