//! Where each response has its error codes, so that they can be counted.

use std::any::Any;

use kafka_protocol::messages::*;

use crate::metrics::count_error;

/// A path names lists, and then a field of their items.
macro_rules! visit {
    ($api:ident, $item:ident, $code:ident) => {
        count_error(ApiKey::$api, $item.$code)
    };
    ($api:ident, $item:ident, $list:ident . $($rest:ident).+) => {
        for item in &$item.$list {
            visit!($api, item, $($rest).+);
        }
    };
}

macro_rules! responses {
    ($($api:ident, $response:ident: $($($path:ident).+),+;)*) => {
        /// The compiler keeps only the branch of `R`.
        pub fn count<R: Any>(response: &R) {
            $(if let Some(response) = (response as &dyn Any).downcast_ref::<$response>() {
                $(visit!($api, response, $($path).+);)+
            })*
        }

        #[test]
        fn the_errors_of_every_request_are_counted() {
            // Fetch has an encoder of its own.
            let counted = [ApiKey::Fetch as i16, $(ApiKey::$api as i16),*];
            let missing: Vec<_> = super::routes().map(|route| route.key).filter(|key| !counted.contains(key)).collect();
            assert!(missing.is_empty(), "add the API keys {missing:?} to {}", file!());
        }
    };
}

responses! {
    AddOffsetsToTxn, AddOffsetsToTxnResponse: error_code;
    AddPartitionsToTxn, AddPartitionsToTxnResponse: error_code, results_by_topic_v3_and_below.results_by_partition.partition_error_code,
        results_by_transaction.topic_results.results_by_partition.partition_error_code;
    AlterClientQuotas, AlterClientQuotasResponse: entries.error_code;
    AlterConfigs, AlterConfigsResponse: responses.error_code;
    AlterPartitionReassignments, AlterPartitionReassignmentsResponse: error_code, responses.partitions.error_code;
    AlterReplicaLogDirs, AlterReplicaLogDirsResponse: results.partitions.error_code;
    AlterUserScramCredentials, AlterUserScramCredentialsResponse: results.error_code;
    ApiVersions, ApiVersionsResponse: error_code;
    ConsumerGroupDescribe, ConsumerGroupDescribeResponse: groups.error_code;
    ConsumerGroupHeartbeat, ConsumerGroupHeartbeatResponse: error_code;
    CreateAcls, CreateAclsResponse: results.error_code;
    CreatePartitions, CreatePartitionsResponse: results.error_code;
    CreateTopics, CreateTopicsResponse: topics.error_code;
    DeleteAcls, DeleteAclsResponse: filter_results.error_code;
    DeleteGroups, DeleteGroupsResponse: results.error_code;
    DeleteRecords, DeleteRecordsResponse: topics.partitions.error_code;
    DeleteTopics, DeleteTopicsResponse: responses.error_code;
    DescribeAcls, DescribeAclsResponse: error_code;
    DescribeClientQuotas, DescribeClientQuotasResponse: error_code;
    DescribeCluster, DescribeClusterResponse: error_code;
    DescribeConfigs, DescribeConfigsResponse: results.error_code;
    DescribeGroups, DescribeGroupsResponse: groups.error_code;
    DescribeLogDirs, DescribeLogDirsResponse: error_code, results.error_code;
    DescribeProducers, DescribeProducersResponse: topics.partitions.error_code;
    DescribeQuorum, DescribeQuorumResponse: error_code, topics.partitions.error_code;
    DescribeTopicPartitions, DescribeTopicPartitionsResponse: topics.error_code, topics.partitions.error_code;
    DescribeTransactions, DescribeTransactionsResponse: transaction_states.error_code;
    DescribeUserScramCredentials, DescribeUserScramCredentialsResponse: error_code, results.error_code;
    ElectLeaders, ElectLeadersResponse: error_code, replica_election_results.partition_result.error_code;
    EndTxn, EndTxnResponse: error_code;
    FindCoordinator, FindCoordinatorResponse: error_code, coordinators.error_code;
    Heartbeat, HeartbeatResponse: error_code;
    IncrementalAlterConfigs, IncrementalAlterConfigsResponse: responses.error_code;
    InitProducerId, InitProducerIdResponse: error_code;
    JoinGroup, JoinGroupResponse: error_code;
    LeaveGroup, LeaveGroupResponse: error_code, members.error_code;
    ListGroups, ListGroupsResponse: error_code;
    ListOffsets, ListOffsetsResponse: topics.partitions.error_code;
    ListPartitionReassignments, ListPartitionReassignmentsResponse: error_code;
    ListTransactions, ListTransactionsResponse: error_code;
    Metadata, MetadataResponse: error_code, topics.error_code, topics.partitions.error_code;
    OffsetCommit, OffsetCommitResponse: topics.partitions.error_code;
    OffsetDelete, OffsetDeleteResponse: error_code, topics.partitions.error_code;
    OffsetFetch, OffsetFetchResponse: error_code, topics.partitions.error_code, groups.error_code,
        groups.topics.partitions.error_code;
    OffsetForLeaderEpoch, OffsetForLeaderEpochResponse: topics.partitions.error_code;
    Produce, ProduceResponse: responses.partition_responses.error_code;
    SaslAuthenticate, SaslAuthenticateResponse: error_code;
    SaslHandshake, SaslHandshakeResponse: error_code;
    SyncGroup, SyncGroupResponse: error_code;
    TxnOffsetCommit, TxnOffsetCommitResponse: topics.partitions.error_code;
    UnregisterBroker, UnregisterBrokerResponse: error_code;
    WriteTxnMarkers, WriteTxnMarkersResponse: markers.topics.partitions.error_code;
}
