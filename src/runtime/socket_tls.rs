//! What a socket does differently under TLS.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSlice};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::readiness::Watched;
use super::socket::writable_within;
use super::{Helper, timeout, yield_now};
use crate::tls::Session;

/// Bytes to encrypt before the other tasks get a turn.
const TURN_BYTES: usize = 512 << 10;

pub struct Encrypted {
    session: RefCell<Session>,
    sealed_this_turn: Cell<usize>,
}

impl Encrypted {
    pub fn new(session: Session) -> Box<Self> {
        Box::new(Self { session: session.into(), sealed_this_turn: Cell::new(0) })
    }

    pub fn into_session(self) -> Session {
        self.session.into_inner()
    }

    pub fn may_have_more(&self) -> bool {
        self.session.borrow().may_have_more()
    }

    pub fn try_receive(&self, stream: &TcpStream, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Option<usize>> {
        let limit = limit.min(buffer.capacity() - buffer.len());
        let read = self.session.borrow_mut().read(stream, limit, |plain| buffer.extend_from_slice(plain));
        Ok(unless_blocked(read)?.flatten())
    }

    pub async fn send(
        &self,
        socket: &Watched<TcpStream>,
        slices: &[IoSlice<'_>],
        patience: Duration,
    ) -> io::Result<usize> {
        if self.sealed_this_turn.get() >= TURN_BYTES {
            self.sealed_this_turn.set(0);
            yield_now().await;
        }
        let sealed = self.session.borrow_mut().seal(slices)?;
        self.sealed_this_turn.update(|bytes| bytes + sealed);
        while unless_blocked(self.session.borrow_mut().flush(&socket.socket))?.is_none() {
            writable_within(socket, patience).await?;
        }
        Ok(sealed)
    }

    pub fn close(&self, stream: &TcpStream) {
        self.session.borrow_mut().close(stream);
    }
}

/// With a `helper`, the signatures are made there, so that any number of handshakes costs the shard little.
pub async fn handshake(
    socket: &Watched<TcpStream>,
    mut session: Session,
    helper: Option<&Helper>,
    patience: Duration,
) -> io::Result<Session> {
    let deadline = Instant::now() + patience;
    let late = move || io::Error::other(format!("it did not finish the TLS handshake in {} ms", patience.as_millis()));
    let left = move || deadline.checked_duration_since(Instant::now()).ok_or_else(late);
    loop {
        while unless_blocked(session.flush(&socket.socket))?.is_none() {
            timeout(left()?, socket.writable()).await;
        }
        if !session.state().is_handshaking() {
            return Ok(session);
        }
        while unless_blocked(session.receive_handshake(&socket.socket))?.is_none() {
            timeout(left()?, socket.readable()).await;
        }
        // The connection is kept until the helper is done, so its queue is no longer than the connections are many.
        let advance = move || (left().and_then(|_| session.advance_handshake()), session);
        let advanced;
        (advanced, session) = match helper {
            Some(helper) => helper.run(advance).await,
            None => advance(),
        };
        if let Err(error) = advanced {
            let _ = session.flush(&socket.socket);
            return Err(error);
        }
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
