use std::ops::RangeInclusive;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, ProducerId};

use super::code;
use crate::api::handler::{Context, Handler};
use crate::txn::Producer;

impl Handler for EndTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, cx: &Context) -> EndTxnResponse {
        let producer = Producer { id: self.producer_id.0, epoch: self.producer_epoch };
        let (commit, bump_epoch, response) = (self.committed, cx.version >= 5, EndTxnResponse::default());
        let ended = cx
            .shard()
            .ask_transactions(&self.transactional_id, move |all, id| all.end(id, producer, commit, bump_epoch));
        match ended.await {
            Ok(next) if bump_epoch => response.with_producer_id(ProducerId(next.id)).with_producer_epoch(next.epoch),
            Ok(_) => response,
            Err(error) => response.with_error_code(code(error, cx.version >= 2)),
        }
    }
}
