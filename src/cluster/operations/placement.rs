//! Where new partitions go, and how many there may be.

use kafka_protocol::ResponseError::{InvalidReplicaAssignment, InvalidReplicationFactor, PolicyViolation};

use super::spread::Spreader;
use crate::cluster::{Image, PartitionInfo, Refusal};

/// Kafka's limit too.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;
/// Bounds the memory of an image, and the size of a snapshot.
const MAX_PARTITIONS: usize = 200_000;

pub fn check_request_size(new_partitions: impl Iterator<Item = usize>) -> Result<(), Refusal> {
    let total = new_partitions.fold(0, usize::saturating_add);
    if total <= MAX_PARTITIONS_PER_REQUEST {
        return Ok(());
    }
    let problem = format!("One request may create {MAX_PARTITIONS_PER_REQUEST} partitions, not {total}.");
    Err(Refusal::new(PolicyViolation, problem))
}

pub fn check_room(image: &Image, new_partitions: usize) -> Result<(), Refusal> {
    let present = image.partition_count();
    if present + new_partitions <= MAX_PARTITIONS {
        return Ok(());
    }
    let problem =
        format!("The cluster has {present} of its {MAX_PARTITIONS} partitions: {new_partitions} more do not fit.");
    Err(Refusal::new(PolicyViolation, problem))
}

/// `count` partitions that follow `present`. As in Kafka, fenced brokers may be given replicas.
pub fn spread(
    image: &Image,
    spreader: &mut Spreader,
    (topic, present): (&str, &[PartitionInfo]),
    count: usize,
    replication_factor: usize,
) -> Result<Vec<PartitionInfo>, Refusal> {
    let brokers = image.brokers().count();
    if replication_factor > brokers {
        let problem =
            format!("The replication factor is {replication_factor}, but the cluster has {brokers} broker(s).");
        return Err(Refusal::new(InvalidReplicationFactor, problem));
    }
    if image.brokers().all(|broker| broker.fenced) {
        return Err(Refusal::new(InvalidReplicationFactor, "All brokers are fenced."));
    }
    let placed = spreader.place(topic, present, count, replication_factor);
    placed.into_iter().map(|replicas| new_partition(image, replicas)).collect()
}

/// Checks the replicas that a client chose for one partition.
pub fn check_replicas(image: &Image, replicas: &[i32]) -> Result<(), Refusal> {
    let refuse = |problem: String| Err(Refusal::new(InvalidReplicaAssignment, problem));
    if replicas.is_empty() {
        return refuse("The assignment gives a partition no replica.".into());
    }
    for (position, id) in replicas.iter().enumerate() {
        if image.broker(*id).is_none() {
            return refuse(format!("The assignment names broker {id}, which is not registered."));
        }
        if replicas[..position].contains(id) {
            return refuse(format!("The assignment names broker {id} twice for one partition."));
        }
    }
    Ok(())
}

pub fn assigned(image: &Image, replicas: &[i32], replication_factor: usize) -> Result<PartitionInfo, Refusal> {
    let refuse = |problem: String| Err(Refusal::new(InvalidReplicaAssignment, problem));
    check_replicas(image, replicas)?;
    if replicas.len() != replication_factor {
        let count = replicas.len();
        return refuse(format!(
            "The assignment gives one partition {count} replica(s), and another {replication_factor}."
        ));
    }
    new_partition(image, replicas.to_vec())
}

fn new_partition(image: &Image, replicas: Vec<i32>) -> Result<PartitionInfo, Refusal> {
    let isr: Vec<i32> = replicas.iter().copied().filter(|&id| image.live_incarnation(id).is_some()).collect();
    let Some(&leader) = isr.first() else {
        let problem = format!("The assignment gives a partition only fenced brokers: {replicas:?}.");
        return Err(Refusal::new(InvalidReplicaAssignment, problem));
    };
    let (eligible, adding, removing) = Default::default();
    Ok(PartitionInfo { leader, leader_epoch: 0, partition_epoch: 0, replicas, isr, eligible, adding, removing })
}
