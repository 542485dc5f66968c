use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use crate::api::coordinator::ask_each;
use crate::api::handler::{Context, Handler};
use crate::group::{Groups, Refusal};
use crate::security::acl::Resource;

impl Handler for DescribeGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, cx: &Context) -> DescribeGroupsResponse {
        let answers = ask_each(cx, self.groups, |id| id, |groups: &mut Groups, id| groups.describe_classic(id)).await;
        let groups = answers.into_iter().map(|(id, answer)| {
            let group = answer.unwrap_or_else(|refusal| refused(refusal, cx.version).with_group_id(id));
            let asked = self.include_authorized_operations && group.error_code == 0;
            let operations = cx.operations(asked, Resource::group(&group.group_id));
            group.with_authorized_operations(operations)
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }
}

fn refused(Refusal { error, message }: Refusal, version: i16) -> DescribedGroup {
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    match error {
        ResponseError::GroupIdNotFound if version < 6 => dead,
        ResponseError::GroupIdNotFound => dead.with_error_code(error.code()).with_error_message(message),
        _ => DescribedGroup::default().with_error_code(error.code()),
    }
}
