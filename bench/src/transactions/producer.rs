//! One transactional producer, speaking the protocol of Kafka 4: leaders add partitions, and each end bumps the epoch.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use corelane::client::{self, Cluster, check};
use corelane::record::{BatchBuilder, Codec};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    EndTxnRequest, InitProducerIdRequest, ProduceRequest, ProducerId, TopicName, TransactionalId,
};

const PRODUCE_VERSION: i16 = 12;
const END_VERSION: i16 = 5;
const TRANSACTION_TIMEOUT_MS: i32 = 60_000;

pub struct Producer {
    cluster: Cluster,
    name: TransactionalId,
    id: ProducerId,
    epoch: i16,
    timeout_ms: i32,
}

impl Producer {
    pub fn start(mut cluster: Cluster, name: String, timeout_ms: i32) -> Result<Self> {
        let newest = cluster.any()?.version::<EndTxnRequest>()?;
        anyhow::ensure!(newest >= END_VERSION, "the broker lacks EndTxn {END_VERSION}, which came with Kafka 4.0");
        let name = TransactionalId(name.into());
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(name.clone()))
            .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS);
        let granted = cluster.retry(|cluster| {
            let node = cluster.transaction_coordinator_id(&name)?;
            let response = cluster.node(node)?.call(&request)?;
            check(response.error_code, || "cannot get a producer id".to_owned()).map(|()| response)
        })?;
        Ok(Self { cluster, name, id: granted.producer_id, epoch: granted.producer_epoch, timeout_ms })
    }

    /// Begins a transaction with one record in each partition. Their leaders are asked one after the other.
    pub fn write(&mut self, topic: &TopicName, partitions: &[i32], value: &[u8]) -> Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).context("the clock is before 1970")?;
        // Each transaction has an epoch of its own, so its sequences start at 0.
        let mut batch = BatchBuilder::new(Codec::None).producer(self.id.0, self.epoch, 0).transactional();
        batch.push(now.as_millis() as i64, None, Some(value), &[]);
        let batch = batch.finish();
        let attempt = |cluster: &mut Cluster| -> client::Result<()> {
            let mut led = BTreeMap::<i32, Vec<_>>::new();
            for &index in partitions {
                let data = PartitionProduceData::default().with_index(index).with_records(Some(batch.clone()));
                led.entry(cluster.leader_id(topic, index)?).or_default().push(data);
            }
            for (leader, data) in led {
                let data = TopicProduceData::default().with_name(topic.clone()).with_partition_data(data);
                let request = ProduceRequest::default()
                    .with_transactional_id(Some(self.name.clone()))
                    .with_acks(-1)
                    .with_timeout_ms(self.timeout_ms)
                    .with_topic_data(vec![data]);
                let response = cluster.node(leader)?.call_version(&request, PRODUCE_VERSION)?;
                for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                    check(answer.error_code, || format!("cannot write to partition {}", answer.index))?;
                }
            }
            Ok(())
        };
        Ok(self.cluster.retry(attempt)?)
    }

    pub fn commit(&mut self) -> Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_committed(true);
        let response = self.cluster.retry(|cluster| {
            let node = cluster.transaction_coordinator_id(&request.transactional_id)?;
            let response = cluster.node(node)?.call_version(&request, END_VERSION)?;
            check(response.error_code, || "cannot commit a transaction".to_owned()).map(|()| response)
        })?;
        (self.id, self.epoch) = (response.producer_id, response.producer_epoch);
        Ok(())
    }
}
