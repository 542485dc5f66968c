//! The layout of each message that the broker decodes, in the versions that `kafka-protocol` knows.

mod admin;
mod data;
mod group;
mod security;
mod txn;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;

use super::layout::{INT16, INT32, Kind, Layout, field};
use super::{ImportRequest, import};

pub use group::SUBSCRIPTION;

pub const REQUEST_HEADER: &Layout = &[
    field("request_api_key", INT16),
    field("request_api_version", INT16),
    field("correlation_id", INT32),
    field("client_id", Kind::LegacyString),
];

#[inline]
pub fn request(api_key: i16) -> Option<&'static Layout> {
    if api_key == ImportRequest::KEY {
        return Some(import::LAYOUT);
    }
    Some(match ApiKey::try_from(api_key).ok()? {
        ApiKey::Produce => data::PRODUCE,
        ApiKey::Fetch => data::FETCH,
        ApiKey::ListOffsets => data::LIST_OFFSETS,
        ApiKey::InitProducerId => data::INIT_PRODUCER_ID,
        ApiKey::OffsetForLeaderEpoch => data::OFFSET_FOR_LEADER_EPOCH,
        ApiKey::DeleteRecords => data::DELETE_RECORDS,
        ApiKey::DescribeProducers => data::DESCRIBE_PRODUCERS,
        ApiKey::ApiVersions => admin::API_VERSIONS,
        ApiKey::Metadata => admin::METADATA,
        ApiKey::CreateTopics => admin::CREATE_TOPICS,
        ApiKey::DeleteTopics => admin::DELETE_TOPICS,
        ApiKey::CreatePartitions => admin::CREATE_PARTITIONS,
        ApiKey::DescribeCluster => admin::DESCRIBE_CLUSTER,
        ApiKey::DescribeConfigs => admin::DESCRIBE_CONFIGS,
        ApiKey::AlterConfigs => admin::ALTER_CONFIGS,
        ApiKey::IncrementalAlterConfigs => admin::INCREMENTAL_ALTER_CONFIGS,
        ApiKey::ListConfigResources => admin::LIST_CONFIG_RESOURCES,
        ApiKey::DescribeLogDirs => admin::DESCRIBE_LOG_DIRS,
        ApiKey::DescribeTopicPartitions => admin::DESCRIBE_TOPIC_PARTITIONS,
        ApiKey::DescribeClientQuotas => admin::DESCRIBE_CLIENT_QUOTAS,
        ApiKey::AlterClientQuotas => admin::ALTER_CLIENT_QUOTAS,
        ApiKey::DescribeAcls => security::ACL,
        ApiKey::CreateAcls => security::CREATE_ACLS,
        ApiKey::DeleteAcls => security::DELETE_ACLS,
        ApiKey::SaslHandshake => security::SASL_HANDSHAKE,
        ApiKey::SaslAuthenticate => security::SASL_AUTHENTICATE,
        ApiKey::DescribeUserScramCredentials => security::DESCRIBE_USERS,
        ApiKey::AlterUserScramCredentials => security::ALTER_USERS,
        ApiKey::ListPartitionReassignments => admin::LIST_PARTITION_REASSIGNMENTS,
        ApiKey::AddPartitionsToTxn => txn::ADD_PARTITIONS_TO_TXN,
        ApiKey::AddOffsetsToTxn => txn::ADD_OFFSETS_TO_TXN,
        ApiKey::EndTxn => txn::END_TXN,
        ApiKey::WriteTxnMarkers => txn::WRITE_TXN_MARKERS,
        ApiKey::TxnOffsetCommit => txn::TXN_OFFSET_COMMIT,
        ApiKey::DescribeTransactions => txn::DESCRIBE_TRANSACTIONS,
        ApiKey::ListTransactions => txn::LIST_TRANSACTIONS,
        ApiKey::AlterPartitionReassignments => admin::ALTER_PARTITION_REASSIGNMENTS,
        ApiKey::AlterReplicaLogDirs => admin::ALTER_REPLICA_LOG_DIRS,
        ApiKey::ElectLeaders => admin::ELECT_LEADERS,
        ApiKey::DescribeQuorum => admin::DESCRIBE_QUORUM,
        ApiKey::UnregisterBroker => admin::UNREGISTER_BROKER,
        ApiKey::FindCoordinator => group::FIND_COORDINATOR,
        ApiKey::JoinGroup => group::JOIN_GROUP,
        ApiKey::SyncGroup => group::SYNC_GROUP,
        ApiKey::Heartbeat => group::HEARTBEAT,
        ApiKey::LeaveGroup => group::LEAVE_GROUP,
        ApiKey::OffsetCommit => group::OFFSET_COMMIT,
        ApiKey::OffsetFetch => group::OFFSET_FETCH,
        ApiKey::OffsetDelete => group::OFFSET_DELETE,
        ApiKey::ListGroups => group::LIST_GROUPS,
        ApiKey::DescribeGroups => group::DESCRIBE_GROUPS,
        ApiKey::DeleteGroups => group::DELETE_GROUPS,
        ApiKey::ConsumerGroupHeartbeat => group::CONSUMER_GROUP_HEARTBEAT,
        ApiKey::ConsumerGroupDescribe => group::CONSUMER_GROUP_DESCRIBE,
        _ => return None,
    })
}
