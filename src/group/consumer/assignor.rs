//! Decides which member should have which partition.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::Partitions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Evens out the members' totals, moving as little as it can.
    Uniform,
    /// Cuts each topic into runs, so that topics of one size put the same partition numbers on the same member.
    Range,
}

pub struct Topic {
    pub partitions: i32,
    /// Indexes of members, rising; never empty.
    pub subscribers: Vec<usize>,
}

impl Assignor {
    /// The settings admit no third name.
    pub fn named(name: &str) -> Self {
        if name == Self::Range.name() { Self::Range } else { Self::Uniform }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// The new target of each member, given the last.
    pub fn assign(self, topics: &BTreeMap<Uuid, Topic>, previous: &[&Partitions]) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform(topics, previous),
            Self::Range => range(topics, previous.len()),
        }
    }
}

fn range(topics: &BTreeMap<Uuid, Topic>, members: usize) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); members];
    for (&id, topic) in topics {
        let mut unassigned = 0..topic.partitions;
        for (served, &member) in topic.subscribers.iter().enumerate() {
            let share = unassigned.len().div_ceil(topic.subscribers.len() - served);
            targets[member].extend(unassigned.by_ref().take(share).map(|partition| (id, partition)));
        }
    }
    targets
}

/// The partitions of all topics that have the same subscribers, any of which can stand in for another.
#[derive(Default)]
struct Pool {
    /// By member. Ordered by partition number first, so that what a member hands over is spread across topics.
    shares: BTreeMap<usize, BTreeSet<(i32, Uuid)>>,
    unassigned: Vec<(i32, Uuid)>,
}

fn uniform(topics: &BTreeMap<Uuid, Topic>, previous: &[&Partitions]) -> Vec<Partitions> {
    let mut loads = vec![0; previous.len()];
    // Pools with few subscribers have the least choice, so they come first.
    let mut pools: BTreeMap<(usize, &[usize]), Pool> = BTreeMap::new();
    for (&id, topic) in topics {
        let pool = pools.entry((topic.subscribers.len(), &topic.subscribers)).or_default();
        let mut unassigned: BTreeSet<i32> = (0..topic.partitions).collect();
        for &member in &topic.subscribers {
            for (_, partition) in previous[member].range((id, 0)..=(id, i32::MAX)) {
                if unassigned.remove(partition) {
                    pool.shares.entry(member).or_default().insert((*partition, id));
                    loads[member] += 1;
                }
            }
        }
        pool.unassigned.extend(unassigned.into_iter().map(|partition| (partition, id)));
    }
    // Each move lowers the sum of the squared loads, so this ends. Long chains of overlapping subscriptions
    // could take many rounds for little gain, while the shard waits.
    const MAX_ROUNDS: usize = 32;
    for _ in 0..MAX_ROUNDS {
        let moves: usize = pools.iter_mut().map(|((_, subscribers), pool)| pool.level(subscribers, &mut loads)).sum();
        if moves == 0 {
            break;
        }
    }
    let mut targets = vec![Partitions::new(); previous.len()];
    for (member, share) in pools.into_values().flat_map(|pool| pool.shares) {
        targets[member].extend(share.into_iter().map(|(partition, id)| (id, partition)));
    }
    targets
}

impl Pool {
    /// Feeds the least loaded subscriber, from what is unassigned and then from the most loaded, until no move
    /// helps. Returns the number of moves.
    fn level(&mut self, subscribers: &[usize], loads: &mut [usize]) -> usize {
        let mut by_load: BTreeSet<(usize, usize)> = subscribers.iter().map(|&member| (loads[member], member)).collect();
        let mut moves = 0;
        while let Some((least, taker)) = by_load.pop_first() {
            let Some(partition) = self.unassigned.pop().or_else(|| {
                let mut richer = by_load.iter().rev().take_while(|(load, _)| *load > least + 1);
                let (giver, partition) =
                    richer.find_map(|(_, giver)| Some((*giver, self.shares.get_mut(giver)?.pop_last()?)))?;
                by_load.remove(&(loads[giver], giver));
                loads[giver] -= 1;
                by_load.insert((loads[giver], giver));
                Some(partition)
            }) else {
                break;
            };
            self.shares.entry(taker).or_default().insert(partition);
            loads[taker] += 1;
            by_load.insert((loads[taker], taker));
            moves += 1;
        }
        moves
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topics(shapes: impl IntoIterator<Item = (i32, Vec<usize>)>) -> BTreeMap<Uuid, Topic> {
        let topics = shapes.into_iter().map(|(partitions, subscribers)| Topic { partitions, subscribers });
        (0..).map(Uuid::from_u128).zip(topics).collect()
    }

    fn assign(assignor: Assignor, topics: &BTreeMap<Uuid, Topic>, previous: &[Partitions]) -> Vec<Partitions> {
        assignor.assign(topics, &previous.iter().collect::<Vec<_>>())
    }

    #[test]
    fn range_puts_the_same_numbers_of_equal_topics_together() {
        let topics = topics([(5, vec![0, 1, 2]), (5, vec![0, 1, 2])]);
        let targets = assign(Assignor::Range, &topics, &vec![Partitions::new(); 3]);
        let numbers: Vec<Vec<i32>> = targets.iter().map(|it| it.iter().map(|(_, number)| *number).collect()).collect();
        assert_eq!(numbers, [vec![0, 1, 0, 1], vec![2, 3, 2, 3], vec![4, 4]]);
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_needs() {
        let mut before =
            assign(Assignor::Uniform, &topics([(7, vec![0, 1]), (5, vec![0, 1])]), &vec![Partitions::new(); 2]);
        before.push(Partitions::new());
        let after = assign(Assignor::Uniform, &topics([(7, vec![0, 1, 2]), (5, vec![0, 1, 2])]), &before);
        assert_eq!(after.iter().map(Partitions::len).collect::<Vec<_>>(), [4, 4, 4]);
        assert!(after[0].is_subset(&before[0]) && after[1].is_subset(&before[1]));
    }

    #[test]
    fn uniform_is_complete_balanced_and_stable_for_any_subscriptions() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let members = random.usize(1..8);
            let mut targets = vec![Partitions::new(); members];
            for _ in 0..3 {
                let shapes = (0..5).map(|_| (random.i32(1..12), (0..members).filter(|_| random.bool()).collect()));
                let topics = topics(shapes.filter(|(_, subscribers): &(_, Vec<_>)| !subscribers.is_empty()));
                targets = assign(Assignor::Uniform, &topics, &targets);
                let all: Partitions =
                    topics.iter().flat_map(|(id, topic)| (0..topic.partitions).map(|number| (*id, number))).collect();
                assert_eq!(targets.iter().flatten().copied().collect::<Partitions>(), all, "seed {seed}");
                assert_eq!(targets.iter().flatten().count(), all.len(), "seed {seed}");
                for (member, target) in targets.iter().enumerate() {
                    for subscribers in target.iter().map(|(id, _)| &topics[id].subscribers) {
                        assert!(subscribers.contains(&member), "seed {seed}");
                        assert!(
                            subscribers.iter().all(|other| target.len() <= targets[*other].len() + 1),
                            "seed {seed}"
                        );
                    }
                }
                assert_eq!(assign(Assignor::Uniform, &topics, &targets), targets, "seed {seed}");
            }
        }
    }
}
