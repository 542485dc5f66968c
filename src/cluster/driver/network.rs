//! The thread that keeps a link to each controller, and accepts the links of others.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::net::{TcpStream, lookup_host};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::Command;
use super::gate::{Gate, Stream};
use super::link::{self, LinkError, Outgoing};
use crate::cluster::message::Peer;
use crate::config::{BrokerConfig, ControllerAddress};
use crate::security::acl::Caller;

/// Shorter than TCP's first retry, which a new attempt then need not wait for.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(700);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<BTreeMap<Peer, Arc<Outgoing>>>>);

/// What the tasks of the thread share.
struct Links {
    network: Network,
    gate: Gate,
    commands: SyncSender<Command>,
    callers: Cell<usize>,
    frame_bytes: Cell<usize>,
    /// When there was last a complaint about each configured controller, and under `None` about callers.
    complained: RefCell<BTreeMap<Option<Peer>, Instant>>,
}

impl Network {
    pub fn start(
        config: &BrokerConfig,
        gate: Gate,
        listener: Option<(TcpListener, usize)>,
        commands: SyncSender<Command>,
    ) -> io::Result<Self> {
        let network = Self::default();
        let addresses = if config.quorum.is_lone() { Vec::new() } else { config.quorum.controllers.clone() };
        if listener.is_none() && addresses.is_empty() {
            return Ok(network);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (listener, max_callers) = listener.map_or((None, 0), |(socket, limit)| (Some(socket), limit));
        let listener = runtime.block_on(async { listener.map(tokio::net::TcpListener::from_std).transpose() })?;
        let queues: Vec<_> = (0..addresses.len()).map(|index| network.open(Peer::Configured(index))).collect();
        let (callers, frame_bytes, complained) = Default::default();
        let links = Links { network: network.clone(), gate, commands, callers, frame_bytes, complained };
        let serve = move || {
            let (links, tasks) = (Rc::new(links), LocalSet::new());
            for (index, (address, queue)) in addresses.into_iter().zip(queues).enumerate() {
                tasks.spawn_local(links.clone().keep_calling(Peer::Configured(index), address, queue));
            }
            if let Some(listener) = listener {
                tasks.spawn_local(links.accept(listener, max_callers));
            }
            runtime.block_on(tasks);
        };
        std::thread::Builder::new().name("quorum".into()).spawn(serve)?;
        Ok(network)
    }

    /// It is dropped if the link is gone, or has too much waiting.
    pub fn send(&self, to: Peer, message: Vec<u8>) {
        if let Some(queue) = self.queues().get(&to) {
            queue.push(message);
        }
    }

    fn open(&self, peer: Peer) -> Arc<Outgoing> {
        self.queues().entry(peer).or_default().clone()
    }

    fn queues(&self) -> MutexGuard<'_, BTreeMap<Peer, Arc<Outgoing>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Links {
    async fn keep_calling(self: Rc<Self>, peer: Peer, address: ControllerAddress, queue: Arc<Outgoing>) {
        loop {
            match connect(&address).await {
                Ok(stream) => match self.call(peer, stream, &address.host, &queue).await {
                    LinkError::Io(_) => {}
                    error => self.complain(Some(peer), format!("dropping the link to controller {address}: {error}")),
                },
                // A controller that is down shows in the quorum's own lines; a name that is wrong would not.
                Err(error) if error.raw_os_error().is_none() && error.kind() != io::ErrorKind::TimedOut => {
                    self.complain(Some(peer), format!("cannot reach controller {address}: {error}"));
                }
                Err(_) => {}
            }
            queue.clear();
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn accept(self: Rc<Self>, listener: tokio::net::TcpListener, max_callers: usize) {
        for number in 0.. {
            match listener.accept().await {
                Ok((stream, address)) if self.callers.get() < max_callers => {
                    self.callers.update(|callers| callers + 1);
                    spawn_local(self.clone().answer(Peer::Caller(number), stream, address));
                }
                Ok(_) => self.complain(None, format!("the controller listener takes only {max_callers} connections")),
                Err(error) => {
                    self.complain(None, format!("the controller listener cannot accept: {error}"));
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn answer(self: Rc<Self>, peer: Peer, stream: TcpStream, address: SocketAddr) {
        let error = match self.gate.admit(stream, address).await {
            Ok((stream, caller)) => self.converse(peer, stream, Some(&caller), &self.network.open(peer)).await,
            Err(error) => error,
        };
        match error {
            // A denial has a line of its own.
            LinkError::Io(_) | LinkError::Silent | LinkError::Denied => {}
            error => self.complain(None, format!("the controller listener drops {address}: {error}")),
        }
        self.network.queues().remove(&peer);
        self.callers.update(|callers| callers - 1);
    }

    async fn call(&self, peer: Peer, stream: TcpStream, host: &str, queue: &Outgoing) -> LinkError {
        match self.gate.enter(stream, host).await {
            Ok(stream) => self.converse(peer, stream, None, queue).await,
            Err(error) => error,
        }
    }

    async fn converse(&self, peer: Peer, stream: Stream, caller: Option<&Caller>, queue: &Outgoing) -> LinkError {
        let deliver = |message| {
            // For each message, as a link lasts longer than an ACL.
            caller.map_or(Ok(()), |caller| self.gate.check_rights(caller))?;
            drop(self.commands.try_send(Command::Message(peer, message)));
            Ok(())
        };
        link::converse(stream, queue, &self.frame_bytes, deliver).await
    }

    fn complain(&self, about: Option<Peer>, text: String) {
        let mut complained = self.complained.borrow_mut();
        if complained.get(&about).is_none_or(|then| then.elapsed() >= COMPLAINT_INTERVAL) {
            complained.insert(about, Instant::now());
            tracing::warn!("{text}");
        }
    }
}

async fn connect(address: &ControllerAddress) -> io::Result<TcpStream> {
    let mut candidates: Vec<_> = lookup_host((address.host.as_str(), address.port)).await?.collect();
    // IPv4 first, as the listeners bind.
    candidates.sort_by_key(SocketAddr::is_ipv6);
    let mut outcome = Err(io::Error::other("the host has no address"));
    for candidate in candidates {
        outcome = timeout(CONNECT_TIMEOUT, TcpStream::connect(candidate)).await.unwrap_or_else(|late| Err(late.into()));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
