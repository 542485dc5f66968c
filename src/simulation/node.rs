//! One machine, and the process that runs on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use uuid::Uuid;

use super::disk::Disk;
use super::history::Check;
use super::log::Log;
use super::network::{Event, Surroundings};
use super::partition::{Partition, Running};
use super::plan::{LAG_TIME_MAX, PARTITIONS, TOPIC};
use crate::cluster::{Broker, Image, Registration};
use crate::cluster::{Member, Peer, Stage};
use crate::partition::replica::{FromFollower, FromLeader, Terms};
use crate::partition::{IsrChange, LogId};

const LONGEST_TICK: Duration = Duration::from_millis(80);

pub struct Node {
    pub id: i32,
    pub disk: Disk,
    pub process: Option<Process>,
    pub boots: u64,
    /// How far its clock is ahead.
    pub skew: Duration,
    pub paused_until: Duration,
}

pub struct Process {
    pub life: u64,
    pub member: Member,
    /// As its shards have it, which may be behind the member's.
    image: Option<Arc<Image>>,
    pub replicas: BTreeMap<i32, Running>,
    has_registered: bool,
    is_writing: bool,
}

impl Node {
    pub fn new(id: i32, around: &mut Surroundings) -> Self {
        let disk = Disk::blank(id, &mut around.plan.random);
        Self { id, disk, process: None, boots: 0, skew: Duration::ZERO, paused_until: Duration::ZERO }
    }

    pub fn start(&mut self, around: &mut Surroundings) -> Check {
        let (config, life) = (around.plan.configs[self.id as usize].clone(), around.unique());
        let log = config.quorum.is_controller.then(|| self.disk.metadata_log());
        let member = Member::new(config, log, self.disk.cluster, around.plan.random.u64(..), around.now + self.skew);
        let member = member.map_err(|fatal| format!("node {} cannot start: {fatal}", self.id))?;
        self.disk.logs.values_mut().for_each(Log::sync_all);
        let replicas = BTreeMap::new();
        self.process = Some(Process { life, member, image: None, replicas, has_registered: false, is_writing: false });
        around.after(Duration::ZERO, (self.id, Some(life)), Event::Tick);
        Ok(())
    }

    pub fn crash(&mut self, loses_power: bool, around: &mut Surroundings) {
        self.boots += u64::from(loses_power);
        self.paused_until = Duration::ZERO;
        self.disk.logs.values_mut().for_each(|log| log.crash(loses_power, &mut around.plan.random));
        if self.process.take().is_some() {
            for broker in around.plan.brokers.clone() {
                (0..PARTITIONS).for_each(|partition| around.break_link(broker, partition));
            }
        }
    }

    pub fn handle(&mut self, life: Option<u64>, event: Event, around: &mut Surroundings) -> Check {
        let Some(process) = self.process.as_mut().filter(|process| life.is_none_or(|life| life == process.life)) else {
            if let Event::Follower { broker, partition, .. } = event {
                around.break_link(broker, partition);
            }
            return Ok(());
        };
        if around.now < self.paused_until {
            around.after(self.paused_until - around.now, (self.id, Some(process.life)), event);
            return Ok(());
        }
        match event {
            Event::Tick => return self.tick(around),
            Event::Control(from, message) => {
                process.member.handle_message(around.now + self.skew, from, *message);
                return self.advance_member(around);
            }
            Event::Round => {
                process.is_writing = false;
                self.disk.logs.values_mut().for_each(Log::turn_round);
            }
            Event::Follower { broker, incarnation, partition, message } => {
                let live = process.image.as_ref().and_then(|image| image.live_incarnation(broker));
                let (FromFollower::Fetch { fetch, .. } | FromFollower::Report { fetch, .. }) = message;
                let answer = match self.partition(partition, around) {
                    Some(it) => it.running.replica.handle_follower(
                        broker,
                        live.filter(|&it| it == incarnation),
                        message,
                        it.log,
                    ),
                    None => Some(FromLeader::Refused { fetch }),
                };
                let answer = answer.map(|message| Event::Leader { partition, message, batches: Vec::new() });
                if answer.is_some_and(|answer| !around.send(self.id, (broker, None), answer)) {
                    around.break_link(broker, partition);
                }
            }
            Event::Leader { partition, message, batches } => {
                self.partition(partition, around)
                    .into_iter()
                    .for_each(|mut it| it.hear_leader(message.clone(), &batches));
            }
            Event::Reconnect { partition } => {
                process.replicas.get_mut(&partition).into_iter().for_each(|it| it.replica.fetch_anew());
            }
            Event::Transfer(partition, message) => {
                self.partition(partition, around).into_iter().for_each(|mut it| it.hear_of_transfer(message));
            }
            Event::Alarm(..) => unreachable!("only tellers set those"),
            Event::Cut { partition, offset, replica } => {
                self.disk.damage.retain(|&damaged, &mut from| damaged != partition || from < offset);
                if let Some(it) = self.partition(partition, around).filter(|it| it.running.number == replica) {
                    it.log.truncate(offset);
                    it.running.replica.cut_done(it.log);
                }
            }
        }
        self.settle(around)
    }

    fn partition<'a>(&'a mut self, index: i32, around: &'a mut Surroundings) -> Option<Partition<'a>> {
        let process = self.process.as_mut()?;
        let (incarnation, now) = (process.member.incarnation(), around.now + self.skew);
        let (running, log) = process.replicas.get_mut(&index).zip(self.disk.logs.get_mut(&index))?;
        Some(Partition { index, broker: self.id, incarnation, now, running, log, around })
    }

    fn settle(&mut self, around: &mut Surroundings) -> Check {
        (0..PARTITIONS).try_for_each(|index| self.partition(index, around).map_or(Ok(()), |mut it| it.settle()))?;
        if let Some(process) = self.process.as_mut().filter(|process| !process.is_writing)
            && !self.disk.logs.values().all(Log::is_synced)
        {
            process.is_writing = true;
            let delay = around.up_to(around.plan.slowest_sync);
            around.after(delay, (self.id, Some(process.life)), Event::Round);
        }
        Ok(())
    }

    fn tick(&mut self, around: &mut Surroundings) -> Check {
        let process = self.process.as_mut().expect("only a process ticks");
        let delay = around.up_to(LONGEST_TICK);
        around.after(delay, (self.id, Some(process.life)), Event::Tick);
        match process.member.stage() {
            _ if !around.plan.brokers.contains(&self.id) => {}
            Stage::Current if !process.has_registered => self.register(),
            Stage::Registered => self.apply_image(around),
            Stage::Stopping if process.image.is_some() => self.apply_image(around),
            _ => {}
        }
        if let Some(image) = self.process.as_ref().and_then(|process| process.image.clone()) {
            let wishes: Vec<_> = (0..PARTITIONS).filter_map(|index| self.keep_up(index, &image, around)).collect();
            if let Some(process) = self.process.as_mut().filter(|_| !wishes.is_empty()) {
                process.member.handle_isr_changes(wishes);
            }
        }
        self.settle(around)?;
        self.advance_member(around)
    }

    fn keep_up(&mut self, index: i32, image: &Image, around: &mut Surroundings) -> Option<IsrChange> {
        let damage = self.disk.damage.get(&index).copied();
        let mut it = self.partition(index, around)?;
        let has_transfers = it.around.plan.has_transfers;
        if has_transfers {
            it.keep_up_transfers();
        }
        if it.around.is_producing && it.around.chance(if has_transfers { 0.2 } else { 0.4 }) {
            it.produce();
        }
        if it.around.chance(0.05) {
            it.tidy();
        }
        damage.into_iter().for_each(|from| it.running.replica.note_damage(from));
        let repair = it.running.replica.poll_repair();
        it.take(repair, &[]);
        let wish = it.running.replica.poll_wish(it.now, |broker| image.live_incarnation(broker), it.log)?;
        let id = LogId { topic: image.topic(TOPIC)?.id, partition: index };
        Some(IsrChange { id, partition_epoch: it.running.replica.info().partition_epoch, wish })
    }

    fn register(&mut self) {
        let process = self.process.as_mut().expect("only a process registers");
        let image = process.member.image();
        self.disk.cluster =
            BASE64_URL_SAFE_NO_PAD.decode(image.cluster_id()).ok().and_then(|id| Uuid::from_slice(&id).ok());
        let id = |&partition| Some(LogId { topic: image.topic(TOPIC)?.id, partition });
        let broker = Broker {
            id: self.id,
            rack: None,
            endpoints: Vec::new(),
            incarnation: process.member.incarnation(),
            shards: 1,
            directories: [self.disk.id.to_string()].into(),
            boot_id: self.boots.to_string(),
            fenced: false,
        };
        let present = self.disk.logs.keys().filter_map(id).collect();
        let (damaged, stopped_cleanly) = (self.disk.damage.keys().filter_map(id).collect(), self.disk.stopped_cleanly);
        process.member.handle_registration(Registration { broker, stopped_cleanly, present, damaged });
        process.has_registered = true;
    }

    fn apply_image(&mut self, around: &mut Surroundings) {
        let process = self.process.as_mut().expect("only a process has an image");
        let image = process.member.image().clone();
        self.disk.stopped_cleanly = false;
        if process.image.replace(image.clone()).is_some_and(|before| Arc::ptr_eq(&before, &image)) {
            return;
        }
        for (topic, LogId { partition, .. }, info) in image.partitions() {
            if !info.replicas.contains(&self.id) {
                process.replicas.remove(&partition);
                self.disk.logs.remove(&partition);
                self.disk.damage.remove(&partition);
                continue;
            }
            let terms = Terms {
                info: info.clone(),
                broker: self.id,
                is_live: image.live_incarnation(self.id) == Some(process.member.incarnation()),
                min_insync_replicas: topic.config.min_insync_replicas,
                write_caching: topic.config.write_caching,
                lag_time_max: LAG_TIME_MAX,
            };
            let log = self.disk.logs.entry(partition).or_insert_with(|| Log::new(around.plan.sabotage));
            match process.replicas.get_mut(&partition) {
                Some(running) => running.replica.assign(terms, log),
                None => drop(process.replicas.insert(partition, Running::new(terms, log, around.unique()))),
            }
        }
    }

    pub fn advance_member(&mut self, around: &mut Surroundings) -> Check {
        let Some(Process { member, life, image, .. }) = &mut self.process else { return Ok(()) };
        member.advance(around.now + self.skew).map_err(|fatal| format!("node {} has ended: {fatal}", self.id))?;
        while let Some((peer, message)) = member.poll_message() {
            let (to, from) = match peer {
                Peer::Configured(index) => ((index as i32, None), Peer::Caller(*life << 8 | self.id as u64)),
                Peer::Caller(link) => ((i32::from(link as u8), Some(link >> 8)), Peer::Configured(self.id as usize)),
                Peer::Local => unreachable!("a member delivers those itself"),
            };
            around.send(self.id, to, Event::Control(from, message.into()));
        }
        while member.poll_answer().is_some() {}
        if member.stage() == Stage::Stopped {
            self.disk.stopped_cleanly |= image.is_some();
            self.disk.logs.values_mut().for_each(Log::sync_all);
            self.crash(false, around);
        }
        Ok(())
    }
}
