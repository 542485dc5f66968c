//! A socket to a broker, with TLS or without. It blocks if the socket does.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::tls::{self, Connector, Session};

#[derive(Debug)]
pub struct Stream {
    socket: TcpStream,
    tls: Option<Box<Session>>,
}

impl From<TcpStream> for Stream {
    fn from(socket: TcpStream) -> Self {
        Self { socket, tls: None }
    }
}

impl Stream {
    pub(super) fn start_tls(&mut self, connector: &Connector, host: &str) -> io::Result<()> {
        let mut session = connector.start(host)?;
        session.handshake(&self.socket).map_err(tls::explain_handshake)?;
        self.tls = Some(Box::new(session));
        Ok(())
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// Whether there are bytes to read of which the socket gives no sign.
    pub fn has_backlog(&self) -> bool {
        self.tls.as_ref().is_some_and(|session| session.has_backlog())
    }

    pub(super) fn close(&self) {
        // Fails only if the socket is closed already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Read for Stream {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &mut self.tls else { return self.socket.read(buffer) };
        let read = session.read(&self.socket, buffer.len(), |plain| {
            buffer.split_off_mut(..plain.len()).expect("within the limit").copy_from_slice(plain);
        });
        // Part of a record has come, and callers try again after this kind of error.
        read?.ok_or_else(|| ErrorKind::Interrupted.into())
    }
}

/// What `write` has taken is sent only once `flush` has succeeded.
impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(session) = &mut self.tls else { return self.socket.write(bytes) };
        session.flush(&self.socket)?;
        session.seal(&[IoSlice::new(bytes)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |session| session.flush(&self.socket))
    }
}
