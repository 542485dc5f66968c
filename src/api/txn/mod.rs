//! Requests to the transaction coordinator.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_transactions;
mod end_txn;
mod init_producer_id;
mod list_transactions;
mod write_txn_markers;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use super::handler::{Route, route};

pub const ROUTES: &[Route] = &[
    route::<InitProducerIdRequest>(),
    route::<AddPartitionsToTxnRequest>(),
    route::<AddOffsetsToTxnRequest>(),
    route::<EndTxnRequest>(),
    route::<WriteTxnMarkersRequest>(),
    route::<DescribeTransactionsRequest>(),
    route::<ListTransactionsRequest>(),
];

/// Clients that predate PRODUCER_FENCED read INVALID_PRODUCER_EPOCH as the same thing.
fn code(error: ResponseError, knows_fenced: bool) -> i16 {
    match error {
        ResponseError::ProducerFenced if !knows_fenced => ResponseError::InvalidProducerEpoch.code(),
        other => other.code(),
    }
}
