use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::code;
use crate::api::handler::{Context, Handler};
use crate::txn::Producer;

impl Handler for InitProducerIdRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, cx: &Context) -> InitProducerIdResponse {
        let current = Some(Producer { id: self.producer_id.0, epoch: self.producer_epoch }).filter(|it| it.id != -1);
        let granted = match self.transactional_id {
            _ if current.is_none() != (self.producer_epoch == -1) => Err(ResponseError::InvalidRequest),
            Some(id) => {
                let timeout_ms = self.transaction_timeout_ms;
                cx.shard().ask_transactions(&id, move |all, id| all.init_producer(id, timeout_ms, current)).await
            }
            // Without a transactional id, Kafka too gives a fresh id whatever the producer had.
            None => cx.shard().new_producer_id().await.map(|id| Producer { id, epoch: 0 }),
        };
        let Producer { id, epoch } = granted.unwrap_or(Producer { id: -1, epoch: -1 });
        InitProducerIdResponse::default()
            .with_error_code(granted.err().map_or(0, |error| code(error, cx.version >= 4)))
            .with_producer_id(ProducerId(id))
            .with_producer_epoch(epoch)
    }
}
