use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::code;
use crate::api::admin::ensure_offsets_topic;
use crate::api::handler::{Context, Handler};
use crate::coordinator::partition_for;
use crate::txn::Producer;

impl Handler for AddOffsetsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    async fn handle(self, cx: &Context) -> AddOffsetsToTxnResponse {
        let producer = Producer { id: self.producer_id.0, epoch: self.producer_epoch };
        let added = async {
            let topic = ensure_offsets_topic(cx).await.map_err(|_| ResponseError::CoordinatorNotAvailable)?;
            let home = (topic.name.clone(), partition_for(&self.group_id, topic.partitions.len() as i32));
            cx.shard().add_to_transaction(&self.transactional_id, producer, vec![home]).await
        };
        let error_code = added.await.err().map_or(0, |error| code(error, cx.version >= 2));
        AddOffsetsToTxnResponse::default().with_error_code(error_code)
    }
}
