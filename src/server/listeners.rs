//! The ports for clients, and spreading their connections over the shards.

use std::cell::OnceCell;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;

use anyhow::Context as _;

use super::Resources;
use crate::api::Dispatcher;
use crate::broker::{Node, Shard};
use crate::config::{BrokerConfig, Listener};
use crate::net::{self, ConnectionLimits, ConnectionSlot, FrameMemory, Handshakes};
use crate::runtime::{self, SocketOptions};
use crate::tls::Acceptor;

thread_local! {
    static FRAME_MEMORY: OnceCell<FrameMemory> = const { OnceCell::new() };
}

pub struct Listeners(Vec<(Arc<str>, TcpListener, Option<Handshakes>)>);

impl Listeners {
    pub fn bind(config: &BrokerConfig) -> anyhow::Result<Self> {
        let bind_one = |listener: &Listener| {
            let start = |acceptor: &Arc<Acceptor>| Handshakes::start(acceptor.clone(), !listener.protocol.has_sasl());
            let tls = config.transport.acceptor(&listener.name).map(start).transpose()?;
            Ok((listener.name.as_str().into(), open(config, listener)?, tls))
        };
        config.listeners.iter().map(bind_one).collect::<anyhow::Result<_>>().map(Self)
    }

    /// The first shard accepts, and deals the connections out in turn.
    pub fn serve(self, node: &Node, resources: &Resources) {
        let Resources { request_bytes, max_connections, .. } = *resources;
        let slot = ConnectionSlot::default();
        for (name, socket, tls) in self.0 {
            if let Ok(address) = socket.local_addr() {
                tracing::info!("listening on {name}://{address} with {} shards", node.mailboxes.len());
            }
            let (mailboxes, slot, mut accepted) = (node.mailboxes.clone(), slot.clone(), 0);
            let deal = move |stream, peer, slot| {
                let (name, tls) = (name.clone(), tls.clone());
                accepted += 1;
                let start = move || runtime::spawn(serve_connection(stream, peer, name, tls, slot, request_bytes));
                mailboxes[accepted % mailboxes.len()].post(start);
            };
            node.mailboxes[0].post(move || runtime::spawn(net::accept_loop(socket, slot, max_connections, deal)));
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    peer: SocketAddr,
    listener: Arc<str>,
    tls: Option<Handshakes>,
    _slot: ConnectionSlot,
    request_bytes: usize,
) {
    let Some((socket, principal)) = net::open(stream, peer, tls.as_ref()).await else { return };
    let shard = Shard::current();
    let config = &shard.node.config;
    let limits = ConnectionLimits { max_frame: config.socket_request_max_bytes, max_idle: config.connections_max_idle };
    let memory = FRAME_MEMORY.with(|memory| memory.get_or_init(|| FrameMemory::new(request_bytes)).clone());
    net::serve(socket, peer, Dispatcher::new(shard, listener, peer, principal), memory, limits).await;
}

pub fn open(config: &BrokerConfig, Listener { name, host, port, .. }: &Listener) -> anyhow::Result<TcpListener> {
    let options = SocketOptions {
        backlog: config.socket_listen_backlog,
        send_buffer: config.socket_send_buffer_bytes,
        receive_buffer: config.socket_receive_buffer_bytes,
    };
    bind(host, *port, options).with_context(|| format!("cannot listen on {name}://{host}:{port}"))
}

fn bind(host: &str, port: u16, options: SocketOptions) -> io::Result<TcpListener> {
    if host.is_empty() {
        return match runtime::bind((Ipv6Addr::UNSPECIFIED, port).into(), options) {
            // The host may have no IPv6.
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                runtime::bind((Ipv4Addr::UNSPECIFIED, port).into(), options)
            }
            bound => bound,
        };
    }
    // Java prefers IPv4, so that is what a settings file from Kafka means by `localhost`.
    let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    runtime::bind(address.ok_or_else(|| io::Error::other("the host has no address"))?, options)
}
