use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::admin::{ensure_offsets_topic, ensure_transactions_topic};
use crate::api::handler::{Context, Handler};
use crate::cluster::{Image, OFFSETS_TOPIC, Refusal, TRANSACTIONS_TOPIC, Topic};
use crate::coordinator::partition_for;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

impl Handler for FindCoordinatorRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, cx: &Context) -> FindCoordinatorResponse {
        // Not a retriable error, or a client would wait for ever for what is not coming.
        let unserved = |what: &'static str| {
            cx.client.complain(format_args!("{what}"));
            refusal(ResponseError::InvalidRequest, what)
        };
        let missing = |name: &str, cause: Refusal| {
            refusal(ResponseError::CoordinatorNotAvailable, format!("Cannot create {name}: {cause}"))
        };
        let topic: Result<Arc<Topic>, Coordinator> = match self.key_type {
            GROUP => ensure_offsets_topic(cx).await.map_err(|cause| missing(OFFSETS_TOPIC, cause)),
            TRANSACTION => ensure_transactions_topic(cx).await.map_err(|cause| missing(TRANSACTIONS_TOPIC, cause)),
            SHARE => Err(unserved("This broker does not support share groups.")),
            _ => Err(unserved("The type of coordinator is unknown.")),
        };
        let image = cx.image();
        let find = |key: &str| match &topic {
            Ok(topic) => coordinator_of(key, topic, &image, cx.listener()).unwrap_or_else(|| {
                refusal(ResponseError::CoordinatorNotAvailable, "The coordinator's partition has no leader.")
            }),
            Err(refused) => refused.clone(),
        };
        if cx.version >= 4 {
            let coordinators = self.coordinator_keys.into_iter().map(|key| find(&key).with_key(key));
            return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
        }
        let found = find(&self.key);
        FindCoordinatorResponse::default()
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    }
}

fn coordinator_of(key: &str, topic: &Topic, image: &Image, listener: &str) -> Option<Coordinator> {
    let partitions = &topic.partitions;
    let leader = partitions.get(partition_for(key, partitions.len() as i32) as usize)?.leader;
    let endpoint = image.broker(leader)?.endpoint(listener)?;
    let found = Coordinator::default().with_node_id(BrokerId(leader)).with_error_message(None);
    Some(found.with_host(endpoint.host.clone().into()).with_port(endpoint.port.into()))
}

fn refusal(error: ResponseError, message: impl Into<StrBytes>) -> Coordinator {
    let nowhere = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
    nowhere.with_error_code(error.code()).with_error_message(Some(message.into()))
}
