//! The follower's end of a link: one connection from this shard to each shard that leads some of its partitions.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::select;
use rustc_hash::{FxHashMap, FxHashSet};

use super::channel::Frames;
use super::lead::{FRAME_MESSAGES, FollowerHead, LeaderHead};
use super::{Channel, Purpose, Replication};
use crate::partition::{Agenda, Incarnation, LogId, Partition};
use crate::runtime::{Event, sleep, spawn};
use crate::storage::owner_shard;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A batch is at most as large as the request that brought it, unless it was recompressed.
const MAX_FRAME: usize = i32::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Route {
    broker: i32,
    incarnation: Incarnation,
    shard: usize,
}

#[derive(Default)]
struct Link {
    agenda: Rc<Agenda>,
    partitions: RefCell<FxHashSet<LogId>>,
    is_welcome: Cell<bool>,
}

#[derive(Default)]
pub(super) struct Links {
    by_route: RefCell<FxHashMap<Route, Rc<Link>>>,
    routes: RefCell<FxHashMap<LogId, Route>>,
    pub(super) image_changed: Event,
}

impl Replication {
    /// Ties the partition to the link to its leader, if it has another broker for one.
    pub fn route(self: &Rc<Self>, partition: &Rc<Partition>) {
        let (image, log) = (self.image.borrow(), partition.log());
        let leader = image.partition(log.id).map(|(_, info)| info.leader).filter(|&id| id != self.config.node_id);
        let route = leader.and_then(|leader| image.broker(leader)).map(|leader| Route {
            broker: leader.id,
            incarnation: leader.incarnation,
            shard: owner_shard(&log.topic, log.id.partition, leader.shards),
        });
        if self.links.routes.borrow().get(&log.id) != route.as_ref() {
            self.unroute(log.id);
            partition.unlink_all();
            partition.fetch_anew();
        }
        let Some(route) = route else { return };
        let mut by_route = self.links.by_route.borrow_mut();
        let link = by_route.entry(route).or_insert_with(|| {
            let link = Rc::<Link>::default();
            spawn(self.clone().follow(route, link.clone()));
            link
        });
        link.partitions.borrow_mut().insert(log.id);
        self.links.routes.borrow_mut().insert(log.id, route);
        partition.link(route.broker, &link.agenda);
    }

    pub fn unroute(&self, id: LogId) {
        let Some(route) = self.links.routes.borrow_mut().remove(&id) else { return };
        let mut by_route = self.links.by_route.borrow_mut();
        let mut partitions = by_route[&route].partitions.borrow_mut();
        partitions.remove(&id);
        if partitions.is_empty() {
            drop(partitions);
            by_route.remove(&route);
            self.links.image_changed.notify();
        }
    }

    async fn follow(self: Rc<Self>, route: Route, link: Rc<Link>) {
        let unwanted = self.links.image_changed.wait_until(|| link.partitions.borrow().is_empty());
        select(pin!(unwanted), pin!(self.keep_connected(route, &link))).await;
    }

    async fn keep_connected(&self, route: Route, link: &Link) -> Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            let Err(error) = self.converse(route, link).await;
            if link.is_welcome.take() {
                pause = FIRST_PAUSE;
                let partitions = link.partitions.borrow();
                partitions.iter().filter_map(|&id| self.partitions.get(id).ok()).for_each(|it| it.fetch_anew());
            }
            // Once, and only if a failover has not put things right by then.
            if pause < LONGEST_PAUSE && pause * 2 >= LONGEST_PAUSE {
                tracing::warn!("cannot follow broker {}, and will keep trying: {error}", route.broker);
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn converse(&self, route: Route, link: &Link) -> io::Result<Infallible> {
        let channel = self.greet(route.broker, Purpose::Follow { shard: route.shard }).await?;
        let mut frames = channel.frames(MAX_FRAME);
        frames.next::<()>().await?;
        link.is_welcome.set(true);
        select(pin!(self.copy(frames)), pin!(self.report(&channel, &link.agenda))).await.factor_first().0
    }

    async fn copy(&self, mut frames: Frames<'_>) -> io::Result<Infallible> {
        loop {
            let (messages, bytes) = frames.next::<LeaderHead>().await?;
            // Not reading meanwhile is what slows the leader down.
            for store in self.partitions.stores() {
                store.room().await;
            }
            let (mut rest, now) = (&bytes[..], self.now());
            for (id, message, len) in messages {
                let batches = rest.split_off(..len).ok_or_else(|| io::Error::other("it sent too few bytes"))?;
                if let Ok(partition) = self.partitions.get(id) {
                    partition.handle_leader(message, batches, now);
                }
            }
        }
    }

    async fn report(&self, channel: &Channel, agenda: &Agenda) -> io::Result<Infallible> {
        loop {
            let mut head = FollowerHead::new();
            let gather = agenda.changed.wait_until(|| {
                let now = self.now();
                let news = std::iter::from_fn(|| agenda.take_next())
                    .filter_map(|partition| Some((partition.log().id, partition.poll_message(now)?)));
                head.extend(news.take(FRAME_MESSAGES));
                !head.is_empty()
            });
            channel.idle_until(gather).await?;
            channel.send(&head, Vec::new()).await?;
        }
    }
}
