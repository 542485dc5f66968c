//! Requests about the cluster, its topics and their settings.

mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod auto_create;
pub(super) mod batch;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
mod incremental_alter_configs;
mod list_partition_reassignments;
mod metadata;
mod reachable;
mod resource;
mod unregister_broker;
pub(super) mod wire;

use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterConfigsRequest, AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest,
    CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
    DescribeClientQuotasRequest, DescribeClusterRequest, DescribeConfigsRequest, DescribeLogDirsRequest,
    DescribeQuorumRequest, DescribeTopicPartitionsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest,
    ListPartitionReassignmentsRequest, MetadataRequest, UnregisterBrokerRequest,
};

pub use self::alter_client_quotas::quota_answer;
pub use self::auto_create::{ensure_offsets_topic, ensure_transactions_topic};
use super::handler::{Route, route};

pub const ROUTES: &[Route] = &[
    route::<AlterClientQuotasRequest>(),
    route::<AlterConfigsRequest>(),
    route::<AlterPartitionReassignmentsRequest>(),
    route::<AlterReplicaLogDirsRequest>(),
    route::<CreatePartitionsRequest>(),
    route::<CreateTopicsRequest>(),
    route::<DeleteRecordsRequest>(),
    route::<DeleteTopicsRequest>(),
    route::<DescribeClientQuotasRequest>(),
    route::<DescribeClusterRequest>(),
    route::<DescribeConfigsRequest>(),
    route::<DescribeLogDirsRequest>(),
    route::<DescribeQuorumRequest>(),
    route::<DescribeTopicPartitionsRequest>(),
    route::<ElectLeadersRequest>(),
    route::<IncrementalAlterConfigsRequest>(),
    route::<ListPartitionReassignmentsRequest>(),
    route::<MetadataRequest>(),
    route::<UnregisterBrokerRequest>(),
];
