//! One run: faults for a while, then calm, in which the cluster has to recover with nothing lost.

use std::time::Duration;

use super::history::{Check, Summary};
use super::network::{Event, Surroundings};
use super::node::Node;
use super::plan::{PARTITIONS, Plan, TOPIC};
use super::transfers::{CLIENTS, Host, Message, STATES, Teller};
use crate::cluster::{Change, Request, Stage};
use crate::cluster::{Layout, NewTopic};
use crate::partition::replica::LogView;

const FAULTS: usize = 24;
const TELLERS: u8 = 4;
const LONGEST_BETWEEN_FAULTS: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub struct World {
    pub(super) around: Surroundings,
    pub(super) nodes: Vec<Node>,
    pub(super) lost_data: bool,
    tellers: Vec<Teller>,
    events: u64,
}

impl World {
    pub fn new(plan: Plan) -> Self {
        let mut around = Surroundings::new(plan);
        let nodes = (0..around.plan.configs.len() as i32).map(|id| Node::new(id, &mut around)).collect();
        Self { around, nodes, lost_data: false, tellers: Vec::new(), events: 0 }
    }

    pub fn run(mut self) -> Result<Summary, String> {
        self.found()?;
        if self.around.plan.has_transfers {
            self.tellers.extend((0..TELLERS).map(|index| Teller::hire(index, &mut self.around)));
        }
        for _ in 0..FAULTS {
            let pause = self.around.up_to(LONGEST_BETWEEN_FAULTS);
            self.pass(pause)?;
            self.strike()?;
        }
        let acknowledged_amid_faults = self.around.history.acknowledged;
        let commits_amid_faults = self.around.bank.audit.commits();
        self.around.is_faulty = false;
        self.around.cuts.clear();
        let calm_since = self.around.unique();
        self.until("takes writes again", |world| world.around.history.all_acknowledged_after(calm_since))?;
        self.until("commits a transfer again", |world| {
            world.tellers.is_empty() || world.around.bank.audit.commits() > commits_amid_faults
        })?;
        self.around.is_producing = false;
        self.until("has every replica in sync", |world| world.is_whole())?;
        if self.around.plan.has_transfers {
            self.until("ends every transaction", |world| world.is_whole() && world.has_ended_every_transaction())?;
            self.around.bank.audit.check_complete()?;
        }
        for node in &self.nodes {
            let check =
                |(&index, log): (&i32, &super::log::Log)| self.around.history.check_complete(index, log.state());
            node.disk.logs.iter().try_for_each(check).map_err(|failure| format!("on node {}, {failure}", node.id))?;
        }
        Ok(Summary { acknowledged_amid_faults, commits_amid_faults, events: self.events })
    }

    /// A topic whose ISR starts short of `min.insync.replicas` has no second copy to fall back on, so it waits for all.
    fn found(&mut self) -> Check {
        self.until("forms", |world| {
            let plan = &world.around.plan;
            let replicas = |first| (first..first + 3).map(|at| plan.brokers[at % plan.brokers.len()]).collect();
            let layout = Layout::Assigned((0..PARTITIONS as usize).map(replicas).collect());
            let topic = NewTopic { name: TOPIC.into(), layout, overrides: plan.topic_settings() };
            world.call(Change::CreateTopics(vec![topic]));
            world.around.history.all_acknowledged_after(0)
        })
    }

    fn pass(&mut self, time: Duration) -> Check {
        let end = self.around.now + time;
        while let Some(((node, life), event)) = self.around.next_before(end) {
            self.events += 1;
            match event {
                Event::Alarm(teller, alarm) => self.tellers[teller].wake(alarm, &mut self.around),
                Event::Transfer(teller, Message::Answer(number, answer)) if node == CLIENTS => {
                    self.tellers[teller as usize].hear(number, answer, &mut self.around);
                }
                _ => self.nodes[node as usize].handle(life, event, &mut self.around)?,
            }
        }
        Ok(())
    }

    fn until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) -> Check {
        let deadline = self.around.now + PATIENCE;
        while !condition(self) {
            if self.around.now > deadline {
                return Err(format!("the cluster never {what}:\n{}", self.describe()));
            }
            self.start_stopped(1.0)?;
            self.pass(LOOK_EVERY)?;
        }
        Ok(())
    }

    pub(super) fn start_stopped(&mut self, share: f64) -> Check {
        for node in self.nodes.iter_mut().filter(|node| node.process.is_none()) {
            if self.around.chance(share) {
                node.start(&mut self.around)?;
            }
        }
        Ok(())
    }

    /// Asks through any broker, if that one serves.
    pub(super) fn call(&mut self, change: Change) {
        let plan = &mut self.around.plan;
        let node = &mut self.nodes[plan.brokers[plan.random.usize(..plan.brokers.len())] as usize];
        if let Some(process) = node.process.as_mut().filter(|process| process.member.stage() == Stage::Registered)
            && node.paused_until <= self.around.now
        {
            process.member.handle_call(self.around.now + node.skew, Request::Change(change));
        }
    }

    /// Whether all nodes agree that every replica is in sync, and all of every log is committed.
    fn is_whole(&self) -> bool {
        let processes: Option<Vec<_>> = self.nodes.iter().map(|node| node.process.as_ref()).collect();
        let Some(processes) = processes else { return false };
        let Some(topic) = processes[0].member.image().topic(TOPIC) else { return false };
        (0..).zip(&topic.partitions).all(|(index, info)| {
            let end = |broker: i32| self.nodes[broker as usize].disk.logs.get(&index).map(|log| log.end());
            let has_it_all = |broker: i32| {
                let replica = processes[broker as usize].replicas.get(&index).map(|running| &running.replica);
                replica.is_some_and(|it| it.info() == info && Some(it.high_watermark()) == end(info.leader))
                    && self.nodes[broker as usize].disk.damage.is_empty()
            };
            let is_placed = |&broker: &i32| match info.replicas.contains(&broker) {
                true => info.isr.contains(&broker) && has_it_all(broker),
                false => end(broker).is_none(),
            };
            !info.is_reassigning() && self.around.plan.brokers.iter().all(is_placed)
        })
    }

    fn has_ended_every_transaction(&mut self) -> bool {
        let mut logs = self.nodes.iter().flat_map(|node| node.disk.logs.values());
        let is_stable = logs.all(|log| log.state().ledger.transactions.first_unstable(log.end()).is_none());
        let replicas = self.nodes.iter_mut().filter_map(|node| node.process.as_mut()?.replicas.get_mut(&STATES));
        is_stable && replicas.filter_map(|running| running.host.as_mut()).any(Host::is_idle)
    }

    fn describe(&self) -> String {
        let mut lines = Vec::new();
        for (node, process) in self.nodes.iter().filter_map(|node| Some((node, node.process.as_ref()?))) {
            let member = &process.member;
            let (stage, is_active, awaited) = (member.stage(), member.is_active_controller(), member.awaited());
            lines.push(format!("node {}: {stage:?}, active controller: {is_active}, awaits {awaited:?}", node.id));
            for (index, running) in &process.replicas {
                let (replica, end) = (&running.replica, node.disk.logs[index].end());
                lines.push(format!("  {index}: {} of {end} committed, {:?}", replica.high_watermark(), replica.info()));
                let open = node.disk.logs[index].state().ledger.transactions.open();
                lines.extend((!open.is_empty()).then(|| format!("     open: {open:?}")));
            }
        }
        lines.join("\n")
    }
}
