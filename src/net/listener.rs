//! Accepting connections.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::metrics::{Counter, count};
use crate::runtime::{Listener, sleep};

const RETRY: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// Each open connection holds a clone, and is counted by it.
#[derive(Clone, Default)]
pub struct ConnectionSlot(Arc<()>);

impl ConnectionSlot {
    fn taken(&self) -> usize {
        Arc::strong_count(&self.0)
    }
}

/// Hands each connection to `accepted`. Those beyond `max_connections` are closed, to leave storage its descriptors.
pub async fn accept_loop(
    listener: TcpListener,
    slot: ConnectionSlot,
    max_connections: usize,
    mut accepted: impl FnMut(TcpStream, SocketAddr, ConnectionSlot),
) {
    let listener = Listener::new(listener).expect("running on a shard");
    let mut last_complaint: Option<Instant> = None;
    let mut complain = |message: String| {
        if last_complaint.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            last_complaint = Some(Instant::now());
            tracing::warn!("{message}");
        }
    };
    loop {
        match listener.accept().await {
            Ok((stream, peer)) if slot.taken() <= max_connections => accepted(stream, peer, slot.clone()),
            Ok((_, peer)) => {
                count(Counter::RefusedConnection);
                complain(format!(
                    "refused a connection from {peer}: the open-file limit allows {max_connections}; raise it with \
                 `ulimit -n` or LimitNOFILE="
                ));
            }
            Err(error) => {
                complain(format!("cannot accept a connection: {error}"));
                sleep(RETRY).await;
            }
        }
    }
}
