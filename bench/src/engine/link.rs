//! A non-blocking connection to a broker, with its buffers.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};
use corelane::client::codec::{LENGTH_BYTES, frame_length};
use corelane::client::{Connection, Error, Stream};

const MAX_RESPONSE_BYTES: usize = 1 << 30;
const MIN_READ_BYTES: usize = 8 << 10;

pub struct Link {
    stream: Stream,
    address: String,
    /// Requests are built here, and so are copied only by the kernel, or by TLS.
    pub outbox: Vec<u8>,
    written: usize,
    /// Responses are slices of this. They are dropped before the next read, which therefore reuses the memory.
    inbox: Bytes,
    parsed: usize,
    filled: usize,
}

impl Link {
    pub fn new(connection: Connection) -> Result<Self> {
        let address = connection.address().to_owned();
        Self::over(connection.into_stream(), address)
    }

    pub(super) fn over(stream: Stream, address: String) -> Result<Self> {
        stream.socket().set_nonblocking(true)?;
        Ok(Self { stream, address, outbox: Vec::new(), written: 0, inbox: Bytes::new(), parsed: 0, filled: 0 })
    }

    pub(super) fn socket(&self) -> &TcpStream {
        self.stream.socket()
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Writes as much of the outbox as the socket takes, and says whether that was all of it.
    pub fn flush(&mut self) -> Result<bool> {
        if self.has_unsent() {
            match self.write_outbox() {
                Ok(()) => {
                    self.outbox.clear();
                    self.written = 0;
                }
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(self.lost(error)),
            }
        }
        Ok(!self.has_unsent())
    }

    fn write_outbox(&mut self) -> std::io::Result<()> {
        while self.written < self.outbox.len() {
            self.written += self.stream.write(&self.outbox[self.written..])?;
        }
        self.stream.flush()
    }

    /// Reads from the socket once, and takes all that this brought.
    pub(super) fn fill(&mut self) -> Result<()> {
        self.read()?;
        while self.stream.has_backlog() {
            self.read()?;
        }
        Ok(())
    }

    fn read(&mut self) -> Result<()> {
        let room = (self.next_frame_bytes()?.unwrap_or(0)).max(self.filled - self.parsed) + MIN_READ_BYTES;
        let mut inbox = BytesMut::from(std::mem::take(&mut self.inbox));
        if self.parsed > 0 {
            inbox.copy_within(self.parsed..self.filled, 0);
            self.filled -= std::mem::take(&mut self.parsed);
        }
        if inbox.len() < room {
            inbox.resize(room, 0);
        }
        let result = self.stream.read(&mut inbox[self.filled..]);
        self.inbox = inbox.freeze();
        match result {
            Ok(0) => return Err(self.lost("closed by the other side")),
            Ok(count) => self.filled += count,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(self.lost(error)),
        }
        Ok(())
    }

    /// The next whole response that has been read, without its length.
    pub fn next_response(&mut self) -> Result<Option<Bytes>> {
        let Some(size) = self.next_frame_bytes()?.filter(|size| *size <= self.filled - self.parsed) else {
            return Ok(None);
        };
        let response = self.inbox.slice(self.parsed + LENGTH_BYTES..self.parsed + size);
        self.parsed += size;
        Ok(Some(response))
    }

    fn next_frame_bytes(&self) -> Result<Option<usize>> {
        let Some(prefix) = self.inbox[self.parsed..self.filled].first_chunk() else { return Ok(None) };
        let length = frame_length(*prefix, MAX_RESPONSE_BYTES)
            .with_context(|| format!("bad response from the broker at {}", self.address))?;
        Ok(Some(LENGTH_BYTES + length))
    }

    fn lost(&self, reason: impl ToString) -> anyhow::Error {
        Error::Disconnected { address: self.address.clone(), reason: reason.to_string() }.into()
    }
}
