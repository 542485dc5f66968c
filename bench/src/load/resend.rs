//! Delivers again, to whoever leads now, the batches that had no acknowledgement when a run was interrupted.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use corelane::client::{Cluster, check};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use super::Load;
use super::producer::{Batches, VERSION};

/// Returns once all are acknowledged. A leader that has one already knows it by its sequence numbers.
pub fn resend(load: &Load, cluster: &mut Cluster, mut batches: Batches) -> Result<()> {
    cluster.retry(|cluster| {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (partition, batch) in &batches {
            let data = PartitionProduceData::default().with_index(*partition as i32).with_records(Some(batch.clone()));
            by_leader.entry(cluster.leader_id(&load.topic.name, data.index)?).or_default().push(data);
        }
        for (leader, data) in by_leader {
            let topic = TopicProduceData::default().with_name(load.topic.name.clone()).with_partition_data(data);
            let request = ProduceRequest::default()
                .with_acks(load.acks as i16)
                .with_timeout_ms(load.run.timeout_ms())
                .with_topic_data(vec![topic]);
            let response = cluster.node(leader)?.call_version(&request, VERSION)?;
            for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                check(answer.error_code, || format!("cannot produce to partition {}", answer.index))?;
                batches.retain(|(partition, _)| *partition as i32 != answer.index);
            }
        }
        Ok(())
    })?;
    ensure!(batches.is_empty(), "a Produce response does not cover the partitions of its request");
    Ok(())
}
