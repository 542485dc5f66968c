//! Sending responses: vectored writes from memory, and splice from files.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::time::Instant;

use bytes::{Buf, Bytes};

use super::{Close, STALL};
use crate::metrics::Request;
use crate::runtime::{FileRegion, Reservation, Socket};

const MAX_SLICES: usize = 256;

pub enum Part {
    Memory(Bytes),
    File(FileRegion),
}

impl Part {
    fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(region) => region.len,
        }
    }
}

/// A whole frame, size included.
pub struct Response {
    pub parts: Vec<Part>,
    /// Held until the response is sent.
    pub memory: Option<Reservation>,
}

impl From<Bytes> for Response {
    fn from(frame: Bytes) -> Self {
        Self { parts: vec![Part::Memory(frame)], memory: None }
    }
}

#[derive(Default)]
pub struct Output {
    parts: VecDeque<Part>,
    memory: Vec<Reservation>,
    /// Those that the parts answer.
    requests: Vec<Request>,
}

impl Output {
    pub fn push(&mut self, mut request: Request, response: Option<Response>) {
        if let Some(Response { parts, memory }) = response {
            request.response_bytes = parts.iter().map(Part::len).sum();
            self.parts.extend(parts);
            self.memory.extend(memory);
        }
        self.requests.push(request);
    }

    /// Returns when it was done.
    pub async fn flush(&mut self, socket: &Socket) -> Result<Instant, Close> {
        let began = Instant::now();
        while let Some(first) = self.parts.front() {
            let sent = match first {
                Part::File(region) => socket.splice(region, STALL).await,
                Part::Memory(_) => {
                    let in_memory = self.parts.iter().take(MAX_SLICES).map_while(|part| match part {
                        Part::Memory(bytes) => Some(IoSlice::new(bytes)),
                        Part::File(_) => None,
                    });
                    let slices: Vec<_> = in_memory.collect();
                    socket.send(&slices, slices.len() < self.parts.len(), STALL).await
                }
            };
            self.advance(sent?);
        }
        self.parts.shrink_to(16);
        self.memory.clear();
        let sent = Instant::now();
        self.requests.drain(..).for_each(|request| request.end(began, sent));
        self.requests.shrink_to(16);
        Ok(sent)
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some(part) = self.parts.front_mut() {
            match part {
                Part::Memory(bytes) if sent < bytes.len() => return bytes.advance(sent),
                Part::Memory(bytes) => sent -= bytes.len(),
                Part::File(region) if sent < region.len => {
                    region.position += sent as u64;
                    region.len -= sent;
                    return;
                }
                Part::File(region) => sent -= region.len,
            }
            self.parts.pop_front();
        }
    }
}
