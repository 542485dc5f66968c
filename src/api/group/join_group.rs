use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::coordinator::{caller, home, on_host};
use crate::api::handler::{Context, Handler, detached};
use crate::group::{Reply, join_refusal};

impl Handler for JoinGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=9;
    const PARKS: bool = true;

    async fn handle(self, cx: &Context) -> JoinGroupResponse {
        let (caller, member_id) = (caller(cx), detached(&self.member_id));
        let reply = on_host(cx, home(cx, &self.group_id), |host| async move {
            host.park(move |groups, ticket| groups.join(&self, &caller, ticket)).await
        });
        let mut response = match reply.await {
            Ok(Reply::Join(response)) => response,
            Ok(Reply::Sync(_)) => join_refusal(ResponseError::UnknownServerError),
            Err(error) => join_refusal(error).with_member_id(member_id),
        };
        if response.error_code != 0 && cx.version >= 7 {
            response.protocol_name = None;
        }
        response
    }
}
