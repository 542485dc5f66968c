//! Decides where replicas should be, without I/O. It counts partitions, whatever their size.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use anyhow::anyhow;
use rustc_hash::FxHashMap;

use super::survey::Survey;
use crate::cli::tools::output::count;
use crate::cli::tools::wire::Partition;

/// By how much a giver must exceed a taker in the partition's own topic. The first pass keeps each topic even too.
const TOPIC_GAPS: [isize; 3] = [2, 1, isize::MIN];

pub struct Plan<'a> {
    survey: &'a Survey,
    live: Vec<i32>,
    /// Each partition with the replicas that it is to have, the preferred leader first.
    rows: Vec<(&'a Partition, Vec<i32>)>,
    replicas: Tally<'a>,
    leaders: Tally<'a>,
}

#[derive(Default)]
struct Tally<'a> {
    by_broker: FxHashMap<i32, isize>,
    by_topic: FxHashMap<(&'a str, i32), isize>,
}

impl<'a> Tally<'a> {
    fn add(&mut self, partition: &'a Partition, broker: i32, change: isize) {
        *self.by_broker.entry(broker).or_default() += change;
        *self.by_topic.entry((&partition.topic, broker)).or_default() += change;
    }

    fn total(&self, broker: i32) -> isize {
        self.by_broker.get(&broker).copied().unwrap_or(0)
    }

    fn in_topic(&self, partition: &'a Partition, broker: i32) -> isize {
        self.by_topic.get(&(&*partition.topic, broker)).copied().unwrap_or(0)
    }

    /// How much `from` exceeds `to` by: in all, and in the partition's topic.
    fn gaps(&self, partition: &'a Partition, from: i32, to: i32) -> (isize, isize) {
        (self.total(from) - self.total(to), self.in_topic(partition, from) - self.in_topic(partition, to))
    }
}

impl<'a> Plan<'a> {
    /// It starts from where the moves under way will end.
    pub fn new(survey: &'a Survey) -> Self {
        let live = survey.brokers.keys().copied().filter(|&id| survey.is_live(id)).collect();
        let rows = survey.partitions.iter().map(|(partition, placement)| (partition, placement.target()));
        let rows = rows.filter(|(_, replicas)| !replicas.is_empty()).collect();
        let mut plan = Self { survey, live, rows, replicas: Tally::default(), leaders: Tally::default() };
        (0..plan.rows.len()).for_each(|row| plan.tally(row, 1));
        plan
    }

    pub fn targets(&self) -> impl Iterator<Item = (&Partition, &[i32])> {
        self.rows.iter().map(|(partition, replicas)| (*partition, &replicas[..]))
    }

    pub fn drain(&mut self, broker: i32) -> anyhow::Result<()> {
        for row in 0..self.rows.len() {
            let (partition, ref replicas) = self.rows[row];
            if !replicas.contains(&broker) {
                continue;
            }
            let cost = |&to: &i32| {
                (self.rack_mates(row, broker, to), self.replicas.in_topic(partition, to), self.replicas.total(to))
            };
            let to = self.vacant(row).min_by_key(cost).ok_or_else(|| {
                let others = count(self.live.iter().filter(|&&other| other != broker).count(), "live broker");
                let replicas = count(replicas.len(), "replica");
                anyhow!(
                    "{partition} has {replicas}, and only {others} would remain: add a broker before draining {broker}"
                )
            })?;
            let led = replicas[0] == broker;
            self.replace(row, broker, to);
            if led {
                let live = self.rows[row].1.iter().copied().filter(|&replica| self.survey.is_live(replica));
                let others = |replica| self.leaders.total(replica) - isize::from(replica == to);
                self.promote(row, live.min_by_key(|&replica| others(replica)).unwrap_or(to));
            }
        }
        Ok(())
    }

    /// Every replica must be on a live broker.
    pub fn rebalance(&mut self) {
        for row in 0..self.rows.len() {
            while let Some((from, to)) = self.best_move(row, |from, to| self.rack_change(row, from, to) < 0) {
                self.replace(row, from, to);
            }
        }
        self.even_replicas();
        self.even_leaders();
    }

    fn even_replicas(&mut self) {
        let total: isize = self.replicas.by_broker.values().sum();
        let floor = total / self.live.len().max(1) as isize;
        // No broker should take what it must then give away, so those furthest from the average go first. Only racks
        // leave anything for the last round.
        for (above, below) in [(floor + 1, floor), (floor, floor + 1), (0, isize::MAX)] {
            self.sweep(|plan, row, topic_gap| {
                let helps = |from, to| {
                    let gaps = plan.replicas.gaps(plan.rows[row].0, from, to);
                    let in_turn = plan.replicas.total(from) > above && plan.replicas.total(to) < below;
                    in_turn && gaps.0 >= 2 && gaps.1 >= topic_gap && plan.rack_change(row, from, to) <= 0
                };
                plan.best_move(row, helps).map(|(from, to)| plan.replace(row, from, to)).is_some()
            });
        }
    }

    /// This copies nothing: it only reorders replicas.
    fn even_leaders(&mut self) {
        self.sweep(|plan, row, topic_gap| {
            let (partition, ref replicas) = plan.rows[row];
            let options = replicas.iter().map(|&to| (plan.leaders.gaps(partition, replicas[0], to), to));
            let best = options.filter(|(gaps, _)| gaps.0 >= 2 && gaps.1 >= topic_gap).max();
            best.map(|(_, to)| plan.promote(row, to)).is_some()
        });
        while let Some(chain) = self.chain_of_handovers() {
            chain.into_iter().for_each(|(row, to)| self.promote(row, to));
        }
    }

    /// A busy broker may share no partition with an idle one, and still reach it through others.
    fn chain_of_handovers(&self) -> Option<Vec<(usize, i32)>> {
        let mut handovers = BTreeMap::<i32, BTreeMap<i32, usize>>::new();
        for (row, (_, replicas)) in self.rows.iter().enumerate() {
            handovers.entry(replicas[0]).or_default().extend(replicas[1..].iter().map(|&to| (to, row)));
        }
        handovers.keys().find_map(|&busy| {
            let (mut reached, mut queue) = (vec![busy], VecDeque::from([(busy, Vec::new())]));
            while let Some((broker, chain)) = queue.pop_front() {
                if self.leaders.total(busy) - self.leaders.total(broker) >= 2 {
                    return Some(chain);
                }
                for (&to, &row) in handovers.get(&broker).into_iter().flatten() {
                    if !reached.contains(&to) {
                        reached.push(to);
                        queue.push_back((to, [&chain[..], &[(row, to)]].concat()));
                    }
                }
            }
            None
        })
    }

    /// Offers every row to `improve`, until that changes nothing more.
    fn sweep(&mut self, mut improve: impl FnMut(&mut Self, usize, isize) -> bool) {
        for topic_gap in TOPIC_GAPS {
            while (0..self.rows.len()).filter(|&row| improve(self, row, topic_gap)).count() > 0 {}
        }
    }

    /// Of the allowed ways to move one of a row's replicas, the one that evens out most.
    fn best_move(&self, row: usize, is_allowed: impl Fn(i32, i32) -> bool) -> Option<(i32, i32)> {
        let (partition, ref replicas) = self.rows[row];
        let moves = replicas.iter().flat_map(|&from| self.vacant(row).map(move |to| (from, to)));
        moves
            .filter(|&(from, to)| is_allowed(from, to))
            .max_by_key(|&(from, to)| self.replicas.gaps(partition, from, to))
    }

    fn vacant(&self, row: usize) -> impl Iterator<Item = i32> {
        self.live.iter().copied().filter(move |broker| !self.rows[row].1.contains(broker))
    }

    /// How many of the row's replicas, `leaving` aside, are in the rack of `broker`.
    fn rack_mates(&self, row: usize, leaving: i32, broker: i32) -> isize {
        let rack = |id: i32| self.survey.brokers.get(&id).map(|broker| &broker.rack);
        self.rows[row].1.iter().filter(|&&other| other != leaving && rack(other) == rack(broker)).count() as isize
    }

    /// Below zero if the move spreads the row better over racks.
    fn rack_change(&self, row: usize, from: i32, to: i32) -> isize {
        self.rack_mates(row, from, to) - self.rack_mates(row, from, from)
    }

    fn replace(&mut self, row: usize, from: i32, to: i32) {
        self.edit(row, |replicas| replicas.iter_mut().filter(|replica| **replica == from).for_each(|one| *one = to));
    }

    fn promote(&mut self, row: usize, leader: i32) {
        self.edit(row, |replicas| replicas.sort_by_key(|&replica| replica != leader));
    }

    fn edit(&mut self, row: usize, change: impl FnOnce(&mut [i32])) {
        self.tally(row, -1);
        change(&mut self.rows[row].1);
        self.tally(row, 1);
    }

    fn tally(&mut self, row: usize, change: isize) {
        let (partition, ref replicas) = self.rows[row];
        self.leaders.add(partition, replicas[0], change);
        replicas.iter().for_each(|&broker| self.replicas.add(partition, broker, change));
    }
}
