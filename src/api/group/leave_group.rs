use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::coordinator::{ask, home};
use crate::api::handler::{Context, Handler};
use crate::group::error_code;

impl Handler for LeaveGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, cx: &Context) -> LeaveGroupResponse {
        let Self { group_id, member_id, members, .. } = self;
        let is_batch = cx.version >= 3;
        let leaving = if is_batch { members } else { vec![MemberIdentity::default().with_member_id(member_id)] };
        let left = ask(cx, home(cx, &group_id), move |groups| {
            groups.leave(&group_id, &leaving).map(|results| leaving.into_iter().zip(results))
        });
        let response = LeaveGroupResponse::default();
        match left.await {
            Err(error) => response.with_error_code(error.code()),
            Ok(mut left) if !is_batch => response.with_error_code(error_code(left.try_for_each(|(_, result)| result))),
            Ok(left) => {
                let members = left.map(|(who, result)| {
                    MemberResponse::default()
                        .with_member_id(who.member_id)
                        .with_group_instance_id(who.group_instance_id)
                        .with_error_code(error_code(result))
                });
                response.with_members(members.collect())
            }
        }
    }
}
