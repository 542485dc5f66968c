//! Coordinators here send their markers as messages between peers. This request is for tools that end a transaction
//! by force.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::api::handler::{Context, Handler};
use crate::api::scatter::partition_of;
use crate::broker::MarkerWrite;
use crate::group::error_code;
use crate::record::Marker;

impl Handler for WriteTxnMarkersRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=1;

    async fn handle(self, cx: &Context) -> WriteTxnMarkersResponse {
        let (image, mut writes) = (cx.image(), Vec::new());
        for asked in &self.markers {
            let marker = Marker {
                producer_id: asked.producer_id.0,
                producer_epoch: asked.producer_epoch,
                coordinator_epoch: asked.coordinator_epoch,
                commit: asked.transaction_result,
            };
            let write = |log| MarkerWrite { log, marker, bumped_epoch: false };
            for topic in &asked.topics {
                writes.extend(topic.partition_indexes.iter().map(|index| match image.topic(&topic.name) {
                    _ if marker.producer_id < 0 || marker.producer_epoch < 0 => Err(ResponseError::InvalidRequest),
                    Some(topic) => partition_of(topic, *index).map(write),
                    None => Err(ResponseError::UnknownTopicOrPartition),
                }));
            }
        }
        let mut written = cx.shard().write_markers(writes.iter().flatten().copied().collect()).await.into_iter();
        let mut results =
            writes.into_iter().map(|write| write.and_then(|_| written.next().expect("one for each write")));
        let markers = self.markers.into_iter().map(|marker| {
            let topics = marker.topics.into_iter().map(|topic| {
                let partitions = topic.partition_indexes.into_iter().zip(&mut results).map(|(index, result)| {
                    let answer = WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                    answer.with_error_code(error_code(result))
                });
                WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions.collect())
            });
            WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    }
}
