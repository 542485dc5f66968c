use kafka_protocol::messages::ApiKey;

use super::Rule;
use crate::api::{import, routes};
use crate::security::acl::{Operation, ResourceType};

/// What Kafka asks for each request.
const RULES: &[(&str, &str)] = &[
    ("nothing", "ApiVersions DescribeCluster SaslAuthenticate SaslHandshake"),
    (
        "Alter Cluster",
        "AlterPartitionReassignments AlterReplicaLogDirs AlterUserScramCredentials CreateAcls DeleteAcls",
    ),
    ("Alter Cluster", "ElectLeaders UnregisterBroker"),
    ("Describe Cluster", "DescribeAcls DescribeLogDirs DescribeQuorum DescribeUserScramCredentials"),
    ("Describe Cluster", "ListPartitionReassignments"),
    ("DescribeConfigs Cluster", "DescribeClientQuotas"),
    ("AlterConfigs Cluster", "AlterClientQuotas"),
    ("ClusterAction Cluster", "WriteTxnMarkers"),
    ("Read Topic", "DescribeProducers Fetch"),
    ("Write Topic", "Produce"),
    ("Create Topic", "CreateTopics"),
    ("Delete Topic", "DeleteRecords DeleteTopics"),
    ("Alter Topic", "CreatePartitions"),
    ("Describe Topic", "DescribeTopicPartitions ListOffsets Metadata OffsetForLeaderEpoch"),
    ("DescribeConfigs Topic", "DescribeConfigs"),
    ("AlterConfigs Topic", "AlterConfigs IncrementalAlterConfigs"),
    ("Read Group", "ConsumerGroupHeartbeat Heartbeat JoinGroup LeaveGroup OffsetCommit SyncGroup"),
    ("Delete Group", "DeleteGroups OffsetDelete"),
    ("Describe Group", "ConsumerGroupDescribe DescribeGroups FindCoordinator ListGroups OffsetFetch"),
    ("Write TransactionalId", "AddOffsetsToTxn AddPartitionsToTxn EndTxn InitProducerId TxnOffsetCommit"),
    ("Describe TransactionalId", "DescribeTransactions ListTransactions"),
];

#[test]
fn importing_needs_the_rights_of_a_broker() {
    assert_eq!(import::ROUTE.rule, Rule::Needs(Operation::ClusterAction, ResourceType::Cluster));
}

#[test]
fn every_request_has_the_rule_that_kafka_gives_it() {
    for route in routes() {
        let name = format!("{:?}", ApiKey::try_from(route.key).unwrap());
        let expected = RULES.iter().find(|(_, names)| names.split(' ').any(|listed| listed == name));
        let rule = match route.rule {
            Rule::Open => "nothing".into(),
            Rule::Needs(operation, kind) => format!("{operation} {kind}"),
        };
        assert_eq!(expected.map(|(rule, _)| *rule), Some(&*rule), "the rule of {name}");
    }
}
