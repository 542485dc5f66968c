//! Moves one member towards its target, so that no partition ever has two owners.

use super::Partitions;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Stable = 0,
    /// It has been told to give up partitions, and has not yet said that it did.
    Revoking = 1,
    /// Part of its target is still held by others.
    Waiting = 2,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub stage: Stage,
    pub assigned: Partitions,
    pub revoking: Partitions,
}

impl Progress {
    pub fn holdings(&self) -> impl Iterator<Item = &(uuid::Uuid, i32)> {
        self.assigned.iter().chain(&self.revoking)
    }

    /// The next step, if there is one. `owned` is what the member says it has, when it says; `held` is what the
    /// whole group has.
    pub fn advance(
        &self,
        target_epoch: i32,
        target: &Partitions,
        owned: Option<&Partitions>,
        held: &Partitions,
    ) -> Option<Self> {
        let may_own =
            |partitions: &Partitions| !partitions.is_empty() && owned.is_none_or(|it| !it.is_disjoint(partitions));
        match self.stage {
            Stage::Stable if self.epoch == target_epoch => return None,
            Stage::Revoking if may_own(&self.revoking) => return None,
            _ => {}
        }
        let (mut assigned, revoking): (Partitions, Partitions) =
            self.assigned.iter().partition(|partition| target.contains(partition));
        let previous_epoch = self.epoch;
        if may_own(&revoking) {
            return Some(Self { epoch: self.epoch, previous_epoch, stage: Stage::Revoking, assigned, revoking });
        }
        assigned
            .extend(target.iter().filter(|partition| !held.contains(partition) || self.revoking.contains(partition)));
        let stage = if assigned.len() == target.len() { Stage::Stable } else { Stage::Waiting };
        let is_news = self.epoch != target_epoch || self.stage != stage || self.assigned != assigned;
        is_news.then(|| Self { epoch: target_epoch, previous_epoch, stage, assigned, revoking: Partitions::new() })
    }
}
