use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::coordinator::{ask, home};
use crate::api::handler::{Context, Handler};
use crate::group::error_code;

impl Handler for HeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    async fn handle(self, cx: &Context) -> HeartbeatResponse {
        let result = match ask(cx, home(cx, &self.group_id), move |groups| groups.heartbeat(&self)).await {
            // Clients do not expect this error here. No session runs until the load is done.
            Err(ResponseError::CoordinatorLoadInProgress) => Ok(()),
            result => result,
        };
        HeartbeatResponse::default().with_error_code(error_code(result))
    }
}
