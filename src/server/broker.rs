//! The broker's role: from its shards' start to their close.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context as _;
use futures::executor::block_on;

use super::listeners::Listeners;
use super::recovery::Recovered;
use super::registration::registration;
use super::resources::Resources;
use super::{Server, cleaners};
use crate::admin::Phase;
use crate::broker::{Node, Shard};
use crate::cleaner::Cleaners;
use crate::cleaner::keys::remove_scratch;
use crate::cluster::Stage;
use crate::config::BrokerConfig;
use crate::quota::Meters;
use crate::runtime::{Mailbox, ShardOptions, spawn_shard};
use crate::storage::StorageError;

/// A broker whose threads run, and have no data yet.
pub struct Broker {
    resources: Resources,
    listeners: Listeners,
    mailboxes: Arc<[Mailbox]>,
    cleaners: Cleaners,
}

impl Broker {
    pub fn start(config: &BrokerConfig, resources: Resources, listeners: Listeners) -> anyhow::Result<Self> {
        let start_shard = |(index, &cpu)| {
            let mailbox = Mailbox::new().context("cannot make a shard's mailbox")?;
            let options = ShardOptions { name: format!("shard-{index}"), cpu, spin: config.shard_spin };
            spawn_shard(options, mailbox.clone(), std::future::pending::<()>)?;
            Ok(mailbox)
        };
        let mailboxes = resources.shard_cpus.iter().enumerate().map(start_shard).collect::<anyhow::Result<_>>()?;
        let cleaners = cleaners::start(&resources.cleaner_cpus, &resources.shard_cpus)?;
        Ok(Self { resources, listeners, mailboxes, cleaners })
    }

    /// The server has a current image, and has adopted its directories.
    pub(super) fn run(self, mut server: Server, on_ready: impl FnOnce()) -> anyhow::Result<()> {
        let Self { resources, listeners, mailboxes, cleaners } = self;
        let (config, meters) = (server.config.clone(), Arc::new(Meters::new(server.config.limits.burst)));
        let node = Node { config, controller: server.control.handle(), mailboxes, cleaners, meters };
        server.admin.enter(Phase::Starting);
        remove_scratch(&node.config.log_dirs);
        let recovered = Recovered::open(&node, &resources, &mut server.directories, || server.control.image())?;
        let inventory = recovered.inventory(&server.control.image(), &server.directories);
        server.control.register(registration(&node, &server.directories, inventory));
        if !server.events.wait(&server.admin, |stage| stage >= Stage::Registered)? {
            server.abandon_start();
            return Ok(());
        }
        server.directories.forget_clean_stop()?;

        let image = server.control.image();
        // Shards delete the logs that an image does not give them, so it must not be one that has dropped this life.
        if image.broker(node.config.node_id).is_none_or(|it| it.incarnation != node.controller.incarnation()) {
            return Ok(server.events.wait(&server.admin, |_| false).map(drop)?);
        }
        recovered.install(&image)?;
        let publisher = node.clone();
        server.control.on_change(image, move |image| {
            block_on(publisher.on_every_shard(async move |shard| shard.apply_image(image)));
        });
        server.admin.enter(Phase::Serving(node.clone()));
        node.start_cleaning();
        listeners.serve(&node);
        on_ready();

        let served = server.events.wait(&server.admin, |_| false);
        match served {
            Ok(_) => {
                server.hand_over();
                server.see_clients_off();
            }
            Err(_) => server.admin.enter(Phase::Stopping),
        }
        server.control.close();
        let closed = close(&node).inspect(|()| server.directories.note_clean_stop());
        served?;
        Ok(closed?)
    }
}

/// Refuses further writes, and leaves nothing for the next start to replay.
fn close(node: &Node) -> Result<(), StorageError> {
    let closed = block_on(node.on_every_shard(async |shard: Rc<Shard>| shard.close().await));
    remove_scratch(&node.config.log_dirs);
    closed.into_iter().collect()
}
