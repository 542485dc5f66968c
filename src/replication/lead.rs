//! The leader's end of a link: it takes a follower's fetches and reports, and sends what they are owed.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures::future::select;

use super::{Channel, Hello, Replication};
use crate::partition::replica::{FromFollower, FromLeader};
use crate::partition::{Agenda, LogId, Partition};
use crate::runtime::{Event, in_background, yield_now};

/// A frame is closed once it has this many bytes of batches, or this many messages.
const FRAME_BYTES: usize = 1 << 20;
pub(super) const FRAME_MESSAGES: usize = 2048;
const LONGEST_MESSAGE: usize = 128;

/// Each message, and how many of the frame's bytes are its batches.
pub(super) type LeaderHead = Vec<(LogId, FromLeader, usize)>;
pub(super) type FollowerHead = Vec<(LogId, FromFollower)>;

#[derive(Default)]
struct Outbox {
    head: LeaderHead,
    batches: Vec<Bytes>,
    bytes: usize,
}

struct Link<'a> {
    replication: &'a Replication,
    follower: Hello,
    channel: Channel,
    agenda: Rc<Agenda>,
    /// Partitions whose records are on disk. They wait here, so that the others need not wait for them.
    catching_up: RefCell<Vec<Rc<Partition>>>,
    outbox: RefCell<Outbox>,
    /// The outbox was emptied, or `catching_up` added to.
    stirred: Event,
}

impl Replication {
    /// Serves one shard of a follower until the connection ends.
    pub async fn lead(&self, channel: Channel, follower: Hello) {
        let (agenda, catching_up, outbox, stirred) = Default::default();
        let link = Link { replication: self, follower, channel, agenda, catching_up, outbox, stirred };
        let (listening, sending, reading) = (pin!(link.listen()), pin!(link.send()), pin!(link.catch_up()));
        let talking = async { select(listening, sending).await.factor_first().0 };
        let Err(error) = select(pin!(talking), reading).await.factor_first().0;
        tracing::debug!("the link from broker {} ended: {error}", follower.broker);
    }
}

impl Outbox {
    fn push(&mut self, id: LogId, message: FromLeader, batches: Vec<Bytes>) {
        let len = batches.iter().map(Bytes::len).sum();
        self.head.push((id, message, len));
        self.batches.extend(batches);
        self.bytes += len;
    }

    fn has_room(&self) -> bool {
        self.bytes < FRAME_BYTES && self.head.len() < FRAME_MESSAGES
    }
}

impl Link<'_> {
    async fn listen(&self) -> io::Result<Infallible> {
        let (Hello { broker, incarnation, .. }, partitions) = (self.follower, &self.replication.partitions);
        let mut frames = self.channel.frames(FRAME_MESSAGES * LONGEST_MESSAGE);
        loop {
            let (messages, _) = frames.next::<FollowerHead>().await?;
            let live = self.replication.image.borrow().live_incarnation(broker).filter(|&live| live == incarnation);
            for (id, message) in messages {
                let answer = match (partitions.get(id), message) {
                    (Ok(partition), message @ FromFollower::Fetch { fetch, .. }) => {
                        let answer = partition.handle_follower(broker, live, message);
                        if partition.wanted_by(broker).is_some_and(|wanted| wanted.fetch == fetch) {
                            partition.link(broker, &self.agenda);
                        }
                        answer
                    }
                    (Ok(partition), report) => partition.handle_follower(broker, live, report),
                    (Err(_), FromFollower::Fetch { fetch, .. } | FromFollower::Report { fetch, .. }) => {
                        Some(FromLeader::Refused { fetch })
                    }
                };
                if let Some(answer) = answer {
                    self.outbox.borrow_mut().push(id, answer, Vec::new());
                    self.agenda.changed.notify();
                }
            }
            self.stirred.wait_until(|| self.outbox.borrow().head.len() < 2 * FRAME_MESSAGES).await;
        }
    }

    async fn send(&self) -> io::Result<Infallible> {
        self.channel.welcome().await?;
        loop {
            let has_work = || !self.agenda.is_empty() || !self.outbox.borrow().head.is_empty();
            self.channel.idle_until(self.agenda.changed.wait_until(has_work)).await?;
            self.gather_from_memory();
            let Outbox { head, batches, .. } = self.outbox.take();
            self.stirred.notify();
            if !head.is_empty() {
                self.channel.send(&head, batches).await?;
            }
            if !self.agenda.is_empty() {
                yield_now().await;
            }
        }
    }

    fn gather_from_memory(&self) {
        let (broker, limit) = (self.follower.broker, self.replication.config.replication.fetch_max_bytes);
        let mut outbox = self.outbox.borrow_mut();
        while outbox.has_room()
            && let Some(partition) = self.agenda.take_next()
        {
            let Some(wanted) = partition.wanted_by(broker) else { continue };
            match partition.read_for_follower_from_memory(wanted, limit) {
                Some(read) => {
                    if let Some(message) = partition.deliver(broker, wanted, &read) {
                        outbox.push(partition.log().id, message, read.unwrap_or_default().pieces);
                    }
                }
                None => {
                    let mut catching_up = self.catching_up.borrow_mut();
                    if !catching_up.iter().any(|other| Rc::ptr_eq(other, &partition)) {
                        catching_up.push(partition);
                    }
                }
            }
        }
    }

    /// Reads from disk at a lower priority than producing, one partition after another.
    async fn catch_up(&self) -> io::Result<Infallible> {
        let (broker, limit) = (self.follower.broker, self.replication.config.replication.fetch_max_bytes);
        loop {
            self.stirred.wait_until(|| !self.catching_up.borrow().is_empty()).await;
            for partition in self.catching_up.take() {
                self.stirred.wait_until(|| self.outbox.borrow().has_room()).await;
                // The follower may have fetched anew, on a new connection.
                let Some(wanted) = partition.wanted_by(broker).filter(|_| partition.is_linked(&self.agenda)) else {
                    continue;
                };
                let reader = partition.clone();
                let read = in_background(async move { reader.read_for_follower(wanted, limit).await }).await;
                if let Some(message) = partition.deliver(broker, wanted, &read) {
                    self.outbox.borrow_mut().push(partition.log().id, message, read.unwrap_or_default().pieces);
                    self.agenda.changed.notify();
                }
            }
        }
    }
}
