//! Cutting a connection's bytes into frames.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::memory::FrameBuffer;
use super::{Close, FrameMemory, SMALL_FRAME, STALL};
use crate::runtime::{Socket, timeout};

/// A frame holds its memory from its first byte, so it may not trickle in more slowly than this.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
/// How far it may fall behind that rate while other frames wait for memory.
const GRACE_WHEN_SCARCE: Duration = Duration::from_secs(2);

thread_local! {
    /// Shared by the shard's connections, so that an idle one holds no buffer.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(SMALL_FRAME));
}

pub struct FrameReader<'a> {
    socket: &'a Socket,
    memory: &'a FrameMemory,
    max_frame: usize,
    /// Received and not yet handed out, from `consumed` on.
    received: Vec<u8>,
    consumed: usize,
    /// Whether the last read emptied the socket, so that another would only fail.
    drained: bool,
    /// After a large frame another is likely, and is best read straight into its own buffer.
    expect_large: bool,
}

impl<'a> FrameReader<'a> {
    pub fn new(socket: &'a Socket, memory: &'a FrameMemory, max_frame: usize) -> Self {
        Self { socket, memory, max_frame, received: Vec::new(), consumed: 0, drained: false, expect_large: false }
    }

    fn unread(&self) -> &[u8] {
        &self.received[self.consumed..]
    }

    fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed == self.received.len() {
            (self.received, self.consumed) = (Vec::new(), 0);
        }
    }

    async fn receive(&mut self) -> Result<(), Close> {
        let limit = if self.expect_large { 1024 } else { SMALL_FRAME };
        loop {
            if self.drained {
                self.socket.readable().await;
            }
            let received = SCRATCH.with_borrow_mut(|scratch| {
                scratch.clear();
                let received = self.socket.try_receive(scratch, limit);
                self.received.drain(..std::mem::take(&mut self.consumed));
                self.received.extend_from_slice(scratch);
                received
            })?;
            self.drained = received.is_none_or(|count| count < limit);
            match received {
                Some(0) => return Err(Close::Quietly),
                Some(_) => return Ok(()),
                None => {}
            }
        }
    }

    /// Ends only if the peer leaves with no request unread, so that a parked request does not outlive its client.
    pub async fn peer_left(&mut self) -> Close {
        if self.unread().is_empty()
            && let Err(close) = self.receive().await
        {
            return close;
        }
        std::future::pending().await
    }

    pub async fn next(&mut self) -> Result<Bytes, Close> {
        let size = loop {
            match self.unread().first_chunk() {
                Some(&prefix) => break self.frame_size(prefix)?,
                None => self.receive().await?,
            }
        };
        self.consume(4);
        self.expect_large = size > SMALL_FRAME;
        let mut frame = match self.memory.reserve_if_plentiful(size) {
            Some(frame) => frame,
            None => {
                // Scarce memory goes to clients that have sent more than an announcement.
                self.expect_large = false;
                let began = Instant::now();
                while self.unread().len() < size.min(SMALL_FRAME) {
                    timeout(STALL.saturating_sub(began.elapsed()), self.receive())
                        .await
                        .ok_or_else(|| stalled(size))??;
                }
                self.memory.reserve(size).await
            }
        };
        let buffered = size.min(self.unread().len());
        frame.bytes.extend_from_slice(&self.unread()[..buffered]);
        self.consume(buffered);
        if buffered < size {
            self.receive_rest(&mut frame, size).await?;
        }
        Ok(frame.freeze())
    }

    async fn receive_rest(&mut self, frame: &mut FrameBuffer, size: usize) -> Result<(), Close> {
        let began = Instant::now();
        self.drained = false;
        loop {
            let missing = size - frame.bytes.len();
            match self.socket.try_receive(&mut frame.bytes, missing)? {
                Some(0) => return Err(Close::Quietly),
                Some(count) if count == missing => return Ok(()),
                _ => {}
            }
            let grace = if frame.is_wanted_by_others() { GRACE_WHEN_SCARCE } else { STALL };
            if began.elapsed() > grace + Duration::from_secs(frame.bytes.len() as u64 / SLOWEST_BYTES_PER_SECOND) {
                return Err(stalled(size));
            }
            timeout(GRACE_WHEN_SCARCE / 2, self.socket.readable()).await;
        }
    }

    fn frame_size(&self, prefix: [u8; 4]) -> Result<usize, Close> {
        let size = i32::from_be_bytes(prefix);
        if let Some(size) = usize::try_from(size).ok().filter(|&size| size <= self.max_frame) {
            return Ok(size);
        }
        Err(Close::Because(match &prefix {
            [0x16, 0x03, ..] => "it began a TLS handshake, and this listener is plaintext".into(),
            b"GET " | b"POST" | b"HEAD" | b"PUT " | b"PRI " | b"OPTI" | b"DELE" | b"CONN" => {
                "it sent HTTP, and this port speaks Kafka's protocol".into()
            }
            _ => format!("it announced a request of {size} bytes, and socket.request.max.bytes is {}", self.max_frame),
        }))
    }
}

fn stalled(size: usize) -> Close {
    Close::Because(format!("it stalled inside a request of {size} bytes"))
}
