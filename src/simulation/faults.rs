//! What befalls the cluster, and what its operator does meanwhile.

use std::time::Duration;

use super::disk::Disk;
use super::history::Check;
use super::plan::{PARTITIONS, TOPIC};
use super::world::World;
use crate::cluster::Change;
use crate::cluster::{Election, Reassignment};
use crate::partition::replica::LogView;

impl World {
    pub(super) fn strike(&mut self) -> Check {
        let (around, count) = (&mut self.around, self.nodes.len());
        let (victim, other) = (around.plan.random.usize(..count), around.plan.random.i32(0..count as i32));
        let node = &mut self.nodes[victim];
        match around.plan.random.u8(..22) {
            0 | 1 => node.crash(false, around),
            2 | 3 if !around.plan.write_caching => node.crash(true, around),
            4 => {
                let loses_power = !around.plan.write_caching;
                self.nodes.iter_mut().for_each(|node| node.crash(loses_power, around));
                return self.start_stopped(0.8);
            }
            5 => node.process.iter_mut().for_each(|it| it.member.handle_stop(around.now + node.skew)),
            6 | 7 => node.paused_until = around.now + around.up_to(Duration::from_secs(4)),
            8 => node.skew += around.up_to(Duration::from_secs(60)),
            9 => around.cuts.extend((0..count as i32).flat_map(|other| [(node.id, other), (other, node.id)])),
            10 | 11 => _ = around.cuts.insert((node.id, other)),
            12 => around.cuts.extend((0..count as i32).map(|other| (other, node.id))),
            13..=16 => around.cuts.clear(),
            17 | 18 => self.lose_data(victim),
            19 => self.call(Change::ElectLeaders(Election::Preferred, None)),
            _ => self.reassign(),
        }
        self.start_stopped(0.4)
    }

    /// The promise holds while one in-sync replica keeps its disk, so this happens once, and where two are required.
    fn lose_data(&mut self, victim: usize) {
        let (around, node) = (&mut self.around, &mut self.nodes[victim]);
        let holds_all_metadata = victim == 0 && around.plan.controllers == 1;
        if around.plan.min_insync_replicas < 2 || holds_all_metadata || std::mem::replace(&mut self.lost_data, true) {
            return;
        }
        match around.plan.random.u8(..4) {
            0 if around.plan.write_caching => node.crash(true, around),
            1 => {
                let partition = around.plan.random.i32(0..PARTITIONS);
                let log = node.disk.logs.get(&partition).filter(|log| log.start() < log.end());
                node.disk.damage.extend(log.map(|log| (partition, around.plan.random.i64(log.start()..log.end()))));
            }
            _ => {
                node.crash(false, around);
                node.disk = Disk::blank(node.id, &mut around.plan.random);
            }
        }
    }

    fn reassign(&mut self) {
        let plan = &mut self.around.plan;
        let mut replicas = plan.brokers.clone();
        plan.random.shuffle(&mut replicas);
        replicas.truncate(3);
        let (partition, replicas) = (plan.random.i32(0..PARTITIONS), (plan.random.u8(..5) > 0).then_some(replicas));
        let moved = Reassignment { topic: TOPIC.into(), partition, replicas, allow_replication_factor_change: true };
        self.call(Change::Reassign(vec![moved]));
    }
}
