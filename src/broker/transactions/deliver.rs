//! Takes one decision to every partition of its transaction, wherever each is led by then.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError;

use super::MarkerWrite;
use super::hosting::Tenure;
use crate::broker::Shard;
use crate::coordinator::Basis;
use crate::partition::{LogId, NO_LEADER};
use crate::record::Marker;
use crate::runtime::sleep;
use crate::txn::Decision;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// About half a minute: far longer than an election takes.
const RETRIES_BEFORE_WARNING: u32 = 35;

type Unmarked = Vec<((Arc<str>, i32), ResponseError)>;

pub async fn deliver(tenure: Weak<Tenure>, home: i32, mut decision: Decision, basis: Basis) {
    let shard = Shard::current();
    let Ok(host) = shard.transactions.host(home) else { return };
    let goes_on = || tenure.strong_count() > 0;
    let pause = |retries: u32| sleep(FIRST_RETRY.saturating_mul(2u32.saturating_pow(retries)).min(SLOWEST_RETRY));
    let mut retries = 0;
    while goes_on() && host.committed(basis).await.is_err() {
        pause(retries).await;
        retries += 1;
    }
    retries = 0;
    while goes_on() {
        let unmarked = send_once(&shard, &decision).await;
        let Some(((topic, partition), error)) = unmarked.first() else { break };
        if retries == RETRIES_BEFORE_WARNING {
            let id = &decision.transactional_id;
            tracing::warn!("the transaction of {id:?} cannot end until {topic}-{partition} takes its marker: {error}");
        }
        decision.partitions = unmarked.into_iter().map(|(partition, _)| partition).collect();
        pause(retries).await;
        retries += 1;
    }
    if goes_on() {
        // Should this not be stored, the next coordinator writes the markers again.
        let _ = host.step(|all| all.markers_written(&decision));
    }
}

async fn send_once(shard: &Rc<Shard>, decision: &Decision) -> Unmarked {
    let &Decision { producer, commit, coordinator_epoch, bumped_epoch, .. } = decision;
    let marker = Marker { producer_id: producer.id, producer_epoch: producer.epoch, coordinator_epoch, commit };
    let mut by_leader = BTreeMap::<i32, (Vec<_>, Vec<_>)>::new();
    shard.with_image(|image| {
        for named @ (name, partition) in &decision.partitions {
            // A deleted partition needs no marker.
            let Some(topic) = image.topic(name) else { continue };
            let Some(info) = topic.partitions.get(*partition as usize) else { continue };
            let log = LogId { topic: topic.id, partition: *partition };
            let (names, writes) = by_leader.entry(info.leader).or_default();
            names.push(named.clone());
            writes.push(MarkerWrite { log, marker, bumped_epoch });
        }
    });
    let sent = by_leader.into_iter().map(|(leader, (names, writes))| async move {
        let results = match leader {
            NO_LEADER => vec![Err(ResponseError::LeaderNotAvailable); writes.len()],
            _ => shard.send_markers(leader, writes).await,
        };
        names.into_iter().zip(results).filter_map(|(name, result)| Some((name, result.err()?)))
    });
    // A partition that knows a later epoch of the producer has nothing of this transaction left to end.
    let failed = join_all(sent).await.into_iter().flatten();
    failed.filter(|(_, error)| *error != ResponseError::InvalidProducerEpoch).collect()
}
