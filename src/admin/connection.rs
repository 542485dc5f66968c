//! Accepting HTTP connections, and bounding their number, their buffers and their time.

use std::cell::Cell;
use std::io::Write;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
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

/// Each connection holds a clone, and is counted by it.
type Slot = Rc<()>;

pub async fn accept_loop(listener: TcpListener, tls: Option<Arc<Acceptor>>, admin: Admin, max_connections: usize) {
    let (slot, mut is_failing) = (Slot::default(), false);
    loop {
        let accepted = listener.accept().await;
        let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
        match accepted {
            Ok((stream, peer)) if Rc::strong_count(&slot) <= max_connections => match &tls {
                Some(tls) => drop(spawn_local(serve_with_tls(stream, tls.clone(), admin.clone(), slot.clone()))),
                None => drop(spawn_local(serve(stream, peer.ip(), admin.clone(), slot.clone()))),
            },
            Ok((stream, peer)) => {
                count(Counter::RefusedConnection);
                let line = format_args!("refused an HTTP connection from {peer}: the limit is {max_connections}");
                audit::over_limit(peer.ip(), line);
                // Under TLS, saying why would take a handshake.
                if tls.is_none() {
                    turn_away(stream, max_connections);
                }
            }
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
fn turn_away(stream: TcpStream, limit: usize) {
    let why = format!("the broker already has {limit} HTTP connections, which is its limit");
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
        Ok(Ok(Some(stream))) => serve(stream, peer.ip(), admin, slot).await,
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            let line = format_args!("closed the HTTPS connection from {peer}: {error}");
            audit::failed_login((peer.ip(), error.to_string()), line);
        }
        _ => {}
    }
}

struct Connection {
    admin: Admin,
    /// `None` while it is the client that waits.
    deadline: Cell<Option<Instant>>,
    _slot: Slot,
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + 'static, host: IpAddr, admin: Admin, _slot: Slot) {
    let connection = Rc::new(Connection { admin, deadline: Cell::new(Some(Instant::now() + PATIENCE)), _slot });
    let service = service_fn(|request: Request<_>| {
        let (connection, (request, _)) = (connection.clone(), request.into_parts());
        // The shards finish their work even if the client leaves, so a task keeps the slot until then.
        spawn_local(async move {
            connection.deadline.set(None);
            let reply = routes::answer(&connection.admin, &request, host).await;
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
