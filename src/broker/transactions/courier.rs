//! Sends the markers of the decisions that one round of the journal has committed, in one message for each broker.

use std::cell::RefCell;
use std::rc::Rc;

use futures::channel::oneshot;
use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;

use super::{MarkerWrite, WriteMarkers, from_code};
use crate::broker::Shard;
use crate::runtime::spawn;

type Results = Vec<Result<(), ResponseError>>;

#[derive(Default)]
struct Bag {
    writes: Vec<MarkerWrite>,
    /// How many of the writes are each sender's.
    senders: Vec<(usize, oneshot::Sender<Results>)>,
}

#[derive(Default)]
pub struct Courier(RefCell<FxHashMap<i32, Bag>>);

impl Shard {
    pub(super) async fn send_markers(self: &Rc<Self>, broker: i32, writes: Vec<MarkerWrite>) -> Results {
        if broker == self.node.config.node_id {
            return self.write_markers(writes).await;
        }
        let (sender, results) = oneshot::channel();
        {
            let mut bags = self.courier.0.borrow_mut();
            let bag = bags.entry(broker).or_insert_with(|| {
                // It runs after the tasks that are ready now, so waiting for company costs no time.
                spawn(self.clone().carry_bag(broker));
                Bag::default()
            });
            bag.senders.push((writes.len(), sender));
            bag.writes.extend(writes);
        }
        results.await.expect("the courier answers every sender")
    }

    async fn carry_bag(self: Rc<Self>, broker: i32) {
        let Bag { writes, senders } = self.courier.0.borrow_mut().remove(&broker).unwrap_or_default();
        let codes = self.ask_peer(broker, WriteMarkers(writes)).await.unwrap_or_default();
        let unanswered = std::iter::repeat(Err(ResponseError::NetworkException));
        let mut results = codes.into_iter().map(from_code).chain(unanswered);
        for (count, sender) in senders {
            drop(sender.send(results.by_ref().take(count).collect()));
        }
    }
}
