//! Connections: framing, ordered responses and back-pressure. What a request means is the service's business.

mod admission;
mod connection;
mod frames;
mod handshake;
mod listener;
mod memory;
mod output;

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::LocalBoxFuture;

pub use admission::{Admission, ConnectionSlot};
pub use connection::{ConnectionLimits, serve};
pub use handshake::{Handshakes, open};
pub use listener::{accept_loop, note_refusal};
pub use memory::FrameMemory;
pub use output::{Part, Response};

use crate::runtime::Released;

/// Frames up to this size are read together.
pub const SMALL_FRAME: usize = 64 << 10;
/// How long a peer may neither send the rest of a frame nor take any of a response.
const STALL: Duration = Duration::from_secs(30);

/// Why a connection ends.
pub enum Close {
    /// The peer left, which is not worth a line in the log.
    Quietly,
    Because(String),
    /// It goes on under another protocol. The peer sends nothing more until it hears from the new owner.
    HandOver(Box<dyn FnOnce(Released)>),
}

impl From<std::io::Error> for Close {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, TimedOut};
        match error.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | TimedOut => Self::Quietly,
            _ => Self::Because(error.to_string()),
        }
    }
}

pub struct Reply {
    /// First polled once all earlier requests are answered. `None` sends nothing.
    pub response: LocalBoxFuture<'static, Result<Option<Response>, Close>>,
    pub manner: Manner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Later requests may start, until those unanswered name too many partitions in all.
    Pipelined { partitions: usize },
    /// Later requests wait. It is carried out even if the peer leaves.
    Exclusive,
    /// Later requests wait. It may wait for long, so it is given up if the peer leaves.
    Parked,
}

/// The limits on a peer that has not logged in.
#[derive(Clone, Copy)]
pub struct Probation {
    pub max_frame: usize,
    /// By when its next request must be whole.
    pub deadline: Instant,
}

/// Answers one connection's requests.
pub trait Service {
    /// Whether requests that begin with these bytes may be held back for long, with their frames.
    fn may_be_held_back(&self, start: [u8; 2]) -> bool;

    /// Asked before each request is read. An error ends the connection.
    fn probation(&self) -> Result<Option<Probation>, Close>;

    /// Until when nothing more is to be read, if the last request was over a quota.
    fn take_pause(&self) -> Option<Instant>;

    fn dispatch(&self, frame: Bytes) -> Result<Reply, Close>;
}
