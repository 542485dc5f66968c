use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::coordinator::{home, on_host};
use crate::api::handler::{Context, Handler};
use crate::group::{Reply, sync_refusal};

impl Handler for SyncGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const PARKS: bool = true;

    async fn handle(self, cx: &Context) -> SyncGroupResponse {
        let reply = on_host(cx, home(cx, &self.group_id), |host| async move {
            host.park(move |groups, ticket| groups.sync(&self, ticket)).await
        });
        match reply.await {
            Ok(Reply::Sync(response)) => response,
            Ok(Reply::Join(_)) => sync_refusal(ResponseError::UnknownServerError),
            // Clients do not expect this error here, and the rebalance has to start over anyway.
            Err(ResponseError::CoordinatorLoadInProgress) => sync_refusal(ResponseError::RebalanceInProgress),
            Err(error) => sync_refusal(error),
        }
    }
}
