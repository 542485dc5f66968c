use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::coordinator::home;
use crate::api::handler::{Context, Handler};
use crate::cluster::OFFSETS_TOPIC;

impl Handler for OffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=9;

    async fn handle(self, cx: &Context) -> OffsetCommitResponse {
        let (home, version) = (home(cx, &self.group_id), cx.version);
        let response = cx.on_owner(OFFSETS_TOPIC, home, move |shard| async move {
            let committed = async {
                let host = shard.groups.host(home)?;
                host.room().await?;
                host.ask(|groups| groups.commit_offsets(&self, version)).await?
            };
            committed.await.unwrap_or_else(|error| refusal(&self, error))
        });
        response.await
    }
}

fn refusal(request: &OffsetCommitRequest, error: ResponseError) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let refused = OffsetCommitResponsePartition::default().with_error_code(error.code());
        let partitions =
            topic.partitions.iter().map(|asked| refused.clone().with_partition_index(asked.partition_index));
        OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
