//! The HTTP interface on `admin.listener`. It has a thread of its own, and reaches the shards by messages.

mod compaction;
mod connection;
mod keys;
mod login;
mod metrics;
mod ready;
mod reply;
mod routes;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context as _;

pub use compaction::CompactionReport;
pub use keys::{OFFSET_HEADER, PARTITION_HEADER, TIMESTAMP_HEADER};
pub use metrics::note_preflight;
pub use reply::ErrorBody;

use crate::broker::Node;
use crate::cluster::ControlView;
use crate::config::BrokerConfig;
use crate::runtime::{self, SocketOptions};
use crate::tls::Acceptor;

const BACKLOG: i32 = 1024;

#[derive(Clone, Default)]
pub enum Phase {
    #[default]
    Starting,
    /// For what the text names.
    Waiting(String),
    Serving(Node),
    /// A controller that is no broker, in a quorum that has a leader.
    Controlling,
    Stopping,
}

/// Tells the HTTP thread how far the broker is.
#[derive(Clone, Default)]
pub struct Admin {
    phase: Arc<Mutex<Phase>>,
    scraper: Arc<metrics::Scraper>,
}

impl Admin {
    /// Answers from now on, so that `/v1/ready` can say that the broker is starting. `None` turns HTTP off.
    pub fn start(address: Option<&str>, tls: Option<Arc<Acceptor>>, max_connections: usize) -> anyhow::Result<Self> {
        let admin = Self::default();
        if let Some(address) = address {
            let listener = bind(address).with_context(|| {
                format!("cannot listen on {address} for HTTP; set admin.listener to another address, or to nothing")
            })?;
            let scheme = if tls.is_some() { "https" } else { "http" };
            admin.spawn(listener, tls, max_connections).context("cannot start the HTTP thread")?;
            tracing::info!("listening on {scheme}://{address}");
        }
        Ok(admin)
    }

    /// Adds the cluster and the disks to `/metrics`.
    pub fn watch(&self, config: Arc<BrokerConfig>, control: ControlView) {
        self.scraper.subject.get_or_init(|| (config, control));
    }

    pub fn enter(&self, phase: Phase) {
        *self.phase.lock().unwrap_or_else(PoisonError::into_inner) = phase;
    }

    fn phase(&self) -> Phase {
        self.phase.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn spawn(&self, listener: TcpListener, tls: Option<Arc<Acceptor>>, max_connections: usize) -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let admin = self.clone();
        let serve = move || {
            tokio::task::LocalSet::new()
                .block_on(&runtime, connection::accept_loop(listener, tls, admin, max_connections));
        };
        std::thread::Builder::new().name("http".into()).spawn(serve).map(drop)
    }
}

fn bind(address: &str) -> anyhow::Result<TcpListener> {
    // IPv4 first, as for the Kafka listeners.
    let address = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).context("the host has no address")?;
    Ok(runtime::bind(address, SocketOptions { backlog: BACKLOG, send_buffer: None, receive_buffer: None })?)
}
