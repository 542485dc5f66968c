//! The ports for clients, and spreading their connections over the shards.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;

use super::Resources;
use crate::api::Dispatcher;
use crate::broker::{Node, Shard};
use crate::config::{BrokerConfig, Listener};
use crate::net::{self, Admission, ConnectionLimits, ConnectionSlot, FrameMemory, Handshakes};
use crate::runtime::{self, SocketOptions};
use crate::tls::Acceptor;

thread_local! {
    static FRAME_MEMORY: OnceCell<FrameMemory> = const { OnceCell::new() };
}

/// How long a connection beyond a limit has to log in and greet as a broker.
const TRIAL: Duration = Duration::from_secs(2);

pub struct Listeners {
    sockets: Vec<(TcpListener, Door)>,
    admission: Admission,
}

/// What a connection needs of its listener.
#[derive(Clone)]
struct Door {
    name: Arc<str>,
    tls: Option<Handshakes>,
    request_bytes: usize,
}

impl Listeners {
    pub fn bind(config: &BrokerConfig, resources: &Resources) -> anyhow::Result<Self> {
        let bind_one = |listener: &Listener| {
            let start = |acceptor: &Arc<Acceptor>| Handshakes::start(acceptor.clone(), !listener.protocol.has_sasl());
            let tls = config.transport.acceptor(&listener.name).map(start).transpose()?;
            let door = Door { name: listener.name.as_str().into(), tls, request_bytes: resources.request_bytes };
            Ok((open(config, listener)?, door))
        };
        let sockets = config.listeners.iter().map(bind_one).collect::<anyhow::Result<_>>()?;
        Ok(Self { sockets, admission: Admission::new(config, resources.max_connections)? })
    }

    /// The first shard accepts, and deals the connections out in turn.
    pub fn serve(self, node: &Node) {
        let mailboxes = node.mailboxes.clone();
        for (socket, Door { name, .. }) in &self.sockets {
            if let Ok(address) = socket.local_addr() {
                tracing::info!("listening on {name}://{address} with {} shards", mailboxes.len());
            }
        }
        node.mailboxes[0].post(move || {
            let admission = Rc::new(RefCell::new(self.admission));
            for (index, (socket, door)) in self.sockets.into_iter().enumerate() {
                let (mailboxes, mut accepted) = (mailboxes.clone(), 0);
                let deal = move |stream, peer, slot| {
                    let door = door.clone();
                    accepted += 1;
                    mailboxes[accepted % mailboxes.len()].post(move || door.enter(stream, peer, slot));
                };
                let has_peers = || Shard::current().with_image(|image| image.brokers().nth(1).is_some());
                runtime::spawn(net::accept_loop(socket, index, admission.clone(), has_peers, deal));
            }
        });
    }
}

impl Door {
    fn enter(self, stream: TcpStream, peer: SocketAddr, slot: ConnectionSlot) {
        // Boxed, since each future that wraps another would hold a second copy of it.
        let (excess, serving) = (slot.excess, Box::pin(self.serve(stream, peer, slot)));
        match excess {
            None => runtime::spawn(async move {
                serving.await;
            }),
            Some(excess) => runtime::spawn(async move {
                if runtime::timeout(TRIAL, serving).await != Some(true) {
                    net::note_refusal(peer, excess);
                }
            }),
        }
    }

    /// Returns whether it was another broker's connection, which from then on counts towards no limit.
    async fn serve(self, stream: TcpStream, peer: SocketAddr, slot: ConnectionSlot) -> bool {
        // A handshake needs more room than the rest of the connection's life.
        let Some((socket, principal)) = Box::pin(net::open(stream, peer, self.tls.as_ref())).await else {
            return false;
        };
        let shard = Shard::current();
        let config = &shard.node.config;
        let limits =
            ConnectionLimits { max_frame: config.socket_request_max_bytes, max_idle: config.connections_max_idle };
        let memory = FRAME_MEMORY.with(|memory| memory.get_or_init(|| FrameMemory::new(self.request_bytes)).clone());
        let dispatcher = Dispatcher::new(shard, self.name, peer, principal, slot.excess.is_some());
        net::serve(socket, peer, dispatcher, memory, limits).await
    }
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
