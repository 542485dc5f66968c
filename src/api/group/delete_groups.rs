use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use crate::api::coordinator::ask_each;
use crate::api::handler::{Context, Handler};
use crate::group::{Groups, error_code};

impl Handler for DeleteGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, cx: &Context) -> DeleteGroupsResponse {
        let answers = ask_each(cx, self.groups_names, |id| id, |groups: &mut Groups, id| groups.delete(id)).await;
        let result =
            |(id, result)| DeletableGroupResult::default().with_group_id(id).with_error_code(error_code(result));
        DeleteGroupsResponse::default().with_results(answers.into_iter().map(result).collect())
    }
}
