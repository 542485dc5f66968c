use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::handler::{Context, Handler};

impl Handler for InitProducerIdRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, cx: &Context) -> InitProducerIdResponse {
        let allocated = match &self.transactional_id {
            Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
            // There is no transaction coordinator, and clients do not retry this error.
            Some(_) => Err(ResponseError::UnsupportedVersion),
            None if (self.producer_id.0 == -1) != (self.producer_epoch == -1) => Err(ResponseError::InvalidRequest),
            // Without a transactional id, Kafka too gives a fresh id whatever the producer had.
            None => cx.controller().allocate_producer_id().await.map_err(|_| ResponseError::CoordinatorLoadInProgress),
        };
        let response = InitProducerIdResponse::default();
        match allocated {
            Ok(id) => response.with_producer_id(ProducerId(id)).with_producer_epoch(0),
            Err(error) => {
                response.with_error_code(error.code()).with_producer_id(ProducerId(-1)).with_producer_epoch(-1)
            }
        }
    }
}
