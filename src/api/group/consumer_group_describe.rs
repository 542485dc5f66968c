use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use crate::api::coordinator::ask_each;
use crate::api::handler::{Context, Handler};
use crate::group::Groups;
use crate::security::acl::Resource;

impl Handler for ConsumerGroupDescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, cx: &Context) -> ConsumerGroupDescribeResponse {
        let answers =
            ask_each(cx, self.group_ids, |id| id, |groups: &mut Groups, id| groups.describe_consumer(id)).await;
        let groups = answers.into_iter().map(|(id, answer)| match answer {
            Ok(group) => group
                .with_authorized_operations(cx.operations(self.include_authorized_operations, Resource::group(&id))),
            Err(refusal) => DescribedGroup::default()
                .with_group_id(id)
                .with_error_code(refusal.error.code())
                .with_error_message(refusal.message),
        });
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}
