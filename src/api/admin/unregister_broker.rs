use std::ops::RangeInclusive;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::wire::{error_code, error_message};
use crate::api::handler::{Context, Handler};

impl Handler for UnregisterBrokerRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, cx: &Context) -> UnregisterBrokerResponse {
        let result = cx.controller().unregister_broker(self.broker_id.0).await;
        UnregisterBrokerResponse::default()
            .with_error_code(error_code(&result))
            .with_error_message(error_message(&result))
    }
}
