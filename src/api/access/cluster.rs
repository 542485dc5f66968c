//! Requests about the cluster as a whole, and about settings.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::*;

use super::{Guarded, Rule, denied, guard_whole, take_refused};
use crate::api::admin::quota_answer;
use crate::api::handler::{Context, Handler};
use crate::protocol::ImportRequest;
use crate::security::acl::Operation::{self, Alter, AlterConfigs, ClusterAction, Describe, DescribeConfigs};
use crate::security::acl::Resource;
use crate::security::acl::ResourceType::{Cluster, Topic};

macro_rules! open_to_all {
    ($($request:ty),+) => {$(
        impl Guarded for $request {
            const RULE: Rule = Rule::Open;

            async fn guard(self, cx: &Context) -> Self::Response {
                self.handle(cx).await
            }
        }
    )+};
}

open_to_all!(ApiVersionsRequest, DescribeClusterRequest, SaslAuthenticateRequest, SaslHandshakeRequest);
guard_whole!(AlterPartitionReassignmentsRequest, Alter, Cluster);
guard_whole!(DescribeAclsRequest, Describe, Cluster);
guard_whole!(DescribeClientQuotasRequest, DescribeConfigs, Cluster);
guard_whole!(DescribeQuorumRequest, Describe, Cluster);
guard_whole!(DescribeUserScramCredentialsRequest, Describe, Cluster);
guard_whole!(ImportRequest, ClusterAction, Cluster);
guard_whole!(ListPartitionReassignmentsRequest, Describe, Cluster);
guard_whole!(UnregisterBrokerRequest, Alter, Cluster);

impl Guarded for DescribeLogDirsRequest {
    const RULE: Rule = Rule::Needs(Describe, Cluster);

    async fn guard(self, cx: &Context) -> DescribeLogDirsResponse {
        let Err(error) = cx.admit_to_cluster() else { return self.handle(cx).await };
        // Before version 3, clients take an empty answer for the refusal.
        DescribeLogDirsResponse::default().with_error_code(if cx.version >= 3 { error.code() } else { 0 })
    }
}

impl Guarded for AlterReplicaLogDirsRequest {
    const RULE: Rule = Rule::Needs(Alter, Cluster);

    async fn guard(self, cx: &Context) -> AlterReplicaLogDirsResponse {
        let Err(error) = cx.admit_to_cluster() else { return self.handle(cx).await };
        let refused = AlterReplicaLogDirPartitionResult::default().with_error_code(error.code());
        let topics = self.dirs.into_iter().flat_map(|dir| dir.topics).map(|topic| {
            let partitions = topic.partitions.iter().map(|&index| refused.clone().with_partition_index(index));
            AlterReplicaLogDirTopicResult::default().with_partitions(partitions.collect()).with_topic_name(topic.name)
        });
        AlterReplicaLogDirsResponse::default().with_results(topics.collect())
    }
}

impl Guarded for ElectLeadersRequest {
    const RULE: Rule = Rule::Needs(Alter, Cluster);

    async fn guard(self, cx: &Context) -> ElectLeadersResponse {
        let Err(error) = cx.admit_to_cluster() else { return self.handle(cx).await };
        let refused = PartitionResult::default().with_error_code(error.code()).with_error_message(denied());
        let topics = self.topic_partitions.into_iter().flatten().map(|topic| {
            let partitions = topic.partitions.iter().map(|&index| refused.clone().with_partition_id(index));
            ReplicaElectionResult::default().with_partition_result(partitions.collect()).with_topic(topic.topic)
        });
        ElectLeadersResponse::default()
            .with_error_code(if cx.version >= 1 { error.code() } else { 0 })
            .with_replica_election_results(topics.collect())
    }
}

impl Guarded for CreateAclsRequest {
    const RULE: Rule = Rule::Needs(Alter, Cluster);

    async fn guard(self, cx: &Context) -> CreateAclsResponse {
        let Err(error) = cx.admit_to_cluster() else { return self.handle(cx).await };
        let refused = AclCreationResult::default().with_error_code(error.code()).with_error_message(denied());
        CreateAclsResponse::default().with_results(vec![refused; self.creations.len()])
    }
}

impl Guarded for DeleteAclsRequest {
    const RULE: Rule = Rule::Needs(Alter, Cluster);

    async fn guard(self, cx: &Context) -> DeleteAclsResponse {
        let Err(error) = cx.admit_to_cluster() else { return self.handle(cx).await };
        let refused = DeleteAclsFilterResult::default().with_error_code(error.code()).with_error_message(denied());
        DeleteAclsResponse::default().with_filter_results(vec![refused; self.filters.len()])
    }
}

impl Guarded for AlterUserScramCredentialsRequest {
    const RULE: Rule = Rule::Needs(Alter, Cluster);

    async fn guard(self, cx: &Context) -> AlterUserScramCredentialsResponse {
        let Err(error) = cx.admit_to_cluster() else { return self.handle(cx).await };
        let refused =
            AlterUserScramCredentialsResult::default().with_error_code(error.code()).with_error_message(denied());
        let users = self.deletions.into_iter().map(|it| it.name).chain(self.upsertions.into_iter().map(|it| it.name));
        let results =
            std::collections::BTreeSet::from_iter(users).into_iter().map(|user| refused.clone().with_user(user));
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

impl Guarded for AlterClientQuotasRequest {
    const RULE: Rule = Rule::Needs(AlterConfigs, Cluster);

    async fn guard(self, cx: &Context) -> AlterClientQuotasResponse {
        let Err(error) = cx.admit_to_cluster() else { return self.handle(cx).await };
        let answers = self.entries.iter().map(|entry| quota_answer(&entry.entity));
        let refused = answers.map(|answer| answer.with_error_code(error.code()).with_error_message(denied()));
        AlterClientQuotasResponse::default().with_entries(refused.collect())
    }
}

/// All but the settings of topics and groups belong to the cluster.
fn admit_to_settings(cx: &Context, operation: Operation, resource_type: i8, name: &str) -> Result<(), ResponseError> {
    const TOPIC: i8 = 2;
    const GROUP: i8 = 32;
    match resource_type {
        TOPIC => cx.admit(name),
        GROUP => cx.require(operation, Resource::group(name)),
        _ => cx.require(operation, Resource::CLUSTER),
    }
}

/// The three requests about settings have the same shape, in types of their own.
macro_rules! guard_settings {
    ($request:ty, $operation:ident, $answers:ident, $answer:ty) => {
        impl Guarded for $request {
            const RULE: Rule = Rule::Needs($operation, Topic);

            async fn guard(mut self, cx: &Context) -> Self::Response {
                let refused = take_refused(&mut self.resources, |asked| {
                    admit_to_settings(cx, $operation, asked.resource_type, &asked.resource_name)
                });
                let mut response = self.handle(cx).await;
                response.$answers.extend(refused.into_iter().map(|(asked, code)| {
                    let answer = <$answer>::default().with_error_code(code).with_error_message(denied());
                    answer.with_resource_type(asked.resource_type).with_resource_name(asked.resource_name)
                }));
                response
            }
        }
    };
}

guard_settings!(DescribeConfigsRequest, DescribeConfigs, results, DescribeConfigsResult);
guard_settings!(AlterConfigsRequest, AlterConfigs, responses, alter_configs_response::AlterConfigsResourceResponse);
guard_settings!(
    IncrementalAlterConfigsRequest,
    AlterConfigs,
    responses,
    incremental_alter_configs_response::AlterConfigsResourceResponse
);
