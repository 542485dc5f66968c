//! Moving replicas: the new ones are added, and the old ones go once the new are in sync.
//!
//! `replicas` less `adding` is where the partition was, and less `removing` where it is going. A replica is in both
//! lists if it caught up for a reassignment that another has replaced.

use kafka_protocol::ResponseError::{InvalidReplicaAssignment, InvalidReplicationFactor, NoReassignmentInProgress};
use serde::{Deserialize, Serialize};

use super::{Draft, isr, placement};
use crate::cluster::{Image, Refusal, Topic};
use crate::partition::PartitionInfo;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reassignment {
    pub topic: String,
    pub partition: i32,
    /// The preferred leader first. `None` cancels the reassignment that is under way.
    pub replicas: Option<Vec<i32>>,
    pub allow_replication_factor_change: bool,
}

impl Draft<'_> {
    pub fn reassign(&mut self, requests: Vec<Reassignment>) -> Vec<Result<(), Refusal>> {
        let names = requests.iter().map(|request| (request.topic.as_str(), request.partition));
        self.change_named(names, |image, topic, position, partition| match &requests[position] {
            Reassignment { replicas: None, .. } => cancel(image, topic, partition),
            Reassignment { replicas: Some(target), allow_replication_factor_change, .. } => {
                placement::check_replicas(image, target)?;
                let (present, wanted) = (replication_factor(partition), target.len());
                if present != wanted && !allow_replication_factor_change {
                    let problem = format!("The replication factor would change from {present} to {wanted}.");
                    return Err(Refusal::new(InvalidReplicationFactor, problem));
                }
                begin(partition, target);
                Ok(())
            }
        })
    }
}

/// As it will be when any reassignment is complete.
pub(super) fn replication_factor(partition: &PartitionInfo) -> usize {
    partition.replicas.len() - partition.removing.len()
}

fn without(all: &[i32], unwanted: &[i32]) -> Vec<i32> {
    all.iter().copied().filter(|replica| !unwanted.contains(replica)).collect()
}

fn begin(partition: &mut PartitionInfo, target: &[i32]) {
    let original = without(&partition.replicas, &partition.adding);
    let mut removing = without(&partition.replicas, target);
    removing.retain(|&replica| original.contains(&replica) || partition.is_trusted(replica));
    partition.replicas = [target, &removing].concat();
    partition.adding = without(&partition.replicas, &original);
    partition.removing = removing;
}

fn cancel(image: &Image, topic: &Topic, partition: &mut PartitionInfo) -> Result<(), Refusal> {
    if !partition.is_reassigning() {
        return Err(Refusal::new(NoReassignmentInProgress, "The partition is not being reassigned."));
    }
    let has_trusted = |replicas: &[i32]| replicas.iter().any(|&replica| partition.is_trusted(replica));
    if has_trusted(&partition.adding) && !has_trusted(&without(&partition.replicas, &partition.adding)) {
        let problem = "Only the new replicas hold every committed record, so cancelling now would lose records.";
        return Err(Refusal::new(InvalidReplicaAssignment, problem));
    }
    finish(image, topic, partition, &partition.adding.clone());
    Ok(())
}

pub(super) fn complete_if_ready(image: &Image, topic: &Topic, partition: &mut PartitionInfo) {
    if !partition.is_reassigning() {
        return;
    }
    let isr = without(&partition.isr, &partition.removing);
    let have_caught_up = without(&partition.adding, &partition.removing).iter().all(|added| isr.contains(added));
    if have_caught_up && isr.len() >= topic.config.min_insync_replicas.clamp(1, replication_factor(partition)) {
        finish(image, topic, partition, &partition.removing.clone());
    }
}

fn finish(image: &Image, topic: &Topic, partition: &mut PartitionInfo, dropped: &[i32]) {
    partition.replicas = without(&partition.replicas, dropped);
    partition.adding.clear();
    partition.removing.clear();
    dropped.iter().for_each(|&replica| isr::distrust(partition, replica));
    if partition.isr.len() >= partition.min_isr(topic.config.min_insync_replicas) {
        partition.eligible.clear();
    }
    isr::fill_vacancy(image, topic, partition);
}
