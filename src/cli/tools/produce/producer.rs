//! Sends records to their partitions' leaders, in order, and under `acks=all` exactly once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::Context;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ApiVersionsRequest, InitProducerIdRequest, ProduceRequest};

use super::input::Message;
use crate::cli::tools::wire::{self, Partition, TIMEOUT_MS, by_leader, topic_name};
use crate::client::{self, Cluster, Error, check};
use crate::record::{BatchBuilder, Codec, Header, partition_for_key};

/// Later versions name topics by id.
const PRODUCE_BY_NAME: i16 = 12;
/// Below the default of `max.message.bytes`. It shrinks if a topic allows less.
const BATCH_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Acks {
    /// Never, so records can be lost unnoticed
    #[value(name = "0")]
    None = 0,
    /// When the leader has the record
    #[value(name = "1")]
    Leader = 1,
    /// When every in-sync replica has it
    #[value(alias = "-1")]
    All = -1,
}

pub struct Producer {
    cluster: Cluster,
    outbox: Outbox,
    partitions: Vec<Partition>,
    /// Where records without a key go. It moves on after each round, so that batches are large and the load is even.
    sticky: usize,
}

/// The records on their way, apart from the cluster so that a retry can borrow both.
struct Outbox {
    topic: String,
    acks: Acks,
    codec: Codec,
    /// The id and epoch by which brokers recognise a retry.
    identity: Option<(i64, i16)>,
    batch_bytes: usize,
    queues: BTreeMap<Partition, Queue>,
    sent: usize,
    leaders_used: BTreeSet<i32>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Message>,
    /// How many of the first waiting records are in the batch under way. A retry must send the very same ones.
    in_batch: usize,
    sequence: i32,
}

impl Producer {
    pub fn new(
        mut cluster: Cluster,
        topic: &str,
        partition: Option<i32>,
        acks: Acks,
        codec: Codec,
    ) -> client::Result<Self> {
        let partitions = wire::partitions(&mut cluster, &[topic.into()], partition.as_slice())?;
        let outbox = Outbox {
            topic: topic.into(),
            acks,
            codec,
            identity: if acks == Acks::All { identity(&mut cluster)? } else { None },
            batch_bytes: BATCH_BYTES,
            queues: BTreeMap::new(),
            sent: 0,
            leaders_used: BTreeSet::new(),
        };
        Ok(Self { cluster, outbox, sticky: fastrand::usize(..partitions.len().max(1)), partitions })
    }

    pub fn sent(&self) -> usize {
        self.outbox.sent
    }

    /// Returns when all of `messages` are acknowledged.
    pub fn send(&mut self, messages: Vec<Message>) -> anyhow::Result<()> {
        let count = self.partitions.len();
        for message in messages {
            let slot = message.key.as_ref().map_or(self.sticky, |key| partition_for_key(key, count as i32) as usize);
            self.outbox.queues.entry(self.partitions[slot].clone()).or_default().waiting.push_back(message);
        }
        self.sticky = (self.sticky + 1) % count;
        while self.outbox.queues.values().any(|queue| !queue.waiting.is_empty()) {
            self.cluster.retry(|cluster| self.outbox.send_batches(cluster))?;
        }
        Ok(())
    }

    /// Under `acks=0` a broker's only way to refuse is to hang up, which one more request brings to light.
    pub fn finish(&mut self) -> anyhow::Result<()> {
        for &leader in self.outbox.leaders_used.iter().filter(|_| self.outbox.acks == Acks::None) {
            let answer = self.cluster.node(leader)?.call_version(&ApiVersionsRequest::default(), 0);
            answer.context("records may have been refused; --acks all would say why")?;
        }
        Ok(())
    }
}

impl Outbox {
    /// Sends one batch for each partition that has records waiting.
    fn send_batches(&mut self, cluster: &mut Cluster) -> client::Result<()> {
        let busy = self.queues.iter().filter(|(_, queue)| !queue.waiting.is_empty());
        let busy: Vec<Partition> = busy.map(|(partition, _)| partition.clone()).collect();
        for (leader, led) in by_leader(cluster, &busy)? {
            let batches = led.iter().map(|partition| {
                PartitionProduceData::default().with_index(partition.index).with_records(Some(self.batch(partition)))
            });
            let batches = batches.collect();
            let topic = TopicProduceData::default().with_name(topic_name(&self.topic)).with_partition_data(batches);
            let request = ProduceRequest::default()
                .with_acks(self.acks as i16)
                .with_timeout_ms(TIMEOUT_MS)
                .with_topic_data(vec![topic]);
            self.leaders_used.insert(leader);
            let connection = cluster.node(leader)?;
            let pending = connection.send(&request, connection.version_up_to::<ProduceRequest>(PRODUCE_BY_NAME)?)?;
            if self.acks == Acks::None {
                led.into_iter().for_each(|partition| self.delivered(partition));
                continue;
            }
            let answers =
                connection.receive(pending)?.responses.into_iter().flat_map(|topic| topic.partition_responses);
            // Every answer is taken in before any failure is raised, so that no delivered batch is sent again.
            let outcomes: Vec<_> = answers.map(|answer| self.settle(&answer)).collect();
            if outcomes.len() != led.len() {
                let reason = "its answer leaves out partitions".into();
                return Err(Error::BadResponse { address: connection.address().into(), reason });
            }
            outcomes.into_iter().collect::<client::Result<()>>()?;
        }
        Ok(())
    }

    fn batch(&mut self, partition: &Partition) -> Bytes {
        let queue = self.queues.entry(partition.clone()).or_default();
        if queue.in_batch == 0 {
            let mut bytes = 0;
            let fits = |message: &&Message| {
                bytes += message.size();
                bytes <= self.batch_bytes
            };
            queue.in_batch = queue.waiting.iter().take_while(fits).count().max(1);
        }
        let mut builder = BatchBuilder::new(self.codec);
        if let Some((id, epoch)) = self.identity {
            builder = builder.producer(id, epoch, queue.sequence);
        }
        for message in queue.waiting.iter().take(queue.in_batch) {
            let headers: Vec<_> =
                message.headers.iter().map(|(key, value)| Header { key, value: value.as_deref() }).collect();
            builder.push(message.timestamp, message.key.as_deref(), message.value.as_deref(), &headers);
        }
        builder.finish()
    }

    fn settle(&mut self, answer: &PartitionProduceResponse) -> client::Result<()> {
        let partition = Partition::new(&self.topic, answer.index);
        let queue = self.queues.entry(partition.clone()).or_default();
        let bytes: usize = queue.waiting.iter().take(queue.in_batch).map(Message::size).sum();
        match ResponseError::try_from_code(answer.error_code) {
            None | Some(ResponseError::DuplicateSequenceNumber) => self.delivered(&partition),
            Some(ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge) if queue.in_batch > 1 => {
                queue.in_batch = 0;
                self.batch_bytes = self.batch_bytes.min(bytes / 2);
            }
            Some(error) => {
                let detail = answer.record_errors.iter().find_map(|record| record.batch_index_error_message.as_ref());
                let action = match (error, detail.or(answer.error_message.as_ref())) {
                    (ResponseError::MessageTooLarge, _) => {
                        format!("a record of about {bytes} bytes exceeds max.message.bytes of topic {:?}", self.topic)
                    }
                    (_, Some(detail)) => format!("cannot write to {partition}: {}", detail.trim_end_matches('.')),
                    (_, None) => format!("cannot write to {partition}"),
                };
                return Err(Error::Refused { action, error });
            }
        }
        Ok(())
    }

    fn delivered(&mut self, partition: &Partition) {
        let queue = self.queues.entry(partition.clone()).or_default();
        let count = std::mem::take(&mut queue.in_batch);
        queue.waiting.drain(..count);
        queue.sequence = queue.sequence.wrapping_add(count as i32) & i32::MAX;
        self.sent += count;
    }
}

/// `None` from a broker that has no idempotence, or does not grant it to us.
fn identity(cluster: &mut Cluster) -> client::Result<Option<(i64, i16)>> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let outcome = cluster.retry(|cluster| {
        let response = cluster.any()?.call(&request)?;
        check(response.error_code, || "cannot get a producer id".into())?;
        Ok((response.producer_id.0, response.producer_epoch))
    });
    match outcome {
        Err(Error::Unsupported { .. } | Error::Refused { error: ResponseError::ClusterAuthorizationFailed, .. }) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
