//! Elections that an operator or a timer asks for, as opposed to those that a failure forces.

use kafka_protocol::ResponseError::{ElectionNotNeeded, EligibleLeadersNotAvailable, PreferredLeaderNotAvailable};
use serde::{Deserialize, Serialize};

use super::{Draft, isr};
use crate::cluster::{Image, Refusal, Topic};
use crate::partition::{NO_LEADER, PartitionInfo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// Of the first replica, if it is in sync.
    Preferred,
    /// Of any live replica, for a partition that has no leader. It can lose acknowledged records.
    Unclean,
}

/// A topic's name and a partition's number, with what became of its election.
pub type Elected = ((String, i32), Result<(), Refusal>);

impl Election {
    fn is_needed(self, partition: &PartitionInfo) -> bool {
        match self {
            Self::Preferred => partition.leader != partition.replicas[0],
            Self::Unclean => partition.leader == NO_LEADER,
        }
    }

    fn hold(self, image: &Image, topic: &Topic, partition: &mut PartitionInfo) -> Result<(), Refusal> {
        let preferred = partition.replicas[0];
        match self {
            Self::Preferred if !self.is_needed(partition) => {
                Err(Refusal::new(ElectionNotNeeded, "The preferred replica leads already."))
            }
            Self::Preferred if partition.isr.contains(&preferred) => {
                partition.leader = preferred;
                Ok(())
            }
            Self::Preferred => {
                let problem = format!("The preferred replica, on broker {preferred}, is not in sync.");
                Err(Refusal::new(PreferredLeaderNotAvailable, problem))
            }
            Self::Unclean if !self.is_needed(partition) => {
                Err(Refusal::new(ElectionNotNeeded, "The partition has a leader."))
            }
            Self::Unclean => {
                isr::elect(image, partition, topic.config.min_insync_replicas, true);
                match partition.leader {
                    NO_LEADER => Err(Refusal::new(EligibleLeadersNotAvailable, "No replica is on a live broker.")),
                    _ => Ok(()),
                }
            }
        }
    }
}

impl Draft<'_> {
    /// Without `partitions`, it is for all that need it.
    pub fn elect_leaders(&mut self, election: Election, partitions: Option<Vec<(String, i32)>>) -> Vec<Elected> {
        let partitions = partitions.unwrap_or_else(|| {
            let in_need = self.image.partitions().filter(|(_, _, partition)| election.is_needed(partition));
            in_need.map(|(topic, id, _)| (topic.name.to_string(), id.partition)).collect()
        });
        let names = partitions.iter().map(|(topic, index)| (topic.as_str(), *index));
        let results = self.change_named(names, |image, topic, _, partition| election.hold(image, topic, partition));
        partitions.into_iter().zip(results).collect()
    }

    pub fn restore_preferred_leaders(&mut self) {
        self.change_partitions_where(
            |partition| Election::Preferred.is_needed(partition) && partition.isr.contains(&partition.replicas[0]),
            |_, _, _, partition| partition.leader = partition.replicas[0],
        );
    }

    /// Finds the partitions that `unclean.leader.election.enable` has been turned on for since they lost their leader.
    pub fn elect_for_leaderless(&mut self) {
        self.change_partitions_where(
            |partition| partition.leader == NO_LEADER,
            |image, topic, _, partition| isr::fill_vacancy(image, topic, partition),
        );
    }
}
