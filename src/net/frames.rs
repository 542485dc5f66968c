//! Cutting a connection's bytes into frames.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::memory::FrameBuffer;
use super::{Close, FrameMemory, Probation, SMALL_FRAME, STALL, Service};
use crate::runtime::{Socket, timeout};

/// A frame holds memory until it is whole, so it may not trickle in more slowly than this.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
/// How far it may fall behind that rate while other frames wait for memory.
const GRACE_WHEN_SCARCE: Duration = Duration::from_secs(2);
/// What a shard's connections may together have read ahead. Beyond it, their input waits in the kernel.
const READ_AHEAD: usize = 2 << 20;
/// Enough for a frame's size and kind, and for all of a heartbeat.
const SHORT_READ: usize = 256;

thread_local! {
    static READ_AHEAD_USED: Cell<usize> = const { Cell::new(0) };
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
            self.release_received();
        }
    }

    fn release_received(&mut self) {
        READ_AHEAD_USED.set(READ_AHEAD_USED.get() - self.received.capacity());
        (self.received, self.consumed) = (Vec::new(), 0);
    }

    async fn receive(&mut self) -> Result<(), Close> {
        loop {
            if self.drained {
                self.socket.readable().await;
            }
            let limit = if self.expect_large || READ_AHEAD_USED.get() > READ_AHEAD { SHORT_READ } else { SMALL_FRAME };
            let received = SCRATCH.with_borrow_mut(|scratch| {
                scratch.clear();
                let received = self.socket.try_receive(scratch, limit);
                self.received.drain(..std::mem::take(&mut self.consumed));
                let held = self.received.capacity();
                self.received.reserve_exact(scratch.len());
                self.received.extend_from_slice(scratch);
                READ_AHEAD_USED.set(READ_AHEAD_USED.get() + self.received.capacity() - held);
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

    pub async fn next(&mut self, service: &impl Service) -> Result<Bytes, Close> {
        let Some(Probation { max_frame, deadline }) = service.probation()? else {
            return self.read(service, usize::MAX).await;
        };
        // Boxed, or every connection's task would hold a second reader.
        let reading =
            Box::pin(timeout(deadline.saturating_duration_since(Instant::now()), self.read(service, max_frame)));
        let late = || Close::Because("it did not log in within sasl.authentication.timeout.ms".into());
        reading.await.unwrap_or_else(|| Err(late()))
    }

    async fn read(&mut self, service: &impl Service, max_before_login: usize) -> Result<Bytes, Close> {
        let size = self.peek().await.and_then(|prefix| self.frame_size(prefix))?;
        if size > max_before_login {
            let limit = format_args!("sasl.server.max.receive.size is {max_before_login}");
            return Err(Close::Because(format!("it announced {size} bytes before logging in, and {limit}")));
        }
        self.consume(4);
        self.expect_large = size > SMALL_FRAME;
        let is_bulk = size > SMALL_FRAME || (size >= 2 && service.may_be_held_back(self.peek().await?));
        let mut frame = self.memory.frame(size, is_bulk);
        // When the frame's bytes are due, not counting the time that it waits for memory.
        let mut began = None;
        while frame.bytes.len() < size {
            if frame.room() == 0 {
                let waiting = began.map(|_| Instant::now());
                frame.grow(|| self.unread().len() + self.socket.pending()).await;
                began = began.zip(waiting).map(|(began, waiting)| began + waiting.elapsed());
            }
            let room = frame.room();
            if let buffered @ 1.. = room.min(self.unread().len()) {
                frame.bytes.extend_from_slice(&self.unread()[..buffered]);
                self.consume(buffered);
                continue;
            }
            self.drained = false;
            match self.socket.try_receive(&mut frame.bytes, room)? {
                Some(0) => return Err(Close::Quietly),
                Some(count) if count == room => {}
                _ => self.await_more(&frame, size, *began.get_or_insert_with(Instant::now)).await?,
            }
        }
        Ok(frame.freeze())
    }

    async fn peek<const N: usize>(&mut self) -> Result<[u8; N], Close> {
        loop {
            match self.unread().first_chunk() {
                Some(&bytes) => return Ok(bytes),
                None => self.receive().await?,
            }
        }
    }

    async fn await_more(&self, frame: &FrameBuffer, size: usize, began: Instant) -> Result<(), Close> {
        let grace = if frame.is_wanted_by_others() { GRACE_WHEN_SCARCE } else { STALL };
        if began.elapsed() > grace + Duration::from_secs(frame.bytes.len() as u64 / SLOWEST_BYTES_PER_SECOND) {
            return Err(Close::Because(format!("it stalled inside a request of {size} bytes")));
        }
        timeout(GRACE_WHEN_SCARCE / 2, self.socket.readable()).await;
        Ok(())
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

impl Drop for FrameReader<'_> {
    fn drop(&mut self) {
        self.release_received();
    }
}
