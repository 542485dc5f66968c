//! Accepting HTTP connections, and bounding their number, their buffers and their time.

use std::cell::Cell;
use std::io::Write;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use futures::future::select;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;

use super::login::Peer;
use super::reply::Refusal;
use super::{Admin, routes};
use crate::metrics::{Counter, count};
use crate::security::audit;
use crate::tls::{self, Acceptor};

/// For a client to take an answer and to send the whole of its next request.
const PATIENCE: Duration = Duration::from_secs(30);
/// The request line and the headers together.
const MAX_HEAD_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A connection's place, which is free again when this is dropped.
type Slot = Rc<IpAddr>;

struct Places {
    limit: usize,
    taken: Vec<Weak<IpAddr>>,
}

impl Places {
    /// One address gets half of them, so that it cannot keep probes and scrapes out.
    fn take(&mut self, address: IpAddr) -> Result<Slot, String> {
        self.taken.retain(|slot| slot.strong_count() > 0);
        let own = self.taken.iter().filter_map(Weak::upgrade).filter(|slot| **slot == address).count();
        if self.taken.len() >= self.limit {
            return Err(format!("the broker already has {} HTTP connections, which is its limit", self.limit));
        }
        if own >= self.limit.div_ceil(2) {
            return Err(format!("{address} already has {own} HTTP connections, which is the limit for one address"));
        }
        let slot = Rc::new(address);
        self.taken.push(Rc::downgrade(&slot));
        Ok(slot)
    }
}

pub async fn accept_loop(listener: TcpListener, tls: Option<Arc<Acceptor>>, admin: Admin, max_connections: usize) {
    let (mut places, mut is_failing) = (Places { limit: max_connections, taken: Vec::new() }, false);
    loop {
        let accepted = listener.accept().await;
        let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
        match accepted {
            Ok((stream, peer)) => match (places.take(peer.ip()), &tls) {
                (Ok(slot), Some(tls)) => drop(spawn_local(serve_with_tls(stream, tls.clone(), admin.clone(), slot))),
                (Ok(slot), None) => {
                    let peer = Peer { host: peer.ip(), certified: None };
                    spawn_local(serve(stream, peer, admin.clone(), slot));
                }
                (Err(why), _) => {
                    count(Counter::RefusedConnection);
                    audit::over_limit(peer.ip(), format_args!("refused an HTTP connection from {peer}: {why}"));
                    // Under TLS, saying why would take a handshake.
                    if tls.is_none() {
                        turn_away(stream, why);
                    }
                }
            },
            Err(error) => {
                if !was_failing {
                    tracing::warn!("cannot accept an HTTP connection: {error}");
                }
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// Answers without reading, so that the descriptor is free again at once.
fn turn_away(stream: TcpStream, why: String) {
    if let Ok(mut stream) = stream.into_std() {
        let _ = stream.write_all(last_words(StatusCode::SERVICE_UNAVAILABLE, why).as_bytes());
    }
}

fn last_words(status: StatusCode, why: String) -> String {
    let body = Refusal::new(status, why).body();
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Type: application/json\r\n");
    format!("{head}Content-Length: {}\r\n\r\n{body}", body.len())
}

async fn serve_with_tls(mut stream: TcpStream, tls: Arc<Acceptor>, admin: Admin, slot: Slot) {
    let Ok(peer) = stream.peer_addr() else { return };
    let handshake = async {
        let mut first = [0];
        if stream.peek(&mut first).await? == 1 && first[0].is_ascii_uppercase() {
            // Unread bytes would make the close a reset, which may overtake the answer.
            stream.try_read(&mut vec![0; MAX_HEAD_BYTES])?;
            let answer = last_words(StatusCode::BAD_REQUEST, "this port speaks HTTPS; use https://".into());
            return stream.write_all(answer.as_bytes()).await.map(|()| None);
        }
        TlsAcceptor::from(tls.config()).accept(stream).await.map(Some).map_err(tls::explain)
    };
    match timeout(tls.handshake_timeout(), handshake).await {
        Ok(Ok(Some(stream))) => {
            // A subject that no rule matches is nobody, who may still scrape or give a password.
            let certified = tls.user(stream.get_ref().1).ok().flatten();
            serve(stream, Peer { host: peer.ip(), certified }, admin, slot).await;
        }
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            let line = format_args!("closed the HTTPS connection from {peer}: {error}");
            audit::failed_login((peer.ip(), error.to_string()), line);
        }
        _ => {}
    }
}

struct Connection {
    admin: Admin,
    peer: Peer,
    /// `None` while it is the client that waits.
    deadline: Cell<Option<Instant>>,
    _slot: Slot,
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + 'static, peer: Peer, admin: Admin, _slot: Slot) {
    let connection = Rc::new(Connection { admin, peer, deadline: Cell::new(Some(Instant::now() + PATIENCE)), _slot });
    let service = service_fn(|request: Request<_>| {
        let (connection, (request, _)) = (connection.clone(), request.into_parts());
        // The shards finish their work even if the client leaves, so a task keeps the slot until then.
        spawn_local(async move {
            connection.deadline.set(None);
            let reply = routes::answer(&connection.admin, &request, &connection.peer).await;
            connection.deadline.set(Some(Instant::now() + PATIENCE));
            reply
        })
    });
    let out_of_time = async {
        while connection.deadline.get().is_none_or(|deadline| deadline > Instant::now()) {
            sleep_until(connection.deadline.get().unwrap_or_else(|| Instant::now() + PATIENCE)).await;
        }
    };
    let mut http = http1::Builder::new();
    // `half_close`, because `nc` and the like close their side once they have sent the request.
    http.max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None).title_case_headers(true).half_close(true);
    select(pin!(http.serve_connection(TokioIo::new(stream), service)), pin!(out_of_time)).await;
}
