//! Requests about producer ids and transactions.

use kafka_protocol::ResponseError::{self, OperationNotAttempted};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::*;

use super::{Guarded, Rule, guard_whole, take_refused};
use crate::api::handler::{Context, Handler};
use crate::security::acl::Operation::{ClusterAction, Describe, IdempotentWrite, Read, Write};
use crate::security::acl::Resource;
use crate::security::acl::ResourceType::{Cluster, Topic, TransactionalId};

guard_whole!(EndTxnRequest, Write, TransactionalId, |request| &request.transactional_id);

impl Guarded for InitProducerIdRequest {
    const RULE: Rule = Rule::Needs(Write, TransactionalId);

    async fn guard(self, cx: &Context) -> InitProducerIdResponse {
        let admitted = self.transactional_id.as_ref().map_or_else(|| admit_idempotence(cx), |id| cx.admit(id));
        let Err(error) = admitted else { return self.handle(cx).await };
        InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1)
    }
}

/// Whoever may write to any topic may do so idempotently (KIP-679).
fn admit_idempotence(cx: &Context) -> Result<(), ResponseError> {
    let writes_somewhere = || {
        let (image, caller) = (cx.image(), cx.client.caller.borrow());
        cx.config().access.authorizer.iter().all(|it| it.allows_on_some(image.acls(), &caller, Write, Topic))
    };
    if cx.may(IdempotentWrite, Resource::CLUSTER) || writes_somewhere() {
        return Ok(());
    }
    cx.require(IdempotentWrite, Resource::CLUSTER)
}

impl Guarded for AddOffsetsToTxnRequest {
    const RULE: Rule = Rule::Needs(Write, TransactionalId);

    async fn guard(self, cx: &Context) -> AddOffsetsToTxnResponse {
        let admitted =
            cx.admit(&self.transactional_id).and_then(|()| cx.require(Read, Resource::group(&self.group_id)));
        let Err(error) = admitted else { return self.handle(cx).await };
        AddOffsetsToTxnResponse::default().with_error_code(error.code())
    }
}

impl Guarded for AddPartitionsToTxnRequest {
    const RULE: Rule = Rule::Needs(Write, TransactionalId);

    async fn guard(self, cx: &Context) -> AddPartitionsToTxnResponse {
        // From version 4 on, it is a broker's request.
        if cx.version >= 4 {
            let Err(error) = cx.require(ClusterAction, Resource::CLUSTER) else { return self.handle(cx).await };
            return AddPartitionsToTxnResponse::default().with_error_code(error.code());
        }
        let admitted = cx.admit(&self.v3_and_below_transactional_id);
        let admit = |name: &str| admitted.and_then(|()| cx.require(Write, Resource::topic(name)));
        let verdicts: Vec<_> = self.v3_and_below_topics.iter().map(|topic| admit(&topic.name)).collect();
        if admitted.is_ok() && verdicts.iter().all(Result::is_ok) {
            return self.handle(cx).await;
        }
        let topics = self.v3_and_below_topics.into_iter().zip(verdicts).map(|(topic, verdict)| {
            let code = verdict.err().unwrap_or(OperationNotAttempted).code();
            let answer = AddPartitionsToTxnPartitionResult::default().with_partition_error_code(code);
            let partitions = topic.partitions.iter().map(|&index| answer.clone().with_partition_index(index));
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
    }
}

impl Guarded for WriteTxnMarkersRequest {
    const RULE: Rule = Rule::Needs(ClusterAction, Cluster);

    async fn guard(self, cx: &Context) -> WriteTxnMarkersResponse {
        let Err(error) = cx.admit_to_cluster() else { return self.handle(cx).await };
        let answer = WritableTxnMarkerPartitionResult::default().with_error_code(error.code());
        let markers = self.markers.into_iter().map(|marker| {
            let topics = marker.topics.into_iter().map(|topic| {
                let partitions =
                    topic.partition_indexes.iter().map(|&index| answer.clone().with_partition_index(index));
                WritableTxnMarkerTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
            });
            WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    }
}

impl Guarded for DescribeTransactionsRequest {
    const RULE: Rule = Rule::Needs(Describe, TransactionalId);

    async fn guard(mut self, cx: &Context) -> DescribeTransactionsResponse {
        let refused = take_refused(&mut self.transactional_ids, |id| cx.admit(id));
        let mut response = self.handle(cx).await;
        for state in &mut response.transaction_states {
            state.topics.retain(|topic| cx.may(Describe, Resource::topic(&topic.topic)));
        }
        let refusal = |(id, code)| TransactionState::default().with_transactional_id(id).with_error_code(code);
        response.transaction_states.extend(refused.into_iter().map(refusal));
        response
    }
}

impl Guarded for ListTransactionsRequest {
    const RULE: Rule = Rule::Needs(Describe, TransactionalId);

    async fn guard(self, cx: &Context) -> ListTransactionsResponse {
        let mut response = self.handle(cx).await;
        response.transaction_states.retain(|it| cx.may(Describe, Resource::transactional_id(&it.transactional_id)));
        response
    }
}
