use std::ops::RangeInclusive;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::coordinator::{ask, caller, home};
use crate::api::handler::{Context, Handler};

impl Handler for ConsumerGroupHeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, cx: &Context) -> ConsumerGroupHeartbeatResponse {
        let caller = caller(cx);
        let answer = ask(cx, home(cx, &self.group_id), move |groups| groups.consumer_heartbeat(&self, &caller));
        answer.await.unwrap_or_else(|refusal| {
            let response = ConsumerGroupHeartbeatResponse::default();
            response.with_error_code(refusal.error.code()).with_error_message(refusal.message)
        })
    }
}
