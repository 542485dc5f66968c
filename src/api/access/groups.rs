//! Requests about groups and their members.

use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Guarded, Rule, denied, guard_whole, take_refused};
use crate::api::handler::{Context, Handler};
use crate::group::join_refusal;
use crate::security::acl::Operation::{Delete, Describe, Read};
use crate::security::acl::Resource;
use crate::security::acl::ResourceType::Group;

guard_whole!(HeartbeatRequest, Read, Group, |request| &request.group_id);
guard_whole!(LeaveGroupRequest, Read, Group, |request| &request.group_id);
guard_whole!(SyncGroupRequest, Read, Group, |request| &request.group_id);

impl Guarded for JoinGroupRequest {
    const RULE: Rule = Rule::Needs(Read, Group);

    async fn guard(self, cx: &Context) -> JoinGroupResponse {
        let Err(error) = cx.admit(&self.group_id) else { return self.handle(cx).await };
        join_refusal(error).with_protocol_name((cx.version < 7).then(StrBytes::default))
    }
}

impl Guarded for ConsumerGroupHeartbeatRequest {
    const RULE: Rule = Rule::Needs(Read, Group);

    /// The coordinator itself keeps a regular expression from matching hidden topics.
    async fn guard(self, cx: &Context) -> ConsumerGroupHeartbeatResponse {
        let admitted = cx.admit(&self.group_id).and_then(|()| {
            self.subscribed_topic_names
                .iter()
                .flatten()
                .try_for_each(|name| cx.require(Describe, Resource::topic(name)))
        });
        let Err(error) = admitted else { return self.handle(cx).await };
        ConsumerGroupHeartbeatResponse::default().with_error_code(error.code())
    }
}

impl Guarded for FindCoordinatorRequest {
    const RULE: Rule = Rule::Needs(Describe, Group);

    async fn guard(mut self, cx: &Context) -> FindCoordinatorResponse {
        const TRANSACTION: i8 = 1;
        let admit = |key: &StrBytes| match self.key_type {
            TRANSACTION => cx.require(Describe, Resource::transactional_id(key)),
            _ => cx.admit(key),
        };
        let (mut response, nobody) = (FindCoordinatorResponse::default(), BrokerId(-1));
        if cx.version < 4 {
            let Err(error) = admit(&self.key) else { return self.handle(cx).await };
            return response
                .with_error_code(error.code())
                .with_error_message(denied())
                .with_node_id(nobody)
                .with_port(-1);
        }
        let refused = take_refused(&mut self.coordinator_keys, admit);
        // Even without a key, the handler would create the coordinators' topic.
        if !self.coordinator_keys.is_empty() {
            response = self.handle(cx).await;
        }
        let refusal = Coordinator::default().with_node_id(nobody).with_port(-1).with_error_message(denied());
        let refusals = refused.into_iter().map(|(key, code)| refusal.clone().with_key(key).with_error_code(code));
        response.coordinators.extend(refusals);
        response
    }
}

impl Guarded for ListGroupsRequest {
    const RULE: Rule = Rule::Needs(Describe, Group);

    async fn guard(self, cx: &Context) -> ListGroupsResponse {
        let mut response = self.handle(cx).await;
        if !cx.may(Describe, Resource::CLUSTER) {
            response.groups.retain(|group| cx.may(Describe, Resource::group(&group.group_id)));
        }
        response
    }
}

impl Guarded for DescribeGroupsRequest {
    const RULE: Rule = Rule::Needs(Describe, Group);

    async fn guard(mut self, cx: &Context) -> DescribeGroupsResponse {
        let refused = take_refused(&mut self.groups, |id| cx.admit(id));
        let mut response = self.handle(cx).await;
        let refusal =
            |(id, code)| describe_groups_response::DescribedGroup::default().with_group_id(id).with_error_code(code);
        response.groups.extend(refused.into_iter().map(refusal));
        response
    }
}

impl Guarded for ConsumerGroupDescribeRequest {
    const RULE: Rule = Rule::Needs(Describe, Group);

    async fn guard(mut self, cx: &Context) -> ConsumerGroupDescribeResponse {
        let refused = take_refused(&mut self.group_ids, |id| cx.admit(id));
        let mut response = self.handle(cx).await;
        let refusal = |(id, code)| {
            consumer_group_describe_response::DescribedGroup::default().with_group_id(id).with_error_code(code)
        };
        for group in &mut response.groups {
            let assignments = group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
            let is_hidden = |name: &str| cx.require(Describe, Resource::topic(name)).is_err();
            if assignments.flat_map(|it| &it.topic_partitions).any(|topic| is_hidden(&topic.topic_name)) {
                *group = refusal((group.group_id.clone(), TopicAuthorizationFailed.code()))
                    .with_error_message(Some("The group reads a topic that you may not describe.".into()));
            }
        }
        response.groups.extend(refused.into_iter().map(refusal));
        response
    }
}

impl Guarded for DeleteGroupsRequest {
    const RULE: Rule = Rule::Needs(Delete, Group);

    async fn guard(mut self, cx: &Context) -> DeleteGroupsResponse {
        let refused = take_refused(&mut self.groups_names, |id| cx.admit(id));
        let mut response = self.handle(cx).await;
        let refusal = |(id, code)| DeletableGroupResult::default().with_group_id(id).with_error_code(code);
        response.results.extend(refused.into_iter().map(refusal));
        response
    }
}
