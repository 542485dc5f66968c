//! Fetch: read on the owners, wait if there is too little, and answer around the records without copying them.

mod encode;
mod session;
mod traffic;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, FetchRequest};

pub use session::FetchSession;

use self::encode::{Head, encode};
use self::session::{TopicKey, Wanted};
use super::access::Rule;
use super::handler::{Context, Route};
use super::scatter::{Scatter, partition_of};
use crate::broker::Shard;
use crate::cluster::{Image, PartitionInfo};
use crate::net::{Close, Manner, Reply, Response};
use crate::partition::{Alarm, FetchLimits, Fetched, Isolation, PartitionFetch, Source};
use crate::quota::{Allowance, Direction};
use crate::runtime::{Reservation, timeout};
use crate::security::acl::{Operation, ResourceType};

pub const ROUTE: Route = Route {
    key: ApiKey::Fetch as i16,
    versions: 4..=18,
    rule: Rule::Needs(Operation::Read, ResourceType::Topic),
    start,
};

/// What a fetch may read even if the memory for responses is used up. A few clients that do not take theirs would
/// otherwise hold all others to one batch at a time.
const ASSURED_BYTES: usize = 64 << 10;

type Outcome = Result<Fetched, ResponseError>;

struct Fetch {
    cx: Context,
    max_wait: Duration,
    min_bytes: usize,
    max_bytes: usize,
    isolation: Isolation,
    /// The consumer's, if followers may serve it.
    rack: Option<String>,
    quota: Option<Allowance>,
    is_incremental: bool,
}

fn start(mut cx: Context, body: Bytes) -> Result<Reply, Close> {
    let request: FetchRequest = cx.decode(body)?;
    let quota = cx.allowance(Direction::Fetch);
    // The request is copied into the session, so that a parked fetch does not keep its frame alive.
    cx.client_id = Default::default();
    let session = FetchSession::resume(&cx, &request);
    let max_bytes = non_negative(request.max_bytes).min(cx.config().fetch_max_bytes);
    let max_bytes = quota.map_or(max_bytes, |quota| max_bytes.min(cx.meters().burst_bytes(quota)));
    let fetch = Fetch {
        quota,
        is_incremental: request.session_epoch > 0,
        max_wait: Duration::from_millis(non_negative(request.max_wait_ms) as u64),
        min_bytes: non_negative(request.min_bytes).min(max_bytes.max(1)),
        max_bytes,
        isolation: Isolation::from_wire(request.isolation_level),
        rack: (cx.config().replication.rack_aware_reads && !request.rack_id.is_empty())
            .then(|| request.rack_id.to_string()),
        cx,
    };
    let response = async move {
        Ok(Some(match session {
            Ok(session) => fetch.answer(session).await,
            Err(error) => encode(&fetch.cx, &fetch.head(error.code(), 0), Vec::new()),
        }))
    };
    Ok(Reply { response: Box::pin(response), manner: Manner::Parked })
}

fn non_negative(number: i32) -> usize {
    number.max(0) as usize
}

impl Fetch {
    fn head(&self, error_code: i16, session_id: i32) -> Head {
        let Context { version, correlation_id, .. } = self.cx;
        let read_committed = self.isolation == Isolation::Committed;
        Head { version, correlation_id, throttle_time_ms: 0, error_code, session_id, read_committed }
    }

    async fn answer(&self, mut session: FetchSession) -> Response {
        if self.rack.is_some() {
            // A nearer follower catches up without any news here.
            session.stop_watching();
        }
        let may_wait = self.min_bytes > 0 && !self.max_wait.is_zero() && session.may_wait();
        let (turns, alarm) = session.turns(&self.cx, self.isolation, if may_wait { self.min_bytes } else { 0 });
        let mut read = self.read(&session, turns, alarm.clone()).await;
        if let Some(alarm) = alarm.filter(|_| may_wait)
            && let Some(found) = bytes_unless_urgent(&read.0).filter(|&found| found < self.min_bytes)
        {
            drop(read);
            alarm.report(found as u32);
            timeout(self.max_wait, alarm.rung()).await;
            let (turns, alarm) = session.turns(&self.cx, self.isolation, 0);
            read = self.read(&session, turns, alarm).await;
        }
        let (outcomes, memory) = read;
        if let Some(pause) = self.pause_before(&outcomes) {
            return self.hold_back(session, pause);
        }
        let head = self.head(0, session.id());
        let mut response = encode(&self.cx, &head, session.news(outcomes, self.isolation));
        response.memory = Some(memory);
        session.keep(&self.cx);
        response
    }

    fn pause_before(&self, outcomes: &[(usize, Outcome)]) -> Option<Duration> {
        let quota = self.quota?;
        let bytes: usize = outcomes.iter().flat_map(|(_, outcome)| outcome).map(|it| it.records.len()).sum();
        (bytes > 0).then(|| self.cx.meters().try_charge(quota, bytes, Instant::now()))?
    }

    /// As in Kafka, the answer names no partition, so no session can begin with it.
    fn hold_back(&self, session: FetchSession, pause: Duration) -> Response {
        let id = if self.is_incremental { session.id() } else { 0 };
        if self.is_incremental {
            session.keep(&self.cx);
        }
        encode(&self.cx, &Head { throttle_time_ms: self.cx.throttle(pause), ..self.head(0, id) }, Vec::new())
    }

    /// Each of the slots in `turns`, with its outcome.
    async fn read(
        &self,
        session: &FetchSession,
        turns: Vec<usize>,
        alarm: Option<Arc<Alarm>>,
    ) -> (Vec<(usize, Outcome)>, Reservation) {
        let shard = self.cx.shard();
        let unknown = |slot| (slot, Err(ResponseError::UnknownTopicOrPartition));
        let mut outcomes: Vec<_> = turns.into_iter().map(unknown).collect();
        let scatter = shard.with_image(|image| self.by_owner(image, session, &mut outcomes));
        // When clients are slow to take their responses, everyone gets less.
        let involved = scatter.shards_involved().max(1);
        let room = (shard.response_memory.available() / 2).max(ASSURED_BYTES);
        let max_bytes = self.max_bytes.min(room / involved);
        let mut memory = shard.response_memory.charge(max_bytes * involved);
        let splice = self.cx.config().transport.acceptor(self.cx.listener()).is_none();
        let limits = FetchLimits { splice, max_bytes, min_bytes: self.min_bytes, alarm, in_session: session.id() != 0 };
        let fetch = move |shard: Rc<Shard>, fetches| shard.partitions.clone().fetch(fetches, limits);
        for (turns, results) in scatter.send(shard, fetch).await {
            for (turn, result) in turns.into_iter().zip(results) {
                outcomes[turn].1 = result.map_err(|error| error.code());
            }
        }
        // Each shard has read as if it were the only one.
        let (mut total, mut in_memory) = (0, 0);
        for (slot, outcome) in &mut outcomes {
            if let Ok(Fetched { records, aborted, .. }) = outcome {
                let allowed = session.wanted()[*slot].max_bytes.min(self.max_bytes.saturating_sub(total));
                if total > 0 {
                    records.cut_to(allowed);
                }
                if records.is_empty() {
                    aborted.clear();
                }
                total += records.len();
                in_memory += size_of_val(&aborted[..]);
                in_memory += if records.region.is_none() { records.len() } else { 0 };
            }
        }
        memory.resize(in_memory);
        (outcomes, memory)
    }

    fn by_owner(
        &self,
        image: &Image,
        session: &FetchSession,
        outcomes: &mut [(usize, Outcome)],
    ) -> Scatter<usize, PartitionFetch> {
        let (shard, wanted) = (self.cx.shard(), session.wanted());
        let mut scatter = Scatter::new(shard, outcomes.len());
        let mut last = None;
        for (turn, &mut (slot, ref mut outcome)) in outcomes.iter_mut().enumerate() {
            let Wanted { ref topic, partition, offset, max_bytes, leader_epoch, last_fetched_epoch, .. } = wanted[slot];
            let found = last.filter(|&(key, _)| key == topic).map_or_else(
                || match topic {
                    TopicKey::Name(name) => self.cx.topic_by_name(image, name),
                    TopicKey::Id(id) => self.cx.topic_by_id(image, *id),
                },
                |(_, found)| found,
            );
            last = Some((topic, found));
            match found.and_then(|topic| Ok((topic, partition_of(topic, partition)?))) {
                Ok((topic, id)) => {
                    let (source, isolation) =
                        (self.source(image, &topic.partitions[partition as usize]), self.isolation);
                    let fetch = PartitionFetch {
                        id,
                        slot,
                        offset,
                        max_bytes,
                        leader_epoch,
                        last_fetched_epoch,
                        source,
                        isolation,
                    };
                    scatter.push(shard.node.owner(&topic.name, partition), turn, fetch);
                }
                Err(error) => *outcome = Err(error),
            }
        }
        scatter
    }

    fn source(&self, image: &Image, info: &PartitionInfo) -> Source {
        let Some(rack) = &self.rack else { return Source::Leader };
        let is_near = |&id: &i32| image.broker(id).is_some_and(|broker| broker.rack.as_ref() == Some(rack));
        match info.isr.iter().copied().find(is_near) {
            _ if is_near(&self.cx.config().node_id) => Source::Here,
            Some(follower) => Source::Nearer(follower),
            None => Source::Leader,
        }
    }
}

/// The bytes found, or `None` if there is something that waiting would only delay.
fn bytes_unless_urgent(outcomes: &[(usize, Outcome)]) -> Option<usize> {
    let bytes = |(_, outcome): &(usize, Outcome)| {
        let fetched = outcome.as_ref().ok()?;
        (!fetched.records.more && !fetched.redirects()).then(|| fetched.records.len())
    };
    outcomes.iter().map(bytes).sum()
}
