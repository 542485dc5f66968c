//! Produce: batches are checked on the connection's shard, and appended on their owners.

mod transaction;

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use self::transaction::Transaction;
use super::access::Rule;
use super::handler::{Context, Route, detached};
use super::leaders::Leaders;
use super::scatter::{Scatter, partition_of};
use crate::broker::Shard;
use crate::cluster::{Image, Topic};
use crate::config::TopicConfig;
use crate::metrics::turn_began;
use crate::net::{Close, Manner, Reply, Response};
use crate::partition::{Acks, Appended, LogId, PartitionError, PartitionProduce, Sender};
use crate::quota::Direction;
use crate::record::{Codec, Rejection, Rules, ValidBatch, validate};
use crate::runtime::now_ms;
use crate::security::acl::{Operation, Resource, ResourceType};

pub const ROUTE: Route = Route {
    key: ApiKey::Produce as i16,
    versions: 3..=13,
    rule: Rule::Needs(Operation::Write, ResourceType::Topic),
    start,
};

/// Bytes that one request may (de)compress on the shard: a millisecond or a few. The rest goes to the decoder.
const INLINE_WORK: usize = 4 << 20;
const LISTED_RECORDS: usize = 1000;

/// Indexes into the response: topic, then partition.
type Slot = (usize, usize);

/// A batch that needs more work than the shard can spare.
struct Deferred {
    slot: Slot,
    owner: usize,
    id: LogId,
    records: Bytes,
    rules: Rules,
}

struct Produce {
    cx: Context,
    response: ProduceResponse,
    valid: Scatter<Slot, PartitionProduce>,
    deferred: Vec<Deferred>,
    transaction: Option<Transaction>,
    /// Whether the caller may use the transactional id.
    admitted: Result<(), ResponseError>,
    work: usize,
    /// How many more faulty records the response may list.
    listable: usize,
    now_ms: i64,
    received: Instant,
    /// For the other replicas to have the batches.
    deadline: Instant,
}

fn start(mut cx: Context, body: Bytes) -> Result<Reply, Close> {
    let size = body.len();
    let request: ProduceRequest = cx.decode(body)?;
    let pause = cx.allowance(Direction::Produce).and_then(|quota| cx.meters().charge(quota, size, Instant::now()));
    let response = ProduceResponse::default().with_throttle_time_ms(pause.map_or(0, |pause| cx.throttle(pause)));
    // Nothing that waits for the sync may keep the frame alive.
    cx.client_id = StrBytes::default();
    let acks = match request.acks {
        0 => Some(Acks::None),
        1 => Some(Acks::Leader),
        -1 => Some(Acks::All),
        _ => None,
    };
    let shard = cx.shard().clone();
    let expected = request.topic_data.iter().map(|topic| topic.partition_data.len()).sum();
    let valid = Scatter::new(&shard, expected);
    let may_transact = |id: &str| cx.require(Operation::Write, Resource::transactional_id(id));
    let admitted = request.transactional_id.as_ref().map_or(Ok(()), |id| may_transact(id));
    let mut produce = Produce {
        admitted,
        transaction: request.transactional_id.map(|id| Transaction::new(&id, cx.version)),
        cx,
        response,
        valid,
        deferred: Vec::new(),
        work: INLINE_WORK,
        listable: LISTED_RECORDS,
        now_ms: now_ms(),
        received: turn_began(),
        deadline: turn_began() + Duration::from_millis(request.timeout_ms.max(0).unsigned_abs().into()),
    };
    shard.with_image(|image| request.topic_data.into_iter().for_each(|data| produce.check_topic(image, data, acks)));
    let acks = acks.unwrap_or(Acks::Leader);
    Ok(if produce.deferred.is_empty() {
        Reply { response: Box::pin(produce.append(acks)), manner: Manner::Pipelined { partitions: expected } }
    } else {
        Reply {
            response: Box::pin(async move { produce.check_deferred().await.append(acks).await }),
            manner: Manner::Exclusive,
        }
    })
}

impl Produce {
    fn check_topic(&mut self, image: &Image, data: TopicProduceData, acks: Option<Acks>) {
        let topic = self.admitted.and_then(|()| match self.cx.version {
            13.. => self.cx.topic_by_id(image, data.topic_id),
            _ => self.cx.topic_by_name(image, &data.name),
        });
        let topic_slot = self.response.responses.len();
        let blank = |index| PartitionProduceResponse::default().with_index(index).with_base_offset(-1);
        self.response.responses.push(
            (TopicProduceResponse::default().with_name(TopicName(detached(&data.name))).with_topic_id(data.topic_id))
                .with_partition_responses(data.partition_data.iter().map(|data| blank(data.index)).collect()),
        );
        for (index, data) in data.partition_data.into_iter().enumerate() {
            let slot = (topic_slot, index);
            let target = topic.and_then(|topic| Ok((topic, partition_of(topic, data.index)?)));
            match (target, acks) {
                (Err(code), _) => self.refuse(slot, code, None),
                (Ok(_), None) => {
                    self.refuse(slot, ResponseError::InvalidRequiredAcks, Some("acks must be 0, 1 or -1".into()))
                }
                (Ok((topic, _)), _) if topic.is_internal() => {
                    self.refuse(
                        slot,
                        ResponseError::InvalidTopicException,
                        Some("only the broker writes to it".into()),
                    );
                }
                (Ok((topic, id)), _) => self.check_batch(slot, topic, id, data.records.unwrap_or_default()),
            }
        }
    }

    fn check_batch(&mut self, slot: Slot, topic: &Topic, id: LogId, records: Bytes) {
        let owner = self.cx.shard().node.owner(&topic.name, id.partition);
        let rules = rules(&topic.config, self.cx.version, self.now_ms);
        // Once one batch is deferred all later ones are, or two for the same partition could change places.
        let checked = match self.deferred.is_empty() {
            true => validate(records.clone(), &rules, &mut self.work),
            false => Err(Rejection::OverBudget),
        };
        match checked {
            Err(Rejection::OverBudget) => self.deferred.push(Deferred { slot, owner, id, records, rules }),
            checked => self.accept(slot, owner, id, checked),
        }
    }

    async fn check_deferred(mut self) -> Self {
        let decoder = self.cx.shard().decoder.clone();
        // One job each, so that a request full of bombs takes turns with the others.
        for Deferred { slot, owner, id, records, rules } in std::mem::take(&mut self.deferred) {
            let checked = decoder.run(move || validate(records, &rules, &mut { usize::MAX })).await;
            self.accept(slot, owner, id, checked);
        }
        self
    }

    fn accept(&mut self, slot: Slot, owner: usize, id: LogId, checked: Result<ValidBatch, Rejection>) {
        match checked {
            Ok(batch) if batch.header.is_transactional() => {
                match self.transaction.as_mut().map(|it| it.takes(&batch.header)) {
                    Some(true) => self.valid.push(owner, slot, PartitionProduce { id, batch, received: self.received }),
                    Some(false) => {
                        let message = "the request's transactional batches differ in their producer id or epoch".into();
                        self.refuse(slot, ResponseError::InvalidProducerIdMapping, Some(message));
                    }
                    None => {
                        let message = "a transactional batch needs the request's transactional id".into();
                        self.refuse(slot, ResponseError::TransactionalIdAuthorizationFailed, Some(message));
                    }
                }
            }
            Ok(batch) => self.valid.push(owner, slot, PartitionProduce { id, batch, received: self.received }),
            Err(Rejection::OverBudget) => self.refuse(slot, ResponseError::MessageTooLarge, None),
            Err(Rejection::Refused { code, message, mut records }) => {
                records.truncate(self.listable);
                self.listable -= records.len();
                let topic =
                    self.cx.shard().with_image(|image| image.topic_by_id(id.topic).map(|topic| topic.name.clone()));
                let topic = topic.as_deref().unwrap_or_default();
                self.cx.client.complain(format_args!("a batch for {topic}-{}: {message}", id.partition));
                self.refuse(slot, code, Some(message));
                let record_error = |(index, message)| {
                    let error = BatchIndexAndErrorMessage::default().with_batch_index(index);
                    error.with_batch_index_error_message(Some(StrBytes::from_string(message)))
                };
                entry(&mut self.response, slot).record_errors = records.into_iter().map(record_error).collect();
            }
        }
    }

    fn refuse(&mut self, slot: Slot, code: ResponseError, message: Option<String>) {
        let entry = entry(&mut self.response, slot);
        (entry.error_code, entry.error_message) = (code.code(), message.map(StrBytes::from_string));
    }

    /// Hands the batches over now, which is what keeps a connection's pipelined requests in order.
    fn append(self, acks: Acks) -> impl Future<Output = Result<Option<Response>, Close>> {
        let Self { cx, mut response, valid, deadline, transaction, .. } = self;
        let sender = Sender(Rc::as_ptr(&cx.client).addr());
        let appending = valid.send(cx.shard(), move |shard: Rc<Shard>, batches| {
            let verifier = transaction.and_then(|transaction| transaction.verifier(&shard));
            shard.partitions.produce(sender, batches, verifier, acks, deadline)
        });
        async move {
            for (slots, results) in appending.await {
                for (slot, result) in slots.into_iter().zip(results) {
                    fill(entry(&mut response, slot), result, cx.version);
                }
            }
            if acks != Acks::None {
                if cx.version >= 10 {
                    cx.shard().with_image(|image| name_leaders(&mut response, image, &cx));
                }
                return cx.encode(&response).map(Some);
            }
            super::errors::count(&response);
            // Closing is the only way to tell a producer that wants no answer.
            let mut entries = response.responses.iter().flat_map(|topic| &topic.partition_responses);
            match entries.find_map(|entry| ResponseError::try_from_code(entry.error_code)) {
                Some(error) => Err(Close::Because(format!("a produce with acks=0 failed: {error}"))),
                None => Ok(None),
            }
        }
    }
}

fn entry(response: &mut ProduceResponse, (topic, partition): Slot) -> &mut PartitionProduceResponse {
    &mut response.responses[topic].partition_responses[partition]
}

fn name_leaders(response: &mut ProduceResponse, image: &Image, cx: &Context) {
    let mut leaders = Leaders::default();
    for topic in &mut response.responses {
        for entry in topic.partition_responses.iter_mut().filter(|entry| entry.error_code != 0) {
            let found = if cx.version >= 13 { image.topic_by_id(topic.topic_id) } else { image.topic(&topic.name) };
            if let Some((id, epoch)) = leaders.hint(image, found, entry.index, entry.error_code) {
                (entry.current_leader.leader_id, entry.current_leader.leader_epoch) = (id.into(), epoch);
            }
        }
    }
    response.node_endpoints.extend(leaders.endpoints(cx).map(|(broker, endpoint)| {
        let found = NodeEndpoint::default().with_node_id(broker.id.into()).with_port(endpoint.port.into());
        found.with_host(detached(&endpoint.host)).with_rack(broker.rack.as_deref().map(detached))
    }));
}

fn fill(entry: &mut PartitionProduceResponse, result: Result<Appended, PartitionError>, version: i16) {
    match result {
        Ok(appended) => {
            entry.base_offset = appended.base_offset;
            entry.log_append_time_ms = appended.log_append_time;
            entry.log_start_offset = appended.log_start;
        }
        Err(error) => {
            let code = match error.code() {
                // Older clients do not know this code, and would not retry.
                ResponseError::KafkaStorageError if version < 4 => ResponseError::NotLeaderOrFollower,
                code => code,
            };
            (entry.error_code, entry.error_message) = (code.code(), Some(StrBytes::from_string(error.to_string())));
        }
    }
}

fn rules(config: &TopicConfig, version: i16, now_ms: i64) -> Rules {
    Rules {
        now_ms,
        max_message_bytes: config.max_message_bytes,
        require_keys: config.compact,
        log_append_time: config.log_append_time,
        timestamp_before_max_ms: config.timestamp_before_max_ms,
        timestamp_after_max_ms: config.timestamp_after_max_ms,
        target_codec: config.compression,
        compression_level: match config.compression {
            Some(Codec::Gzip) => Some(config.gzip_level).filter(|&level| level >= 0),
            Some(Codec::Zstd) => Some(config.zstd_level),
            _ => None,
        },
        allow_zstd: version >= 7,
    }
}
