//! A node's life: joining its cluster, serving, and handing over.

mod broker;
mod cleaners;
mod events;
mod listeners;
mod recovery;
mod registration;
mod resources;

use std::sync::Arc;
use std::time::Duration;

use self::broker::Broker;
pub use self::events::{Events, Stopper};
use self::resources::Resources;
use crate::admin::{Admin, Phase};
use crate::broker::LISTED_AFTER_FENCING;
use crate::cluster::{ControlPlane, Stage};
use crate::config::BrokerConfig;
use crate::storage::DataDirectories;

/// Without a quorum nothing can be handed over.
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(5);
/// For the last messages to the cluster to leave.
const FAREWELL: Duration = Duration::from_millis(250);

/// What every node has, whatever its roles.
struct Server {
    config: Arc<BrokerConfig>,
    admin: Admin,
    directories: DataDirectories,
    control: ControlPlane,
    events: Events,
}

/// Runs a node until it is stopped. Its threads end with the process. `open_files` is the process's limit.
pub fn run(config: BrokerConfig, open_files: u64, events: Events, on_ready: impl FnOnce()) -> anyhow::Result<()> {
    let config = Arc::new(config);
    let resources = Resources::plan(&config, open_files);
    if !resources.huge_pages {
        tracing::info!("the memory limit is too small for huge pages, so they are turned off");
        crate::runtime::forgo_huge_pages();
    }
    // What can fail without the data comes first, so that a refused start leaves nothing behind.
    let listeners = listeners::Listeners::bind(&config, &resources)?;
    let quorum_listener = config.controller_listener.as_ref().map(|it| listeners::open(&config, it)).transpose()?;
    let quorum_listener = quorum_listener.map(|socket| (socket, resources.max_quorum_connections));
    let admin =
        Admin::start(config.admin_listener.as_deref(), config.transport.admin.clone(), resources.max_http_connections)?;
    crate::tls::watch(config.transport.stores())?;
    let broker = config.quorum.is_broker.then(|| Broker::start(&config, resources, listeners)).transpose()?;
    let mut paths = config.log_dirs.clone();
    paths.extend(Some(config.metadata_log_dir.clone()).filter(|dir| !config.log_dirs.contains(dir)));
    let directories = DataDirectories::claim(&paths, config.node_id)?;
    let control = ControlPlane::start(config.clone(), quorum_listener, directories.cluster_id(), events.reporter())?;

    admin.watch(config.clone(), control.view());
    let mut server = Server { config, admin, directories, control, events };
    if !server.events.wait(&server.admin, |stage| stage >= Stage::Current)? {
        server.abandon_start();
        return Ok(());
    }
    if broker.is_some() {
        server.directories.renew_emptied(&server.config.log_dirs)?;
    }
    server.directories.adopt(server.control.image().cluster_id())?;
    match broker {
        Some(broker) => broker.run(server, on_ready),
        None => server.run_as_controller(on_ready),
    }
}

impl Server {
    fn run_as_controller(mut self, on_ready: impl FnOnce()) -> anyhow::Result<()> {
        self.admin.enter(Phase::Controlling);
        on_ready();
        while self.events.wait(&self.admin, |stage| stage != Stage::Current)?
            && self.events.wait(&self.admin, |stage| stage == Stage::Current)?
        {
            self.admin.enter(Phase::Controlling);
        }
        self.hand_over();
        self.control.close();
        Ok(())
    }

    fn abandon_start(mut self) {
        self.hand_over();
        self.control.close();
    }

    /// Returns once others lead what this node led, and its shards know it.
    fn hand_over(&mut self) {
        self.admin.enter(Phase::Stopping);
        self.control.hand_over();
        if !self.events.wait_for_hand_over(HAND_OVER_PATIENCE) {
            tracing::warn!("stopping without the controller's consent, so leadership moves only when the session ends");
        }
        if !self.config.quorum.is_lone() || self.control.image().brokers().count() > 1 {
            std::thread::sleep(FAREWELL);
        }
    }

    /// Goes on answering while the other brokers list this one, so that its clients hear what has moved.
    fn see_clients_off(&self) {
        let (image, own) = (self.control.image(), self.config.node_id);
        if image.live_incarnation(own).is_none() && image.brokers().any(|broker| !broker.fenced) {
            std::thread::sleep(LISTED_AFTER_FENCING);
        }
    }
}
