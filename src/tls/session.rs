//! One connection's TLS, over a socket that may block or not. No call does more than a bounded step of work.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;

use rustls::{AlertDescription, CommonState, Connection, Error, ProtocolVersion};

use super::wording::failure;

/// The most that one call encrypts, and so the most that a peer which does not read leaves here.
const SEAL_BYTES: usize = 128 << 10;
const MIN_READ_BYTES: usize = 17 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

thread_local! {
    /// Shared, so that an idle connection holds no such buffer.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_READ_BYTES]);
}

#[derive(Debug)]
pub struct Session {
    connection: Connection,
    /// Read from the socket, and not yet given to rustls.
    undecrypted: Vec<u8>,
    /// Taken from rustls to be corrected, and still to be sent.
    refusal: Vec<u8>,
    has_backlog: bool,
    filled_last_read: bool,
    has_ended: bool,
}

impl Session {
    pub(super) fn new(mut connection: Connection) -> Self {
        connection.set_buffer_limit(Some(SEAL_BYTES));
        Self {
            connection,
            undecrypted: Vec::new(),
            refusal: Vec::new(),
            has_backlog: true,
            filled_last_read: false,
            has_ended: false,
        }
    }

    pub fn state(&self) -> &CommonState {
        &self.connection
    }

    /// Reads once, for `advance_handshake`.
    pub fn receive_handshake(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        SCRATCH.with_borrow_mut(|scratch| match socket.read(&mut scratch[..MIN_READ_BYTES])? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            count => {
                self.undecrypted.extend_from_slice(&scratch[..count]);
                Ok(())
            }
        })
    }

    /// This is where signatures are made and checked. After an error, `flush` tells the peer why.
    pub fn advance_handshake(&mut self) -> io::Result<()> {
        let held = std::mem::take(&mut self.undecrypted);
        let mut rest = &held[..];
        while !rest.is_empty() && self.connection.is_handshaking() {
            if self.absorb(&mut rest)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        self.undecrypted = rest.to_vec();
        Ok(())
    }

    /// Gives `sink` at most `limit` bytes, reading the socket at most once. `None` if that yielded none, 0 at the end.
    pub fn read(&mut self, socket: &TcpStream, limit: usize, mut sink: impl FnMut(&[u8])) -> io::Result<Option<usize>> {
        let held = std::mem::take(&mut self.undecrypted);
        let mut given = self.decrypt(&held, limit, &mut sink)?;
        self.filled_last_read = true;
        if given == 0 && !self.has_ended {
            let decrypted = SCRATCH.with_borrow_mut(|scratch| {
                let scratch = &mut scratch[..limit.clamp(MIN_READ_BYTES, MAX_READ_BYTES)];
                let received = (&mut &*socket).read(scratch);
                self.filled_last_read = received.as_ref().is_ok_and(|&count| count == scratch.len());
                let count = received?;
                self.has_ended = count == 0;
                self.decrypt(&scratch[..count], limit, &mut sink)
            });
            if !self.may_have_more() {
                self.shrink();
            }
            given = decrypted?;
        }
        Ok((given > 0 || self.has_ended).then_some(given))
    }

    /// Whether `read` has something to give that is no longer in the socket.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog || self.has_ended
    }

    /// Whether `read` may yield something without more arriving.
    pub fn may_have_more(&self) -> bool {
        self.has_backlog() || self.filled_last_read
    }

    /// Encrypts the start of `slices` for `flush`, and returns how much that was.
    pub fn seal(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.connection.writer().write_vectored(slices)
    }

    pub fn flush(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        socket.write_all(&std::mem::take(&mut self.refusal))?;
        while self.connection.wants_write() {
            match self.connection.write_tls(&mut socket) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Tells the peer that this is the end, and why if TLS failed, as far as the socket takes it.
    pub fn close(&mut self, socket: &TcpStream) {
        self.connection.send_close_notify();
        let _ = self.flush(socket);
    }

    /// The whole handshake, on a socket that blocks.
    pub fn handshake(&mut self, socket: &TcpStream) -> io::Result<()> {
        self.flush(socket)?;
        while self.connection.is_handshaking() {
            self.receive_handshake(socket)?;
            self.advance_handshake().and(self.flush(socket))?;
        }
        Ok(())
    }

    /// Keeps what is left of `input` once `limit` is reached.
    fn decrypt(&mut self, mut input: &[u8], limit: usize, sink: &mut impl FnMut(&[u8])) -> io::Result<usize> {
        let mut given = 0;
        self.has_backlog = loop {
            let mut reader = self.connection.reader();
            match reader.fill_buf() {
                Ok([]) => self.has_ended = true,
                Ok(_) if given == limit => break true,
                Ok(plain) => {
                    let count = plain.len().min(limit - given);
                    sink(&plain[..count]);
                    reader.consume(count);
                    given += count;
                    continue;
                }
                Err(_) => {}
            }
            if self.has_ended || input.is_empty() || self.absorb(&mut input)? == 0 {
                break false;
            }
        };
        self.undecrypted = input.to_vec();
        Ok(given)
    }

    fn absorb(&mut self, input: &mut &[u8]) -> io::Result<usize> {
        let taken = self.connection.read_tls(input)?;
        let Err(error) = self.connection.process_new_packets() else { return Ok(taken) };
        let is_tls_1_2 = self.connection.protocol_version() == Some(ProtocolVersion::TLSv1_2);
        if is_tls_1_2 && error == Error::NoCertificatesPresented {
            self.refuse_with_handshake_failure()?;
        }
        Err(failure(&error))
    }

    /// For a missing certificate rustls sends an alert that only TLS 1.3 has. RFC 5246 (7.4.6) names this one, and
    /// librdkafka expects it. The alert is not yet encrypted at that point.
    fn refuse_with_handshake_failure(&mut self) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut self.refusal)?;
        }
        // The record's type, version and length, then the alert's level.
        if let [.., 21, 3, 3, 0, 2, 2, description] = &mut self.refusal[..] {
            *description = AlertDescription::HandshakeFailure.into();
        }
        Ok(())
    }

    /// rustls lets go of a grown input buffer only when it is about to read.
    fn shrink(&mut self) {
        struct Nothing;
        impl Read for Nothing {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(ErrorKind::WouldBlock.into())
            }
        }
        let _ = self.connection.read_tls(&mut Nothing);
    }
}
