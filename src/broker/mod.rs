//! A data shard's view of the broker: its own partitions and groups, the metadata, and the way to the other shards.

mod assign;
mod cleaning;
mod departures;
mod lookup;
mod peers;
mod questions;
mod repair;
mod report;
mod transactions;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use rustc_hash::FxHashSet;

pub use self::departures::LISTED_AFTER_FENCING;
pub use self::lookup::{Found, LookupError, start_key_indexes};
pub use self::peers::Unreachable;
pub use self::report::{ShardReport, TopicReport};
pub use self::transactions::MarkerWrite;
use crate::cleaner::Cleaners;
use crate::cleaner::keys::KeyIndexes;
use crate::cluster::{ControllerHandle, Image};
use crate::config::BrokerConfig;
use crate::coordinator::Service;
use crate::group::GroupService;
use crate::partition::{LogId, Partitions};
use crate::quota::Meters;
use crate::replication::{Channel, Hello, Purpose, Replication};
use crate::runtime::{Budget, Helper, Mailbox, Released};
use crate::storage::{StorageError, owner_shard};
use crate::txn::Transactions;

thread_local! {
    static CURRENT: OnceCell<Rc<Shard>> = const { OnceCell::new() };
}

/// What all shards share. Only the meters change.
#[derive(Clone)]
pub struct Node {
    pub config: Arc<BrokerConfig>,
    pub controller: ControllerHandle,
    /// One for each data shard.
    pub mailboxes: Arc<[Mailbox]>,
    pub cleaners: Cleaners,
    pub meters: Arc<Meters>,
}

impl Node {
    pub fn owner(&self, topic: &str, partition: i32) -> usize {
        owner_shard(topic, partition, self.mailboxes.len())
    }

    /// Starts `task` on a shard at once. It runs to its end even if the caller stops waiting.
    pub fn on_shard<T, F, Task>(&self, shard: usize, task: Task) -> impl Future<Output = T> + use<T, F, Task>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        Task: FnOnce(Rc<Shard>) -> F + Send + 'static,
    {
        self.mailboxes[shard].call(move || task(Shard::current()))
    }

    /// Runs `task` on all shards at the same time, and returns their results in order.
    pub async fn on_every_shard<T, F>(&self, task: impl FnOnce(Rc<Shard>) -> F + Clone + Send + 'static) -> Vec<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        join_all((0..self.mailboxes.len()).map(|shard| self.on_shard(shard, task.clone()))).await
    }
}

pub struct Shard {
    pub index: usize,
    pub node: Node,
    pub partitions: Rc<Partitions>,
    pub groups: Rc<GroupService>,
    pub transactions: Rc<Service<Transactions>>,
    pub keys: Rc<KeyIndexes>,
    /// For (de)compression that would hold up the shard.
    pub decoder: Helper,
    /// Records in fetch responses that are not yet sent.
    pub response_memory: Rc<Budget>,
    /// How many fetch sessions there are, and the memory of their partitions.
    pub fetch_sessions: Rc<Budget>,
    pub session_memory: Rc<Budget>,
    pub departures: RefCell<departures::Departures>,
    claims: cleaning::Claims,
    replication: Rc<Replication>,
    peers: peers::Peers,
    courier: transactions::Courier,
    /// Replicas whose assignment has yet to take effect.
    delayed: RefCell<FxHashSet<LogId>>,
    image: RefCell<Arc<Image>>,
}

impl Shard {
    /// Makes the calling thread's shard, and brings its partitions in line with `image`.
    pub fn install(
        index: usize,
        node: Node,
        partitions: Rc<Partitions>,
        keys: Rc<KeyIndexes>,
        image: Arc<Image>,
        decoder: Helper,
        response_bytes: usize,
    ) -> Result<Rc<Self>, StorageError> {
        let shard = Rc::new(Self {
            index,
            groups: GroupService::new(node.config.clone(), partitions.clone()),
            transactions: Service::new(node.config.clone(), partitions.clone()),
            courier: transactions::Courier::default(),
            fetch_sessions: Budget::new(node.config.fetch_session_slots.div_ceil(node.mailboxes.len())),
            replication: Replication::start(
                node.config.clone(),
                node.controller.clone(),
                partitions.clone(),
                image.clone(),
            ),
            peers: peers::Peers::default(),
            delayed: RefCell::default(),
            departures: RefCell::default(),
            node,
            partitions,
            keys,
            decoder,
            response_memory: Budget::new(response_bytes - response_bytes / 4),
            session_memory: Budget::new(response_bytes / 4),
            claims: cleaning::Claims::default(),
            image: RefCell::new(image.clone()),
        });
        image.topics().for_each(|topic| shard.assign_topic(&image, topic));
        shard.partitions.delete_unclaimed();
        CURRENT.with(|current| current.set(shard.clone()).ok());
        shard.host_coordinators();
        crate::runtime::spawn(shard.clone().repair_replicas());
        Ok(shard)
    }

    pub fn current() -> Rc<Self> {
        CURRENT.with(|current| current.get().cloned()).expect("running on a data shard that has started")
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// Lends the image without touching its reference count, which all shards share.
    pub fn with_image<T>(&self, look: impl FnOnce(&Image) -> T) -> T {
        look(&self.image.borrow())
    }

    /// Serves a broker that has said `hello`, until the connection ends.
    pub async fn serve_peer(self: Rc<Self>, stream: Released, hello: Hello) {
        let Ok(channel) = Channel::new(stream) else { return };
        match hello.purpose {
            Purpose::Follow { .. } => self.replication.lead(channel, hello).await,
            Purpose::Ask => drop(self.answer_peer(channel).await),
        }
    }

    /// Refuses further writes, and leaves nothing for the next start to replay.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.partitions.all().iter().for_each(|partition| partition.store_high_watermark());
        join_all(self.partitions.stores().iter().map(|store| store.close())).await.into_iter().collect()
    }
}
