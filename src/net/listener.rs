//! Accepting connections.

use std::cell::RefCell;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::admission::{Admission, ConnectionSlot, Excess};
use crate::metrics::{Counter, count};
use crate::runtime::{Listener, sleep, yield_now};
use crate::security::audit;

const RETRY: Duration = Duration::from_millis(100);
/// After this many, a flood of connections lets the shard's other tasks run.
const TURN: usize = 64;

/// Hands each connection that is within the limits to `accepted`, and closes the others. `index` is the listener's.
pub async fn accept_loop(
    listener: TcpListener,
    index: usize,
    admission: Rc<RefCell<Admission>>,
    has_peers: impl Fn() -> bool,
    mut accepted: impl FnMut(TcpStream, SocketAddr, ConnectionSlot),
) {
    let listener = Listener::new(listener).expect("running on a shard");
    for turn in (0..TURN).cycle() {
        let pause = match listener.accept().await {
            Ok((stream, peer)) => {
                let mut admission = admission.borrow_mut();
                match admission.admit(index, peer.ip(), has_peers()) {
                    Ok(slot) => accepted(stream, peer, slot),
                    Err(excess) => note_refusal(peer, excess),
                }
                admission.pace(index, Instant::now())
            }
            Err(error) => {
                audit::over_limit(error.kind(), format_args!("cannot accept a connection: {error}"));
                RETRY
            }
        };
        if !pause.is_zero() {
            sleep(pause).await;
        } else if turn == 0 {
            yield_now().await;
        }
    }
}

pub fn note_refusal(peer: SocketAddr, excess: Excess) {
    count(Counter::RefusedConnection);
    audit::over_limit((peer.ip(), excess), format_args!("refused a connection from {peer}: {excess}"));
}
