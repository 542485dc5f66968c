//! Finds transactions that are open in a partition, and that no coordinator is going to end.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use serde::Serialize;

use super::coordinators::{self, Description, Listed};
use crate::cli::tools::offsets::{self, Isolation};
use crate::cli::tools::wire::{Partition, by_leader, by_topic};
use crate::client::{self, Cluster, check};
use crate::cluster::TRANSACTIONS_TOPIC;

/// A transaction as one partition sees it.
#[derive(Serialize)]
pub struct Open {
    #[serde(flatten)]
    pub partition: Partition,
    pub start_offset: i64,
    pub producer_id: i64,
    pub producer_epoch: i32,
    pub last_write_ms: i64,
    #[serde(skip)]
    pub coordinator_epoch: i32,
}

impl Open {
    fn place(&self) -> (&Partition, i64) {
        (&self.partition, self.start_offset)
    }

    pub fn belongs_to(&self, transaction: &Description) -> bool {
        transaction.listed.producer_id == self.producer_id
            && transaction.started_at_ms.is_some()
            && transaction.partitions.binary_search(&self.partition).is_ok()
    }
}

/// In the order of partitions and offsets.
pub fn open_in(cluster: &mut Cluster, partitions: &[Partition]) -> client::Result<Vec<Open>> {
    cluster.retry(|cluster| {
        let mut all = Vec::new();
        for (leader, led) in by_leader(cluster, partitions)? {
            let topics = by_topic(led, |partition| partition.index)
                .map(|(name, indexes)| TopicRequest::default().with_name(name).with_partition_indexes(indexes));
            let request = DescribeProducersRequest::default().with_topics(topics.collect());
            for topic in cluster.node(leader)?.call(&request)?.topics {
                for answer in topic.partitions {
                    let partition = Partition::new(&topic.name, answer.partition_index);
                    check(answer.error_code, || format!("cannot list the producers of {partition}"))?;
                    let open = answer.active_producers.iter().filter(|it| it.current_txn_start_offset >= 0);
                    all.extend(open.map(|producer| Open {
                        partition: partition.clone(),
                        start_offset: producer.current_txn_start_offset,
                        producer_id: producer.producer_id.0,
                        producer_epoch: producer.producer_epoch,
                        last_write_ms: producer.last_timestamp,
                        coordinator_epoch: producer.coordinator_epoch,
                    }));
                }
            }
        }
        all.sort_by(|a, b| a.place().cmp(&b.place()));
        Ok(all)
    })
}

/// What the coordinators say about the producers of `open`, for those that they know to be in a transaction.
pub fn owners(cluster: &mut Cluster, open: &[Open]) -> anyhow::Result<Vec<Description>> {
    let producers: BTreeSet<i64> = open.iter().map(|it| it.producer_id).collect();
    let listed = cluster.retry(every_open_id)?.into_iter().filter(|it| producers.contains(&it.producer_id));
    listed.map(|it| coordinators::describe(cluster, &it.transactional_id)).collect()
}

/// Those of `suspects`, which no coordinator owned when asked, that have not simply ended since they were seen.
pub fn still_open(cluster: &mut Cluster, mut suspects: Vec<Open>) -> client::Result<Vec<Open>> {
    let partitions: BTreeSet<Partition> = suspects.iter().map(|it| it.partition.clone()).collect();
    let now = open_in(cluster, &Vec::from_iter(partitions))?;
    suspects.retain(|suspect| now.binary_search_by(|it| it.place().cmp(&suspect.place())).is_ok());
    Ok(suspects)
}

pub fn find(cluster: &mut Cluster, partitions: &[Partition]) -> anyhow::Result<Vec<Open>> {
    let mut open = open_in(cluster, partitions)?;
    let owners = owners(cluster, &open)?;
    open.retain(|it| !owners.iter().any(|owner| it.belongs_to(owner)));
    Ok(still_open(cluster, open)?)
}

/// An id that is left out would make a healthy transaction look like a hanging one. So each partition of the ids' topic
/// must have one serving leader from before the listing until after it.
fn every_open_id(cluster: &mut Cluster) -> client::Result<Vec<Listed>> {
    let before = leaderships(cluster)?;
    let partitions: Vec<Partition> = before.iter().map(|it| Partition::new(TRANSACTIONS_TOPIC, it.0)).collect();
    offsets::ends(cluster, &partitions, Isolation::Uncommitted)?;
    let leaders: BTreeSet<i32> = before.iter().map(|it| it.1).collect();
    let listed = coordinators::list(cluster, &Vec::from_iter(leaders), true)?;
    if leaderships(cluster)? != before {
        let action = "cannot list transactions while their coordinators change".into();
        return Err(client::Error::Refused { action, error: ResponseError::NotCoordinator });
    }
    Ok(listed)
}

/// Each partition of the ids' topic, with its leader and leader epoch.
fn leaderships(cluster: &mut Cluster) -> client::Result<BTreeSet<(i32, i32, i32)>> {
    let mut all = BTreeSet::new();
    for topic in cluster.metadata(Some(&[TRANSACTIONS_TOPIC]), false)?.topics {
        if topic.error_code != ResponseError::UnknownTopicOrPartition.code() {
            check(topic.error_code, || format!("cannot use topic {TRANSACTIONS_TOPIC:?}"))?;
        }
        all.extend(topic.partitions.iter().map(|it| (it.partition_index, it.leader_id.0, it.leader_epoch)));
    }
    Ok(all)
}
