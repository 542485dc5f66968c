//! A data shard's view of the broker: its own partitions and groups, the metadata, and the way to the other shards.

mod cleaning;
mod lookup;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use self::lookup::{Found, LookupError, start_key_indexes};
use crate::cleaner::Cleaners;
use crate::cleaner::keys::KeyIndexes;
use crate::cluster::{ControllerHandle, Image, Topic};
use crate::config::BrokerConfig;
use crate::group::GroupService;
use crate::partition::{Assignment, LogId, Partitions};
use crate::runtime::{Budget, Helper, Mailbox};
use crate::storage::{StorageError, owner_shard};

thread_local! {
    static CURRENT: OnceCell<Rc<Shard>> = const { OnceCell::new() };
}

/// What all shards share. Nothing in it changes.
#[derive(Clone)]
pub struct Node {
    pub config: Arc<BrokerConfig>,
    pub controller: ControllerHandle,
    /// One for each data shard.
    pub mailboxes: Arc<[Mailbox]>,
    pub cleaners: Cleaners,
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
        futures::future::join_all((0..self.mailboxes.len()).map(|shard| self.on_shard(shard, task.clone()))).await
    }
}

pub struct Shard {
    pub index: usize,
    pub node: Node,
    pub partitions: Rc<Partitions>,
    pub groups: Rc<GroupService>,
    pub keys: Rc<KeyIndexes>,
    /// For (de)compression that would hold up the shard.
    pub decoder: Helper,
    /// Records in fetch responses that are not yet sent.
    pub response_memory: Rc<Budget>,
    /// How many fetch sessions there are, and the memory of their partitions.
    pub fetch_sessions: Rc<Budget>,
    pub session_memory: Rc<Budget>,
    claims: cleaning::Claims,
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
            fetch_sessions: Budget::new(node.config.fetch_session_slots.div_ceil(node.mailboxes.len())),
            node,
            partitions,
            keys,
            decoder,
            response_memory: Budget::new(response_bytes - response_bytes / 4),
            session_memory: Budget::new(response_bytes / 4),
            claims: cleaning::Claims::default(),
            image: RefCell::new(image.clone()),
        });
        image.topics().try_for_each(|topic| shard.assign(topic))?;
        shard.partitions.delete_unclaimed();
        CURRENT.with(|current| current.set(shard.clone()).ok());
        shard.groups.image_changed(&image);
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

    pub fn apply_image(&self, image: Arc<Image>) {
        let old = self.image.replace(image.clone());
        for topic in old.topics().filter(|topic| image.topic_by_id(topic.id).is_none()) {
            self.own_partitions(topic).for_each(|id| self.partitions.delete(id));
        }
        for topic in image.topics() {
            if old.topic_by_id(topic.id).is_none_or(|before| !Arc::ptr_eq(before, topic))
                && let Err(error) = self.assign(topic)
            {
                tracing::error!("cannot make the partitions of {}: {error}", topic.name);
            }
        }
        self.claims.drop_unwanted(&self.partitions);
        self.groups.image_changed(&image);
    }

    fn own_partitions(&self, topic: &Topic) -> impl Iterator<Item = LogId> {
        (0..topic.partitions.len() as i32)
            .filter(|&partition| self.node.owner(&topic.name, partition) == self.index)
            .map(|partition| LogId { topic: topic.id, partition })
    }

    fn assign(&self, topic: &Topic) -> Result<(), StorageError> {
        self.own_partitions(topic).try_for_each(|id| {
            let leader_epoch = topic.partitions[id.partition as usize].leader_epoch;
            self.partitions.assign(Assignment {
                id,
                topic: topic.name.clone(),
                leader_epoch,
                config: topic.config.clone(),
            })
        })
    }
}
