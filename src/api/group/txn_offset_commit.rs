use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::coordinator::home;
use crate::api::handler::{Context, Handler};
use crate::broker::Shard;
use crate::cluster::OFFSETS_TOPIC;
use crate::coordinator::batch_of;
use crate::partition::Acks;
use crate::record::ValidBatch;
use crate::runtime::now_ms;

/// From this version on, the client sends no AddOffsetsToTxn first.
const ADDS_ITSELF: i16 = 5;

impl Handler for TxnOffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, cx: &Context) -> TxnOffsetCommitResponse {
        let (home, version) = (home(cx, &self.group_id), cx.version);
        let response = cx.on_owner(OFFSETS_TOPIC, home, move |shard| async move {
            let committed = commit(&shard, home, &self, version >= ADDS_ITSELF).await;
            committed.unwrap_or_else(|error| refusal(&self, as_coordinator(error, version)))
        });
        response.await
    }
}

async fn commit(
    shard: &Rc<Shard>,
    home: i32,
    request: &TxnOffsetCommitRequest,
    add: bool,
) -> Result<TxnOffsetCommitResponse, ResponseError> {
    let (host, producer_id, epoch) = (shard.groups.host(home)?, request.producer_id.0, request.producer_epoch);
    if producer_id < 0 || epoch < 0 {
        return Err(InvalidProducerIdMapping);
    }
    host.room().await?;
    let partition = host.partition();
    let join = || async move {
        let Some(guard) = partition.verification_guard(producer_id, epoch) else { return Ok(None) };
        let own = vec![(partition.log().topic.clone(), home)];
        shard.join_transaction(&request.transactional_id, producer_id, epoch, own, add).await.map(|()| Some(guard))
    };
    let mut guard = join().await?;
    if guard.is_some_and(|guard| partition.has_marker_since(guard, producer_id)) {
        guard = join().await?;
    }
    let committed = host.ask_appending(|groups, basis| {
        groups.commit_in_transaction(request, |records| {
            let now_ms = now_ms();
            let batch = batch_of(records, now_ms).producer(producer_id, epoch, -1).transactional().finish();
            let appended = partition.append_verified(&ValidBatch::trusted(batch), guard, Acks::All, now_ms);
            *basis = Some(appended.map_err(|error| error.code())?);
            Ok(())
        })
    });
    committed.await?
}

/// Turns what a partition would tell a producer into what clients expect of a group's coordinator.
fn as_coordinator(error: ResponseError, version: i16) -> ResponseError {
    match error {
        NotLeaderOrFollower | KafkaStorageError => NotCoordinator,
        NotEnoughReplicas | UnknownTopicOrPartition => CoordinatorNotAvailable,
        // Not all clients that send these versions retry it.
        CoordinatorLoadInProgress if version < 2 => CoordinatorNotAvailable,
        InvalidTxnState if version >= 4 => TransactionAbortable,
        other => other,
    }
}

fn refusal(request: &TxnOffsetCommitRequest, error: ResponseError) -> TxnOffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let refused = TxnOffsetCommitResponsePartition::default().with_error_code(error.code());
        let partitions =
            topic.partitions.iter().map(|asked| refused.clone().with_partition_index(asked.partition_index));
        TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}
