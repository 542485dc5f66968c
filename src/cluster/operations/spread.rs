//! Choosing brokers for new partitions. A topic is spread evenly by itself, since its partitions are busy together;
//! what the cluster holds already decides between equal choices.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::cluster::{Image, PartitionInfo};
use crate::storage::owner_shard;

/// A broker. Below, brokers are positions in a list of these.
struct Seat {
    id: i32,
    rack: usize,
    shards: usize,
    fenced: bool,
}

#[derive(Clone, Default)]
struct Count {
    total: usize,
    by_shard: FxHashMap<usize, usize>,
}

/// What one broker has, of one topic or of all.
#[derive(Clone, Default)]
struct Load {
    /// As the preferred leader.
    leaders: Count,
    replicas: Count,
    /// How many of its partitions each other broker would take over.
    heirs: FxHashMap<usize, usize>,
}

/// It lasts for one request, so that the cluster is counted once however many topics that names.
pub struct Spreader {
    /// Racks take turns in this order.
    seats: Vec<Seat>,
    positions: FxHashMap<i32, usize>,
    cluster: Vec<Load>,
}

impl Count {
    fn add(&mut self, shard: usize) {
        self.total += 1;
        *self.by_shard.entry(shard).or_default() += 1;
    }

    /// How far the shard is above the broker's average.
    fn excess(&self, shard: usize, shards: usize) -> isize {
        self.by_shard.get(&shard).map_or(0, |&count| count as isize) - (self.total / shards) as isize
    }
}

impl Load {
    fn left_to(&self, heir: usize) -> usize {
        self.heirs.get(&heir).copied().unwrap_or(0)
    }
}

impl Spreader {
    pub fn new(image: &Image) -> Self {
        let mut racks = BTreeMap::<_, Vec<_>>::new();
        image.brokers().for_each(|broker| racks.entry(&broker.rack).or_default().push(broker));
        let mut turns = Vec::new();
        for (rack, brokers) in racks.into_values().enumerate() {
            turns.extend(brokers.into_iter().enumerate().map(|(turn, broker)| {
                (turn, Seat { id: broker.id, rack, shards: broker.shards.max(1), fenced: broker.fenced })
            }));
        }
        turns.sort_by_key(|&(turn, _)| turn);
        let seats: Vec<_> = turns.into_iter().map(|(_, seat)| seat).collect();
        let positions = seats.iter().enumerate().map(|(position, seat)| (seat.id, position)).collect();
        let mut spreader = Self { seats, positions, cluster: Vec::new() };
        // A lone broker leaves nothing to decide.
        let counted = image.topics().filter(|_| spreader.seats.len() > 1);
        spreader.cluster = spreader.count(counted.map(|topic| (&*topic.name, &topic.partitions[..])));
        spreader
    }

    /// The replicas of `count` partitions that follow `present`. There must be enough brokers, and one unfenced.
    pub fn place(&mut self, topic: &str, present: &[PartitionInfo], count: usize, factor: usize) -> Vec<Vec<i32>> {
        let mut own = self.count([(topic, present)].into_iter());
        let indexes = (present.len() as i32..).take(count);
        let live = self.seats.iter().filter(|seat| !seat.fenced).count();
        let (mut leaders, mut previous) = (Vec::new(), self.seats.len() - 1);
        for (placed, index) in indexes.clone().enumerate() {
            let is_odd_one = placed >= count - count % live;
            previous = self.choose_leader(&own, (topic, index), previous, is_odd_one);
            let shard = self.shard((topic, index), previous);
            for loads in [&mut own, &mut self.cluster] {
                loads[previous].leaders.add(shard);
                loads[previous].replicas.add(shard);
            }
            leaders.push(previous);
        }
        let follow = |(index, leader)| self.add_followers(&mut own, (topic, index), leader, factor);
        indexes.zip(leaders).map(follow).collect()
    }

    /// Taking brokers in strict turns would give each only some of its shards, whenever the two counts share a factor.
    fn choose_leader(&self, own: &[Load], partition: (&str, i32), previous: usize, is_odd_one: bool) -> usize {
        let cost = |&broker: &usize| {
            let (shard, shards) = (self.shard(partition, broker), self.seats[broker].shards);
            let (own, all) = (&own[broker].leaders, &self.cluster[broker].leaders);
            // Every broker gets one of a full round, so there the order is free to suit the shards.
            (own.total, if is_odd_one { all.total } else { 0 }, own.excess(shard, shards), all.excess(shard, shards))
        };
        let live = self.after(previous).filter(|&broker| !self.seats[broker].fenced);
        live.min_by_key(cost).expect("a broker is unfenced")
    }

    fn add_followers(&mut self, own: &mut [Load], partition: (&str, i32), leader: usize, factor: usize) -> Vec<i32> {
        let mut chosen = vec![leader];
        let mut in_rack = vec![0; self.seats.len()];
        in_rack[self.seats[leader].rack] = 1;
        while chosen.len() < factor {
            let cost = |&broker: &usize| {
                let (seat, replicas) = (&self.seats[broker], &own[broker].replicas);
                // By replicas alone, the same pairs of brokers would come up again and again.
                let inherits = own[leader].left_to(broker);
                let in_topic = (replicas.total + if chosen.len() == 1 { inherits } else { 0 }, inherits);
                let in_cluster = (self.cluster[broker].replicas.total, self.cluster[leader].left_to(broker));
                let on_shard = replicas.excess(self.shard(partition, broker), seat.shards);
                (in_rack[seat.rack], seat.fenced, in_topic, in_cluster, on_shard)
            };
            let free = self.after(leader).filter(|broker| !chosen.contains(broker));
            let follower = free.min_by_key(cost).expect("there are enough brokers");
            let shard = self.shard(partition, follower);
            own[follower].replicas.add(shard);
            self.cluster[follower].replicas.add(shard);
            in_rack[self.seats[follower].rack] += 1;
            chosen.push(follower);
        }
        // The second replica takes over from a dead leader.
        chosen[1..].sort_by_key(|&broker| (own[leader].left_to(broker), self.cluster[leader].left_to(broker)));
        if let Some(&heir) = chosen.get(1) {
            *own[leader].heirs.entry(heir).or_default() += 1;
            *self.cluster[leader].heirs.entry(heir).or_default() += 1;
        }
        chosen.into_iter().map(|broker| self.seats[broker].id).collect()
    }

    fn count<'a>(&self, topics: impl Iterator<Item = (&'a str, &'a [PartitionInfo])>) -> Vec<Load> {
        let mut loads = vec![Load::default(); self.seats.len()];
        for (topic, partitions) in topics {
            for (partition, index) in partitions.iter().zip(0..) {
                let staying = partition.replicas.iter().filter(|id| !partition.removing.contains(id));
                let brokers = staying.filter_map(|id| self.positions.get(id).copied());
                let mut leader = 0;
                for (rank, broker) in brokers.enumerate() {
                    let shard = self.shard((topic, index), broker);
                    loads[broker].replicas.add(shard);
                    if rank == 0 {
                        leader = broker;
                        loads[leader].leaders.add(shard);
                    } else if rank == 1 {
                        *loads[leader].heirs.entry(broker).or_default() += 1;
                    }
                }
            }
        }
        loads
    }

    /// All brokers, from the next one on.
    fn after(&self, broker: usize) -> impl Iterator<Item = usize> {
        (broker + 1..self.seats.len()).chain(0..=broker)
    }

    fn shard(&self, (topic, index): (&str, i32), broker: usize) -> usize {
        owner_shard(topic, index, self.seats[broker].shards)
    }
}
