//! Asking other brokers, over one channel from this shard to each. Answers come back in any order.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use futures::channel::oneshot;
use futures::future::select;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Shard;
use super::questions::{Ask, Question};
use crate::replication::{Channel, Purpose};
use crate::runtime::{Event, spawn};

/// An answer can hold a record, or the status of every partition of a topic.
const MAX_FRAME: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("broker {broker} cannot be asked: {cause}")]
pub struct Unreachable {
    pub broker: i32,
    pub cause: String,
}

/// Numbered messages for a channel. Each belongs to a request that waits for it, and those are bounded.
struct Outbox<T> {
    waiting: RefCell<VecDeque<(u64, T)>>,
    added: Event,
}

impl<T: Serialize> Outbox<T> {
    fn new() -> Self {
        Self { waiting: RefCell::default(), added: Event::default() }
    }

    fn push(&self, number: u64, message: T) {
        self.waiting.borrow_mut().push_back((number, message));
        self.added.notify();
    }

    async fn send_to(&self, channel: &Channel) -> io::Result<Infallible> {
        loop {
            let next = channel.idle_until(self.added.wait_for(|| self.waiting.borrow_mut().pop_front())).await?;
            channel.send(&next, Vec::new()).await?;
        }
    }
}

/// An answer, or why there is none.
type Encoded = Result<Vec<u8>, String>;

struct Peer {
    outbox: Outbox<Question>,
    asked: RefCell<FxHashMap<u64, oneshot::Sender<Encoded>>>,
    count: Cell<u64>,
}

#[derive(Default)]
pub struct Peers(RefCell<FxHashMap<i32, Rc<Peer>>>);

impl Shard {
    /// Has `broker`, which may be this one, answer. It waits for as long as that broker shows signs of life.
    pub async fn ask_peer<A: Ask>(self: &Rc<Self>, broker: i32, question: A) -> Result<A::Answer, Unreachable> {
        if broker == self.node.config.node_id {
            return Ok(question.answer(self.clone()).await);
        }
        let (peer, (sender, answer)) = (self.peer(broker), oneshot::channel());
        let number = peer.count.replace(peer.count.get() + 1);
        peer.asked.borrow_mut().insert(number, sender);
        peer.outbox.push(number, question.into());
        let answer = answer.await.expect("a peer answers or fails all that it was asked");
        let answer = answer.and_then(|bytes| postcard::from_bytes(&bytes).map_err(|error| error.to_string()));
        answer.map_err(|cause| Unreachable { broker, cause })
    }

    fn peer(self: &Rc<Self>, broker: i32) -> Rc<Peer> {
        let open = || {
            let peer = Rc::new(Peer { outbox: Outbox::new(), asked: RefCell::default(), count: Cell::new(0) });
            let (shard, own) = (self.clone(), peer.clone());
            spawn(async move {
                let Err(error) = shard.converse(broker, &own).await;
                shard.peers.0.borrow_mut().remove(&broker);
                own.asked.take().into_values().for_each(|asker| drop(asker.send(Err(error.to_string()))));
            });
            peer
        };
        self.peers.0.borrow_mut().entry(broker).or_insert_with(open).clone()
    }

    async fn converse(&self, broker: i32, peer: &Peer) -> io::Result<Infallible> {
        let channel = self.replication.greet(broker, Purpose::Ask).await?;
        let mut frames = channel.frames(MAX_FRAME);
        frames.next::<()>().await?;
        let listening = async {
            loop {
                let ((number, answer), _) = frames.next::<(u64, Vec<u8>)>().await?;
                if let Some(asker) = peer.asked.borrow_mut().remove(&number) {
                    drop(asker.send(Ok(answer)));
                }
            }
        };
        select(pin!(listening), pin!(peer.outbox.send_to(&channel))).await.factor_first().0
    }

    /// Answers another broker until the connection ends.
    pub(super) async fn answer_peer(self: Rc<Self>, channel: Channel) -> io::Result<Infallible> {
        channel.welcome().await?;
        let (mut frames, outbox) = (channel.frames(MAX_FRAME), Rc::new(Outbox::new()));
        let listening = async {
            loop {
                let ((number, question), _) = frames.next::<(u64, Question)>().await?;
                let (shard, outbox) = (self.clone(), outbox.clone());
                spawn(async move { outbox.push(number, question.answer(shard).await) });
            }
        };
        select(pin!(listening), pin!(outbox.send_to(&channel))).await.factor_first().0
    }
}
