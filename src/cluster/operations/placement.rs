//! Where new partitions go, and how many there may be.

use kafka_protocol::ResponseError::{InvalidReplicaAssignment, InvalidReplicationFactor, PolicyViolation};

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

/// Takes the brokers in turn, going on from where the cluster's last partition left off.
pub fn spread(image: &Image, count: usize, replication_factor: usize) -> Result<Vec<PartitionInfo>, Refusal> {
    let brokers: Vec<i32> = image.brokers().map(|broker| broker.id).collect();
    if replication_factor > brokers.len() {
        let problem =
            format!("The replication factor is {replication_factor}, but the cluster has {} broker(s).", brokers.len());
        return Err(Refusal::new(InvalidReplicationFactor, problem));
    }
    let replicas = |turn: usize| (turn..turn + replication_factor).map(|at| brokers[at % brokers.len()]).collect();
    Ok((image.partition_count()..).take(count).map(|turn| new_partition(replicas(turn))).collect())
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
    Ok(new_partition(replicas.to_vec()))
}

fn new_partition(replicas: Vec<i32>) -> PartitionInfo {
    let (eligible, adding, removing) = Default::default();
    let (leader, isr) = (replicas[0], replicas.clone());
    PartitionInfo { leader, leader_epoch: 0, partition_epoch: 0, replicas, isr, eligible, adding, removing }
}
