//! Starting and stopping the broker.

mod cleaners;
mod listeners;
mod resources;

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context as _;
use futures::executor::block_on;
use futures::future::{join_all, try_join_all};

use self::listeners::Listeners;
use self::resources::Resources;
use crate::admin::{Admin, Phase};
use crate::broker::{Node, Shard, start_key_indexes};
use crate::cleaner::keys::remove_scratch;
use crate::cluster::{Controller, Image};
use crate::config::BrokerConfig;
use crate::partition::Partitions;
use crate::runtime::{self, Clock, Disk, Helper, Mailbox, ShardOptions, SystemClock, UringDisk, spawn_shard};
use crate::storage::{DataDirectories, Layout, StorageError};

/// A running broker. Its threads end with the process.
pub struct Server {
    node: Node,
    admin: Admin,
    _locks: DataDirectories,
}

impl Server {
    /// Returns once clients are being served. `open_files` is the process's limit.
    pub fn start(config: BrokerConfig, open_files: u64) -> anyhow::Result<Self> {
        let config = Arc::new(config);
        let resources = Resources::plan(&config, open_files);
        // What can fail without the data comes first, so that a refused start leaves nothing behind.
        let listeners = Listeners::bind(&config)?;
        let admin = Admin::start(config.admin_listener.as_deref(), resources.max_http_connections)?;
        let mailboxes = start_shards(&config, &resources)?;
        let cleaners = cleaners::start(&resources.cleaner_cpus, &resources.shard_cpus)?;
        let mut directories = config.log_dirs.clone();
        directories.extend(Some(config.metadata_log_dir.clone()).filter(|dir| !config.log_dirs.contains(dir)));
        let locks = DataDirectories::claim(&directories)?;
        let (controller, image) = Controller::start(config.clone())?;
        locks.adopt(image.cluster_id())?;
        remove_scratch(&config.log_dirs);
        let node = Node { config, controller, mailboxes, cleaners };
        recover(&node, resources.clone(), &image)?;
        let publisher = node.clone();
        node.controller.on_change(Box::new(move |image| {
            block_on(publisher.on_every_shard(async move |shard| shard.apply_image(image)));
        }));
        admin.enter(Phase::Serving(node.clone()));
        node.start_cleaning();
        listeners.serve(&node, &resources);
        Ok(Self { node, admin, _locks: locks })
    }

    /// Refuses further writes, and leaves nothing for the next start to replay.
    pub fn stop(self) -> Result<(), StorageError> {
        self.admin.enter(Phase::Stopping);
        self.node.controller.shutdown();
        let close = async |shard: Rc<Shard>| shard.close().await;
        let closed = block_on(self.node.on_every_shard(close));
        remove_scratch(&self.node.config.log_dirs);
        closed.into_iter().collect()
    }
}

fn start_shards(config: &BrokerConfig, resources: &Resources) -> anyhow::Result<Arc<[Mailbox]>> {
    let start = |(index, &cpu)| {
        let mailbox = Mailbox::new().context("cannot make a shard's mailbox")?;
        let options = ShardOptions { name: format!("shard-{index}"), cpu, spin: config.shard_spin };
        spawn_shard(options, mailbox.clone(), std::future::pending::<()>)?;
        Ok(mailbox)
    };
    resources.shard_cpus.iter().enumerate().map(start).collect()
}

fn recover(node: &Node, resources: Resources, image: &Arc<Image>) -> anyhow::Result<()> {
    let helper = |name: &str, index| Helper::start(&format!("{name}-{index}")).context("cannot start a thread");
    let shards = node.mailboxes.len();
    let file_helpers_of = |index| Ok([helper("files", index)?, helper("remover", index)?]);
    let file_helpers: Vec<_> = (0..shards).map(file_helpers_of).collect::<anyhow::Result<_>>()?;
    let (config, files, limits) = (node.config.clone(), file_helpers[0].clone(), resources.store_limits);
    let layouts = block_on(node.mailboxes[0].call(async move || {
        let (disk, clock) = devices(files, 0);
        try_join_all(config.log_dirs.iter().map(|dir| Layout::prepare(&disk, &clock, limits, dir, shards))).await
    }))?;
    let mut opening = Vec::new();
    for (index, files) in file_helpers.into_iter().enumerate() {
        let (node, layouts, image, decoder) = (node.clone(), layouts.clone(), image.clone(), helper("decoder", index)?);
        let Resources { spliced_files, response_bytes, key_limits, .. } = resources;
        opening.push(node.mailboxes[index].clone().call(async move || {
            let (disk, clock) = devices(files, spliced_files);
            let stores = try_join_all(layouts.iter().map(|layout| layout.open(&disk, &clock, limits, index))).await?;
            for store in &stores {
                runtime::spawn(store.clone().commit());
                runtime::spawn(store.clone().maintain());
            }
            let keys = start_key_indexes(disk, clock, key_limits, decoder.clone(), node.cleaners.clone());
            Shard::install(index, node, Partitions::new(stores)?, keys, image, decoder, response_bytes).map(drop)
        }));
    }
    Ok(block_on(join_all(opening)).into_iter().collect::<Result<(), StorageError>>()?)
}

fn devices([files, remover]: [Helper; 2], spliced_files: usize) -> (Rc<dyn Disk>, Rc<dyn Clock>) {
    (Rc::new(UringDisk::new(files, spliced_files).removing_on(remover)), Rc::new(SystemClock))
}
