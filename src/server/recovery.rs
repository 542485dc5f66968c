//! Opening the stores on their shards, where they wait until the broker has registered.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use futures::executor::block_on;
use futures::future::join_all;

use super::resources::Resources;
use crate::broker::{Node, Shard, start_key_indexes};
use crate::cluster::Image;
use crate::partition::{LogId, Partitions};
use crate::runtime::{self, Clock, Disk, Helper, SystemClock, UringDisk};
use crate::storage::{DataDirectories, Layout, StorageError, Store};

const MAX_PARTITIONS_NAMED: usize = 10;

/// The logs that were found, and those of them that are damaged.
pub type Inventory = (BTreeSet<LogId>, BTreeSet<LogId>);

thread_local! {
    static DISK: RefCell<Option<Rc<dyn Disk>>> = const { RefCell::new(None) };
    /// By their place in `log.dirs`.
    static STORES: RefCell<BTreeMap<usize, Rc<Store>>> = const { RefCell::new(BTreeMap::new()) };
    static PARTITIONS: RefCell<Option<Rc<Partitions>>> = const { RefCell::new(None) };
}

pub struct Recovered<'a> {
    node: &'a Node,
    resources: &'a Resources,
}

impl<'a> Recovered<'a> {
    /// A damaged directory is emptied, if the newest `image` shows that other brokers can fill it again.
    pub fn open(
        node: &'a Node,
        resources: &'a Resources,
        directories: &mut DataDirectories,
        image: impl Fn() -> Arc<Image>,
    ) -> anyhow::Result<Self> {
        let (recovered, spliced_files) = (Self { node, resources }, resources.spliced_files);
        for (index, mailbox) in node.mailboxes.iter().enumerate() {
            let (files, remover) = (helper("files", index)?, helper("remover", index)?);
            mailbox.post(move || DISK.set(Some(Rc::new(UringDisk::new(files, spliced_files).removing_on(remover)))));
        }
        let paths = &node.config.log_dirs;
        let outcomes = block_on(join_all((0..paths.len()).map(|place| recovered.open_directory(place))));
        for (place, outcome) in outcomes.into_iter().enumerate() {
            let Err(damage @ StorageError::Damaged { .. }) = outcome else {
                outcome?;
                continue;
            };
            check_other_copies(&image(), node.config.node_id, &damage)?;
            block_on(
                recovered
                    .on_every_shard(move |_| async move { drop(STORES.with_borrow_mut(|all| all.remove(&place))) }),
            );
            let aside = directories.set_aside(&paths[place])?;
            tracing::error!(
                "{damage}. All that was in {} is now in {}, which you may delete; the partitions are copied anew from \
                 their leaders",
                paths[place].display(),
                aside.display()
            );
            block_on(recovered.open_directory(place))?;
        }
        let outdated = outdated_places(node, &image(), directories);
        let start = async move |_| {
            let stores: Vec<_> = STORES.take().into_values().collect();
            for store in &stores {
                runtime::spawn(store.clone().commit());
                runtime::spawn(store.clone().maintain());
            }
            Partitions::new(stores, &outdated).map(|partitions| PARTITIONS.set(Some(partitions)))
        };
        block_on(recovered.on_every_shard(start)).into_iter().collect::<Result<(), _>>()?;
        Ok(recovered)
    }

    async fn open_directory(&self, place: usize) -> Result<(), StorageError> {
        let (path, limits) = (self.node.config.log_dirs[place].clone(), self.resources.store_limits);
        let shards = self.node.mailboxes.len();
        let prepare = async move || {
            let (disk, clock) = devices();
            Layout::prepare(&disk, &clock, limits, &path, shards).await
        };
        let layout = self.node.mailboxes[0].call(prepare).await?;
        let open = async move |index| {
            let (disk, clock) = devices();
            let store = layout.open(&disk, &clock, limits, index).await?;
            STORES.with_borrow_mut(|all| all.insert(place, store));
            Ok(())
        };
        self.on_every_shard(open).await.into_iter().collect()
    }

    pub fn inventory(&self, image: &Arc<Image>, directories: &DataDirectories) -> Inventory {
        let (image, outdated) = (image.clone(), outdated_places(self.node, image, directories));
        let take = async move |_| {
            // A lone replica could not be repaired, so its files are not worth a slower start.
            let has_copies = |id| image.partition(id).is_some_and(|(_, partition)| partition.replicas.len() > 1);
            partitions().inventory(&outdated, has_copies).await
        };
        let (present, damaged): (Vec<_>, Vec<_>) = block_on(self.on_every_shard(take)).into_iter().unzip();
        (present.into_iter().flatten().collect(), damaged.into_iter().flatten().collect())
    }

    /// `image` holds this incarnation's registration.
    pub fn install(self, image: &Arc<Image>) -> anyhow::Result<()> {
        let decoders = (0..self.node.mailboxes.len()).map(|index| helper("decoder", index));
        let decoders: Arc<[Helper]> = decoders.collect::<anyhow::Result<_>>()?;
        let (node, image, &Resources { response_bytes, key_limits, .. }) =
            (self.node.clone(), image.clone(), self.resources);
        let install = async move |index: usize| {
            let ((disk, clock), decoder) = (devices(), decoders[index].clone());
            let keys = start_key_indexes(disk, clock, key_limits, decoder.clone(), node.cleaners.clone());
            Shard::install(index, node, partitions(), keys, image, decoder, response_bytes).map(drop)
        };
        Ok(block_on(self.on_every_shard(install)).into_iter().collect::<Result<(), StorageError>>()?)
    }

    /// `task` is given the shard's index, as there is no `Shard` yet.
    async fn on_every_shard<T, F>(&self, task: impl FnOnce(usize) -> F + Clone + Send + 'static) -> Vec<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let tasks = self.node.mailboxes.iter().zip(std::iter::repeat(task)).enumerate();
        join_all(tasks.map(|(index, (mailbox, task))| mailbox.call(move || task(index)))).await
    }
}

/// A directory that its last life did without may have missed writes, even if the others were kept.
fn outdated_places(node: &Node, image: &Image, directories: &DataDirectories) -> Vec<usize> {
    let config = &node.config;
    let is_outdated = |&place: &usize| {
        let ids = directories.ids(&config.log_dirs[place..=place]);
        image.broker(config.node_id).is_some_and(|former| !ids.is_subset(&former.directories))
    };
    (0..config.log_dirs.len()).filter(is_outdated).collect()
}

fn check_other_copies(image: &Image, broker: i32, damage: &StorageError) -> anyhow::Result<()> {
    let sole = image.partitions().filter(|(_, _, partition)| {
        let is_backed = partition.replicas.iter().any(|&other| other != broker && partition.is_trusted(other));
        partition.replicas.contains(&broker) && !is_backed
    });
    let names: Vec<_> = sole.map(|(topic, id, _)| format!("{}-{}", topic.name, id.partition)).collect();
    match names.split_at_checked(MAX_PARTITIONS_NAMED).unwrap_or((&names, &[])) {
        ([], _) => Ok(()),
        (named, []) => bail!("{damage}. No other broker has an in-sync copy of {}", named.join(", ")),
        (named, rest) => {
            bail!("{damage}. No other broker has an in-sync copy of {} and {} more", named.join(", "), rest.len())
        }
    }
}

fn helper(name: &str, index: usize) -> anyhow::Result<Helper> {
    Helper::start(&format!("{name}-{index}")).context("cannot start a thread")
}

fn devices() -> (Rc<dyn Disk>, Rc<dyn Clock>) {
    (DISK.with_borrow(Clone::clone).expect("the shard was given its disk first"), Rc::new(SystemClock))
}

fn partitions() -> Rc<Partitions> {
    PARTITIONS.with_borrow(Clone::clone).expect("the stores are open")
}
